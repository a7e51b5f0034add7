//! What a run saves so that it can be resumed: its inputs, checkpoints and snapshots.

mod best;
mod checkpoint;
mod checkpoint_dir;
mod fork;
mod inputs;
mod program_code;
mod run_setup;
mod run_store;
mod under_way;

pub use best::BestStep;
pub(crate) use checkpoint::{Checkpoint, State, TrainingState};
pub(crate) use checkpoint_dir::Checkpoints;
pub use fork::{Fork, fork};
pub(crate) use inputs::check_programs;
pub(crate) use run_setup::RunSetup;
pub(crate) use run_store::RunStore;
pub(crate) use under_way::{StartedRollout, StoredStep, UnderWay};
