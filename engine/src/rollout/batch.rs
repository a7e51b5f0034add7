//! Episodes that are yet to be played.

use coevo_language::{Intervention, Task};
use serde::{Deserialize, Serialize};

use crate::players::Match;

pub(crate) struct EpisodeSpec {
    pub task: Task,
    pub matchup: Match,
    pub intervention: Option<Intervention>,
}

impl EpisodeSpec {
    /// Every role plays its latest weights, and learns.
    pub fn self_play(task: Task) -> Self {
        Self {
            task,
            matchup: Match::latest(),
            intervention: None,
        }
    }
}

/// Episodes that are played together. An episode's random streams are keyed by the scenario's seed,
/// `purpose`, `stream` and the episode's number.
pub(crate) struct EpisodeBatch<'a> {
    pub purpose: &'a str,
    /// In training this is the step. An evaluation fixes it, so that every step gets the same draws.
    pub stream: u64,
    /// The `step` that the scenario's expressions see.
    pub step: u64,
    /// The number of the first episode.
    pub first: u64,
    pub episodes: Vec<EpisodeSpec>,
}

/// The conditions under which a training step's episodes were started. In an asynchronous run that
/// can be several steps before they are trained on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RolloutStart {
    /// The last complete step. The episodes play with its weights.
    pub after_step: u64,
    /// The side that learns from the episodes, if the league's sides take turns.
    pub learning_side: Option<usize>,
}
