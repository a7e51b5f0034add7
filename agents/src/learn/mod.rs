//! Training one policy.
//!
//! The engine sends a [`Learner`] one [`RoleBatch`] for each role. `objective.rs` cuts those into
//! minibatches and weighs each token's loss, and `update.rs` takes the optimizer steps.

mod batch;
mod learner;
mod logprob_gap;
mod objective;
mod update;

pub use batch::{Example, RoleBatch, TurnBatch, TurnLoss};
pub use learner::{GetOptimizer, Learner, Reset, SetOptimizer, Update};
pub use objective::{Normalization, Objective};
