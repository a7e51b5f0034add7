//! The Jinja environment, and what its functions share.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

use super::{JINJA, comparison, condition, diversity, lists, size, text};
use crate::error::excerpt;

/// One unit buys an instruction, a list item or 64 bytes.
pub(super) const FUEL: u64 = 1_000_000;

pub(super) fn environment() -> Environment<'static> {
    let mut jinja = Environment::new();
    // The default differs between debug and release builds, and makes every failure costly.
    jinja.set_debug(false);
    jinja.set_fuel(Some(FUEL));
    jinja.set_recursion_limit(100);
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    size::install(&mut jinja);
    jinja.set_formatter(|out, state, value| {
        if value.is_none() {
            return Err(none_as_text());
        }
        let is_message = |first: Value| {
            let has = |key: &&str| first.get_attr(key).is_ok_and(|value| !value.is_undefined());
            ["role", "content"].iter().all(has) || ["from", "value"].iter().all(has)
        };
        if value.kind() == ValueKind::Seq && value.get_item_by_index(0).is_ok_and(is_message) {
            return Err(invalid("this is a list of chat messages; give it to the turn's `messages`, or print it with `| tojson`"));
        }
        size::charge(state, [value])?;
minijinja::escape_formatter(out, state, value)
    });
    jinja.remove_global("debug");

    jinja.add_function("mean", lists::mean);
    jinja.add_function("any", lists::any);
    jinja.add_function("all", lists::all);
    jinja.add_function(condition::FUNCTION, condition::check);
    jinja.add_filter("bool", |value: &Value| condition::truth(value));
    jinja.add_function("sum", lists::sum);
    jinja.add_function("min", lists::min);
    jinja.add_function("max", lists::max);
    jinja.add_function("majority", lists::majority);
    jinja.add_function("share", lists::share);
    jinja.add_function("pick", lists::pick);
    jinja.add_function("shuffle", lists::shuffle);
    jinja.add_function("mentions", text::mentions);
    jinja.add_function("number", text::number);
    jinja.add_function("find", text::find);
    jinja.add_function("findall", text::findall);
    jinja.add_function("word_f1", text::word_f1);
    jinja.add_function("json", text::json);
    jinja.add_function(comparison::FUNCTION, comparison::compare);
    jinja.add_function(comparison::OPERAND, comparison::operand);
    // Each operator, and the tests that mean it.
    for tests in [
        "== eq equalto",
        "!= ne",
        "< lt lessthan",
        "<= le",
        "> gt greaterthan",
        ">= ge",
        "in",
    ] {
        let operator = tests.split(' ').next().unwrap_or(tests);
        for name in tests.split(' ') {
            jinja.add_test(name, move |state: &State, left: Value, right: Value| {
                comparison::compare(state, Rest(vec![left, operator.into(), right]))
            });
        }
    }
    jinja.add_filter("join", lists::join);
    jinja.add_function("distinct", diversity::distinct);
    jinja.add_function("crowding", diversity::crowding);
    jinja.add_function("ramp", |from: f64, to: f64, fraction: f64| {
        from + (to - from) * fraction.clamp(0.0, 1.0)
    });
    jinja
}

/// Those that operators are rewritten to end in `_`, and are left out.
pub(crate) fn function_names() -> impl Iterator<Item = &'static str> {
    JINJA
        .globals()
        .map(|(name, _)| name)
        .filter(|name| !name.ends_with('_'))
}

/// Whether a turn or a value cannot have this name. `any` and `all` are common words, and can be both.
pub(crate) fn reserves(name: &str) -> bool {
    !matches!(name, "any" | "all") && function_names().any(|function| function == name)
}

pub(super) fn none_as_text() -> Error {
    invalid("cannot print none; give a fallback, like `x or ''`")
}

pub(super) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

pub(super) fn wrong_argument(function: &str, wanted: &str, found: &Value) -> Error {
    let found = describe(found);
    invalid(format!("`{function}` needs {wanted}, not {found}"))
}

pub(crate) fn describe(value: &Value) -> String {
    match value.kind() {
        ValueKind::Undefined => "an undefined value".to_owned(),
        ValueKind::None => "none".to_owned(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number => value.to_string(),
        ValueKind::String => format!("the text {:?}", excerpt(&value.to_string())),
        ValueKind::Seq | ValueKind::Iterable => "a list".to_owned(),
        ValueKind::Map => "a map".to_owned(),
        kind => kind.to_string(),
    }
}
