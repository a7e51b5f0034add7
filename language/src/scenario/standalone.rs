//! Formulas that stand outside any episode, and see only a few named values.

use std::sync::Arc;

use minijinja::Value;

use crate::error::{Error, unknown};
use crate::expr::{Failure, Formula, function_names};

#[derive(Clone)]
pub(super) struct Standalone(pub(super) Arc<Formula>);

impl Standalone {
    /// A formula that may use only these names, and the built-in functions.
    pub(super) fn over(names: &[&str], formula: Arc<Formula>) -> Result<Standalone, Error> {
        let usage = &formula.usage;
        for (name, span) in &usage.variables {
            if !names.contains(&name.as_str()) && !usage.locals.contains(name) {
                return Err(formula.error_at(span, unknown("name", name, names)));
            }
        }
        for (name, span) in &usage.called {
            if !function_names().any(|known| known == name) {
                return Err(formula.error_at(span, unknown("function", name, function_names())));
            }
        }
        Ok(Standalone(formula))
    }

    pub(super) fn evaluate(&self, values: &[(&str, &Value)]) -> Result<Value, Error> {
        let value_of = |name: &String| {
            let found = values.iter().find(|(own, _)| own == name);
            found.map_or(Value::UNDEFINED, |(_, value)| (*value).clone())
        };
        let values = self.0.usage.variables.keys().map(value_of).collect();
        self.0
            .evaluate(values, None)
            .map_err(|failure| self.error(failure))
    }

    pub(super) fn error(&self, failure: impl Into<Failure>) -> Error {
        self.0.error(failure.into())
    }
}
