//! Expressions that stand outside any episode: schedules over the step, and tests of metrics.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;

use super::standalone::Standalone;
use crate::error::Error;
use crate::expr::{Formula, score};

/// An expression over a few named numbers.
#[derive(Clone)]
pub struct ScalarExpr(Arc<Formula>);

impl ScalarExpr {
    /// An expression over `step` and `steps`.
    pub(super) fn schedule(formula: Arc<Formula>) -> Result<ScalarExpr, Error> {
        ScalarExpr::over(&["step", "steps"], formula)
    }

    /// An expression that may use only these names, and the built-in functions.
    pub(super) fn over(names: &[&str], formula: Arc<Formula>) -> Result<ScalarExpr, Error> {
        Ok(ScalarExpr(Standalone::over(names, formula)?.0))
    }

    /// Its value, with a boolean as 0 or 1; `None` if that is `none` or a name has no number.
    pub fn value(&self, numbers: impl Fn(&str) -> Option<f64>) -> Result<Option<f64>, Error> {
        let names = self.0.usage.variables.keys();
        let Some(values) = names.map(|name| numbers(name).map(Value::from)).collect() else {
            return Ok(None);
        };
        let value = self
            .0
            .evaluate(values, None)
            .and_then(|value| score(&value));
        value.map_err(|failure| self.0.error(failure))
    }

    /// Its value as a setting at `step` of `steps`, which must be a number from 0 up.
    pub fn at_step(&self, step: u64, steps: u64) -> Result<f64, Error> {
        let value = self.value(|name| Some(if name == "step" { step } else { steps } as f64));
        let value = value.and_then(|value| {
            let cause = || {
                self.0
                    .error("it must be a number, 0 or more".to_owned().into())
            };
            value.filter(|&value| value >= 0.0).ok_or_else(cause)
        });
        value.map_err(|error| error.during(format_args!("step {step}")))
    }

    /// The same for a setting that must also be at most 1.
    pub(super) fn share_at_step(&self, step: u64, steps: u64) -> Result<f64, Error> {
        let value = self.at_step(step, steps)?;
        let error = || {
            self.0
                .error(format!("it must be at most 1, and is {value}").into())
        };
        (value <= 1.0)
            .then_some(value)
            .ok_or_else(|| error().during(format_args!("step {step}")))
    }
}

impl fmt::Debug for ScalarExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.source.fmt(f)
    }
}

impl PartialEq for ScalarExpr {
    fn eq(&self, other: &ScalarExpr) -> bool {
        self.0.source == other.0.source
    }
}
