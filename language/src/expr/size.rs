//! Charging for a list's text before it is made.
//!
//! A list can hold one long text many times over at no cost, and minijinja charges for turning it into
//! text only afterwards, when the memory has been spent. So all that can do that is charged first.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, UndefinedBehavior, Value};

use super::functions::{FUEL, invalid, none_as_text};
use super::lists;

pub(super) const CONCAT: &str = "concat_";
pub(super) const STORE: &str = "store_";

/// Of lists and maps, which are printed, compared and dropped by recursion.
const DEEPEST: usize = 128;
const WIDEST_INDENT: i64 = 64;

/// Those that take any value as text.
const FILTERS: &str = "capitalize e escape format indent lines lower pprint replace safe split string \
                       title tojson trim upper urlencode";
const TESTS: [&str; 2] = ["startingwith", "endingwith"];

/// Has minijinja's own filters, which cannot be fetched from an environment to be wrapped.
static PLAIN: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_debug(false);
    jinja.set_fuel(Some(FUEL));
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja
});

/// Shows `visit` the value and all within it, until it objects.
pub(super) fn walk(
    value: &Value,
    mut visit: impl FnMut(&Value) -> Result<(), Error>,
) -> Result<(), Error> {
    visit(value)?;
    let mut waiting = Vec::new();
    let mut next = Some((value.clone(), 0));
    while let Some((value, depth)) = next {
        if depth > DEEPEST {
            return Err(invalid(format!("lists and maps can nest {DEEPEST} deep")));
        }
        if let kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) = value.kind() {
            for item in value.try_iter()?.checked() {
                let item = item?;
                let entry = (kind == ValueKind::Map)
                    .then(|| value.get_item(&item))
                    .transpose()?;
                for part in [item].into_iter().chain(entry) {
                    visit(&part)?;
                    waiting.extend(part.as_object().is_some().then_some((part, depth + 1)));
                }
            }
        }
        next = waiting.pop();
    }
    Ok(())
}

fn units(value: &Value) -> u64 {
    1 + value.as_str().map_or(0, |text| text.len() as u64 / 64)
}

/// A text that stands alone was paid for when it was made.
pub(super) fn charge<'a>(
    state: &State,
    values: impl IntoIterator<Item = &'a Value>,
) -> Result<(), Error> {
    let mut lists = values
        .into_iter()
        .filter(|value| value.as_object().is_some());
    lists.try_for_each(|list| walk(list, |part| state.consume_fuel(units(part))))
}

/// `a ~ b ~ c`, rewritten as `concat_(a, '~', b, '~', c)`.
fn concat(state: &State, chain: Rest<Value>) -> Result<String, Error> {
    charge(state, chain.iter())?;
    let part = |value: &Value| match value.kind() {
        ValueKind::Undefined => Err(invalid("undefined value")),
        ValueKind::None => Err(none_as_text()),
        _ => state.consume_fuel(units(value)).map(|()| value.to_string()),
    };
    chain.iter().step_by(2).map(part).collect()
}

/// A value that a template puts in a namespace, where a loop could wrap it without end.
fn store(state: &State, value: Value) -> Result<Value, Error> {
    let mut parts = 0;
    walk(&value, |part| {
        parts += 1;
        match part.as_object() {
            Some(object) if object.type_name().ends_with("Namespace") => {
                Err(invalid("a namespace cannot hold another"))
            }
            _ => state.consume_fuel(u64::from(parts % 16 == 0)),
        }
    })?;
    // A slice or a chain keeps the list that it was made from.
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.checked().collect(),
        _ => Ok(value),
    }
}

/// Charges for the padding and the repeated arguments of `text.format(...)`.
fn charge_format(state: &State, text: &str, arguments: &[Value]) -> Result<(), Error> {
    let mut longest = 0;
    for argument in arguments {
        let mut size = 0;
        walk(argument, |part| {
            size += units(part);
            Ok(())
        })?;
        longest = longest.max(size);
    }
    text.split('{').skip(1).try_for_each(|field| {
        let specification = field
            .split('}')
            .next()
            .and_then(|field| field.split_once(':'));
        let numbers = specification
            .into_iter()
            .flat_map(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()));
        let widths = numbers
            .filter(|digits| !digits.is_empty())
            .map(|digits| digits.parse().unwrap_or(u64::MAX));
        state.consume_fuel(longest + widths.max().unwrap_or(0).min(64 * FUEL) / 64)
    })
}

/// Refuses `none` where it would be written as `None`, by position or by keyword.
fn require_known(arguments: &[Value]) -> Result<(), Error> {
    let keywords = arguments.iter().filter(|value| value.is_kwargs());
    let values = keywords.flat_map(|map| {
        map.try_iter()
            .into_iter()
            .flatten()
            .flat_map(|key| map.get_item(&key))
    });
    match arguments
        .iter()
        .cloned()
        .chain(values)
        .any(|value| value.is_none())
    {
        true => Err(none_as_text()),
        false => Ok(()),
    }
}

fn check_arguments(filter: &str, arguments: &[Value]) -> Result<(), Error> {
    match (filter, arguments) {
        ("tojson", [_, options @ ..]) => {
            let width = |option: &Value| match option.is_kwargs() {
                true => option.get_attr("indent").ok()?.as_i64(),
                false => option.as_i64(),
            };
            match options
                .iter()
                .filter_map(width)
                .any(|width| width > WIDEST_INDENT)
            {
                true => Err(invalid(format!(
                    "`tojson` can indent by {WIDEST_INDENT} at most"
                ))),
                false => Ok(()),
            }
        }
        ("pprint", _) => Ok(()),
        ("format" | "replace", _) => require_known(arguments),
        _ => require_known(&arguments[..arguments.len().min(1)]),
    }
}

pub(super) fn install(jinja: &mut Environment<'static>) {
    jinja.add_function(CONCAT, concat);
    jinja.add_function(STORE, store);
    for name in FILTERS.split(' ') {
        jinja.add_filter(
            name,
            move |state: &State, arguments: Rest<ValueOrKwargs>| {
                let arguments = arguments.into_values();
                charge(state, &arguments)?;
                check_arguments(name, &arguments)?;
                let made = PLAIN.empty_state().apply_filter(name, &arguments)?;
                walk(&made, |part| state.consume_fuel(units(part))).map(|()| made)
            },
        );
    }
    for name in TESTS {
        jinja.add_test(name, move |state: &State, arguments: Rest<Value>| {
            charge(state, arguments.iter())?;
            PLAIN.empty_state().perform_test(name, &arguments)
        });
    }
    jinja.set_unknown_method_callback(|state, value, method, arguments| {
        match (value.as_str(), method, arguments) {
            (Some(text), "format", _) => {
                require_known(arguments)?;
                charge_format(state, text, arguments)?;
            }
            (Some(between), "join", [list]) => {
                return Ok(lists::join(state, list, Some(between))?.into());
            }
            _ => {}
        }
        charge(state, arguments)?;
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
}
