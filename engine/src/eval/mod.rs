//! Measuring policies without changing them.

mod evaluation;
mod exploitability;
mod pair_table;
mod regressions;
mod tournament;
mod verdicts;

pub(crate) use evaluation::{evaluate, play};
pub(crate) use exploitability::ExploitabilityEval;
pub(crate) use pair_table::PairTable;
pub(crate) use regressions::Regression;
pub(crate) use tournament::{CrossPlay, Tournament};
pub(crate) use verdicts::Verdicts;
