//! Reading a value as a number, a condition or a list, and comparing values of different kinds.

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::error::{Failure, describe, invalid};
use super::missing::is_missing;
use crate::expr::text::number;

/// What to tell a user who made a list a condition.
pub(crate) const LIST_ADVICE: &str = "write any(...) or all(...), or test its `| length`";

pub(crate) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// The items of a value that must be a list.
pub(crate) fn items(value: &Value) -> Result<Vec<Value>, Failure> {
    if !is_list(value) {
        return Err(format!("expected a list, not {}", describe(value)).into());
    }
    Ok(value.try_iter()?.collect())
}

/// A number, or a boolean as 0 or 1.
pub(crate) fn as_number(value: &Value) -> Option<f64> {
    match value.kind() {
        ValueKind::Bool => Some(value.is_true().into()),
        ValueKind::Number => f64::try_from(value.clone()).ok(),
        _ => None,
    }
}

/// The value as a reward, a metric or a payoff: a finite number, a boolean as 0 or 1, or `none`.
pub(crate) fn score(value: &Value) -> Result<Option<f64>, Failure> {
    match as_number(value) {
        Some(number) if number.is_finite() => Ok(Some(number)),
        None if value.is_none() || is_missing(value) => Ok(None),
        _ => {
            let advice = match value.kind() {
                ValueKind::Seq => "; a later turn's name is a list, so take its mean(...)",
                _ => "",
            };
            let found = describe(value);
            Err(format!("expected a finite number, a boolean or none, not {found}{advice}").into())
        }
    }
}

/// The value as a condition. A missing value is false.
///
/// A list of texts or rows is true unless it is empty. A list of booleans or numbers is refused,
/// because Jinja would find `[false]` true.
pub(crate) fn to_bool(value: &Value) -> Result<bool, Error> {
    if !is_list(value) {
        return Ok(value.is_true());
    }
    match value.try_iter()?.next().map(|first| first.kind()) {
        Some(ValueKind::Bool | ValueKind::Number | ValueKind::None) => Err(invalid(format!(
            "a list cannot be a condition; {LIST_ADVICE}"
        ))),
        first => Ok(first.is_some()),
    }
}

/// The number or the boolean that a text spells.
pub(super) fn parse_scalar(text: &Value) -> Option<Value> {
    let text = text.as_str()?.trim();
    if text.eq_ignore_ascii_case("true") {
        Some(true.into())
    } else if text.eq_ignore_ascii_case("false") {
        Some(false.into())
    } else {
        number::parse(text)
    }
}

/// Jinja's `==`, except that a number or a boolean also equals a text that spells it.
pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    let spells = |text: &Value, value: &Value| {
        matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
            && parse_scalar(text)
                .is_some_and(|parsed| parsed.kind() == value.kind() && parsed == *value)
    };
    left == right || spells(left, right) || spells(right, left)
}
