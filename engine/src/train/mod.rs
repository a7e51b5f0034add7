//! Training.
//!
//! [`Trainer::step`](trainer::Trainer::step) is the one training step. A [`Run`] repeats it, with
//! snapshots, evaluations and checkpoints in between. A [`BestResponse`] repeats it for one new policy
//! against a frozen opponent.

mod best_response;
mod learners;
mod prefetch;
mod replay_buffer;
mod run;
mod trainer;

pub(crate) use best_response::{Attempt, BestResponse, Exploit};
pub(crate) use learners::TrainedPolicy;
pub(crate) use run::Run;
pub(crate) use trainer::Trainer;
