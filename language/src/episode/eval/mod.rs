//! Evaluating the scenario's formulas inside an episode. Start with [`Scope`].

mod batch;
mod interrupt;
mod scope;

pub(super) use batch::StepBindings;
pub(super) use interrupt::{Attempt, Interrupt, attempt_all, unless_pending};
pub(super) use scope::Scope;
