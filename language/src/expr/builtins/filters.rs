//! Wrappers around Jinja's own filters, tests and methods that turn values into text.
//!
//! Each wrapper charges fuel before the text is made, and refuses to print `none` as `None`.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, UndefinedBehavior, Value};

use super::lists;
use crate::expr::value::{FUEL, cannot_print_none, charge_for_printing, fuel_cost, invalid, walk};

/// The filters that take any value as text.
const FILTERS: &str = "capitalize e escape format indent lines lower pprint replace safe split string \
                       title tojson trim upper urlencode";
const TESTS: [&str; 2] = ["startingwith", "endingwith"];
const MAX_JSON_INDENT: i64 = 64;

/// A filter cannot be fetched from an environment, so the wrappers call the originals in this one.
static ORIGINALS: LazyLock<Environment<'static>> = LazyLock::new(strict_environment);

/// Jinja with limited fuel, in which an undefined value is an error.
pub(super) fn strict_environment() -> Environment<'static> {
    let mut jinja = Environment::new();
    // The default differs between debug and release builds, and makes every failure costly.
    jinja.set_debug(false);
    jinja.set_fuel(Some(FUEL));
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja
}

pub(super) fn register(jinja: &mut Environment<'static>) {
    for name in FILTERS.split(' ') {
        jinja.add_filter(
            name,
            move |state: &State, arguments: Rest<ValueOrKwargs>| {
                apply_filter(state, name, &arguments.into_values())
            },
        );
    }
    for name in TESTS {
        jinja.add_test(name, move |state: &State, arguments: Rest<Value>| {
            charge_for_printing(state, arguments.iter())?;
            ORIGINALS.empty_state().perform_test(name, &arguments)
        });
    }
    jinja.set_unknown_method_callback(|state, value, method, arguments| {
        match (value.as_str(), method, arguments) {
            (Some(text), "format", _) => {
                refuse_none(arguments)?;
                charge_for_format(state, text, arguments)?;
            }
            (Some(separator), "join", [list]) => {
                return Ok(lists::join(state, list, Some(separator))?.into());
            }
            _ => {}
        }
        charge_for_printing(state, arguments)?;
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
}

/// The first argument is the value that is filtered.
fn apply_filter(state: &State, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    charge_for_printing(state, arguments)?;
    match (name, arguments) {
        ("tojson", [_, options @ ..]) => check_json_indent(options)?,
        ("pprint", _) => {}
        ("format" | "replace", _) => refuse_none(arguments)?,
        _ => refuse_none(&arguments[..arguments.len().min(1)])?,
    }
    let result = ORIGINALS.empty_state().apply_filter(name, arguments)?;
    walk(&result, |part| state.consume_fuel(fuel_cost(part)))?;
    Ok(result)
}

fn check_json_indent(options: &[Value]) -> Result<(), Error> {
    let mut indents = options.iter().filter_map(|option| {
        if option.is_kwargs() {
            option.get_attr("indent").ok()?.as_i64()
        } else {
            option.as_i64()
        }
    });
    if indents.any(|indent| indent > MAX_JSON_INDENT) {
        return Err(invalid(format!(
            "`tojson` can indent by {MAX_JSON_INDENT} at most"
        )));
    }
    Ok(())
}

/// Refuses `none` as a positional or a keyword argument.
fn refuse_none(arguments: &[Value]) -> Result<(), Error> {
    let has_none = |kwargs: &Value| {
        let mut keys = kwargs.try_iter().into_iter().flatten();
        keys.any(|key| kwargs.get_item(&key).is_ok_and(|value| value.is_none()))
    };
    if arguments
        .iter()
        .any(|value| value.is_none() || value.is_kwargs() && has_none(value))
    {
        return Err(cannot_print_none());
    }
    Ok(())
}

/// Charges for the most that `text.format(...)` can make. Each `{...}` may print the largest
/// argument, padded to the largest number in its format specification.
fn charge_for_format(state: &State, text: &str, arguments: &[Value]) -> Result<(), Error> {
    let mut largest_argument = 0;
    for argument in arguments {
        let mut cost = 0;
        walk(argument, |part| {
            cost += fuel_cost(part);
            Ok(())
        })?;
        largest_argument = largest_argument.max(cost);
    }
    for after_brace in text.split('{').skip(1) {
        let field = after_brace.split('}').next().unwrap_or_default();
        let (_, specification) = field.split_once(':').unwrap_or_default();
        let padding = specification
            .split(|c: char| !c.is_ascii_digit())
            .filter(|digits| !digits.is_empty())
            .map(|digits| digits.parse().unwrap_or(u64::MAX))
            .max();
        state.consume_fuel(largest_argument + padding.unwrap_or(0).min(64 * FUEL) / 64)?;
    }
    Ok(())
}
