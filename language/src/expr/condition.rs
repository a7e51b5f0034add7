//! Which values can be conditions. To Jinja, `[false]` is true.

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::functions::invalid;

/// Its name sorts before those of the other calls that operators become, so that it encloses them.
pub(super) const FUNCTION: &str = "check_";

pub(crate) const ADVICE: &str = "write any(...) or all(...), or test its `| length`";

/// A list of texts or rows is true unless it is empty. One of booleans or numbers is refused.
pub(crate) fn truth(value: &Value) -> Result<bool, Error> {
    if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
        let first = value.try_iter()?.next();
        let judged = |item: Value| {
            matches!(
                item.kind(),
                ValueKind::Bool | ValueKind::Number | ValueKind::None
            )
        };
        return match first.map(judged) {
            Some(true) => Err(invalid(format!("a list cannot be a condition; {ADVICE}"))),
            first => Ok(first.is_some()),
        };
    }
    Ok(value.is_true())
}

/// Passes on a value that is about to be a condition.
pub(super) fn check(value: Value) -> Result<Value, Error> {
    truth(&value).map(|_| value)
}
