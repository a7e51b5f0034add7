//! Charging for a list's text before it is made.
//!
//! A list can hold one long text many times over at no cost, and minijinja charges for turning it into
//! text only afterwards, when the memory has been spent. So all that can do that is charged first.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, UndefinedBehavior, Value};

use super::functions::{FUEL, invalid};

pub(super) const CONCAT: &str = "concat_";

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
    let (mut waiting, mut next) = (Vec::new(), Some(value.clone()));
    while let Some(value) = next {
        if let kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) = value.kind() {
            for item in value.try_iter()?.checked() {
                let item = item?;
                let entry = (kind == ValueKind::Map)
                    .then(|| value.get_item(&item))
                    .transpose()?;
                for part in [item].into_iter().chain(entry) {
                    visit(&part)?;
                    waiting.extend(part.as_object().is_some().then_some(part));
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
    let part = |value: &Value| match value.is_undefined() {
        true => Err(invalid("undefined value")),
        false => state.consume_fuel(units(value)).map(|()| value.to_string()),
    };
    chain.iter().step_by(2).map(part).collect()
}

pub(super) fn install(jinja: &mut Environment<'static>) {
    jinja.add_function(CONCAT, concat);
    for name in FILTERS.split(' ') {
        jinja.add_filter(
            name,
            move |state: &State, arguments: Rest<ValueOrKwargs>| {
                let arguments = arguments.into_values();
                charge(state, &arguments)?;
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
        charge(state, arguments)?;
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
}
