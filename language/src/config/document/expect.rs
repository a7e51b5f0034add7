//! The error for a value of the wrong type. In each method, `label` is what it calls the key.

use super::node::{Data, Node};
use crate::error::{Error, excerpt};

impl Node {
    pub(crate) fn expected(&self, label: &str, wanted: &str) -> Error {
        let found = match &self.data {
            Data::List(items) if items.is_empty() => "an empty list".to_owned(),
            Data::Table { .. } => "a table".to_owned(),
            _ => excerpt(&self.to_inline_toml()),
        };
        let cause = format!("`{label}` must be {wanted}, not {found}");
        self.place.error(cause)
    }

    pub(crate) fn text(&self, label: &str) -> Result<&str, Error> {
        match &self.data {
            Data::Text(text) => Ok(text),
            _ => Err(self.expected(label, "a string")),
        }
    }

    pub(crate) fn number(&self, label: &str) -> Result<f64, Error> {
        let number = self.as_number();
        number.ok_or_else(|| self.expected(label, "a finite number"))
    }
}
