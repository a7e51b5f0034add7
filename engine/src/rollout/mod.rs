//! Playing episodes.
//!
//! A [`RolloutRunner`] takes an [`EpisodeBatch`] and returns a scored [`Trajectory`] for each episode.
//! An episode is a state machine that does no I/O itself. The scheduler asks the role actors, the
//! functions and the game for whatever the episodes are waiting for, until all have ended.

mod agent;
mod batch;
mod given;
mod participants;
mod repeats;
mod runner;
mod scheduler;
mod sessions;
mod trajectory;

pub(crate) use batch::{EpisodeBatch, EpisodeSpec, RolloutStart};
pub use participants::Person;
pub(crate) use repeats::Repeats;
pub(crate) use runner::RolloutRunner;
pub(crate) use trajectory::Trajectory;
