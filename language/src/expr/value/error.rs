//! Why a formula failed, and the words that describe a value in such a message.

use std::fmt;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

use super::json::take_absent_key;
use crate::error::excerpt;

/// Why a formula has no value. `Formula::error` adds where the formula was written.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) cause: String,
    /// The line within the formula, from 1.
    pub(crate) line: Option<usize>,
    /// Whether it failed on an undefined value, such as a field that the task lacks.
    pub(crate) undefined: bool,
}

impl Failure {
    pub(crate) fn add(&mut self, detail: impl fmt::Display) {
        self.cause = format!("{}; {detail}", self.cause);
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Failure {
        Failure {
            cause,
            line: None,
            undefined: false,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "it takes too much work".to_owned(),
            (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        let mut failure = Failure {
            cause,
            line: error.line(),
            undefined: error.kind() == ErrorKind::UndefinedError
                || error
                    .detail()
                    .is_some_and(|detail| detail.contains("undefined")),
        };
        if let Some(absent_key) = take_absent_key()
            && failure.undefined
        {
            failure.add(absent_key);
        }
        failure
    }
}

/// A Jinja error whose message is exactly `cause`.
pub(crate) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

pub(crate) fn wrong_argument(function: &str, expected: &str, found: &Value) -> Error {
    let found = describe(found);
    invalid(format!("`{function}` needs {expected}, not {found}"))
}

pub(crate) fn cannot_print_none() -> Error {
    invalid("cannot print none; give a fallback, like `x or ''`")
}

/// A value in a few words, for an error message.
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
