//! What a run saves so that it can be resumed: its inputs, checkpoints and snapshots.

mod checkpoint;
mod checkpoints;
mod inputs;
mod program_code;
mod run_setup;
mod run_store;

pub(crate) use checkpoint::{Checkpoint, State, TrainingState};
pub(crate) use checkpoints::Checkpoints;
pub(crate) use inputs::check_programs;
pub(crate) use run_setup::RunSetup;
pub(crate) use run_store::RunStore;
