//! Values that cannot be read.
//!
//! Both kinds are minijinja's *invalid* values: errors that can be stored, and that are raised when
//! a formula reads them.

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::error::{Failure, invalid};

const MISSING: &str = "it needs a reply that is missing or could not be read";

/// Stands for a reply that was withheld or could not be read. A formula that reads it is missing too.
pub(crate) fn missing() -> Value {
    invalid(MISSING).into()
}

/// Stands for a value that only play can give. Reading it fails, even under `is defined`.
pub(crate) fn not_yet_known() -> Value {
    invalid("not yet known").into()
}

pub(crate) fn is_missing(value: &Value) -> bool {
    value.kind() == ValueKind::Invalid
}

/// Whether the error came from reading a [`missing`] value.
pub(crate) fn is_missing_error(error: &Error) -> bool {
    error.detail() == Some(MISSING)
}

/// The items of a list that are not missing.
pub(crate) fn present_items(
    list: &Value,
) -> Result<impl Iterator<Item = Result<Value, Error>>, Error> {
    let items = list.try_iter()?.checked();
    Ok(items.filter(|item| !item.as_ref().is_err_and(is_missing_error)))
}

impl Failure {
    /// The failure of a formula that is missing where a value is required.
    pub(crate) fn missing() -> Failure {
        MISSING.to_owned().into()
    }
}
