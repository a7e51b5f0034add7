//! Measuring policies without changing them.

mod evaluation;
mod exploitability;
mod tournament;
mod verdicts;

pub(crate) use evaluation::{evaluate, play};
pub(crate) use exploitability::ExploitabilityEval;
pub(crate) use tournament::{Regression, Table, Tournament};
pub(crate) use verdicts::Verdicts;
