//! A finished episode.

use std::collections::HashMap;

use coevo_agents::Sample;
use coevo_language::{Outcome, RequestId, Turn};

use crate::players::{Match, Player};

/// The turns of an episode with their rewards, who played each, and the tokens that were sampled.
/// It holds all that training needs, however the episode was driven.
pub(crate) struct Trajectory {
    pub outcome: Outcome,
    pub matchup: Match,
    pub(super) responses: HashMap<RequestId, Response>,
}

/// Who answered one of the episode's requests.
pub(super) struct Response {
    pub player: Player,
    /// For each reply, the tokens of each call that it took. A script, a person and an endpoint give none.
    pub samples: Vec<Vec<Sample>>,
    /// Whether a model behind an endpoint replied.
    pub is_remote: bool,
}

impl Trajectory {
    pub fn player(&self, turn: &Turn) -> &Player {
        &self.responses[&turn.request_id].player
    }

    /// The turn's tokens, if local weights sampled or scored it. Only an agent's turn has several samples.
    pub fn samples(&self, turn: &Turn) -> &[Sample] {
        let samples = self.responses[&turn.request_id].samples.get(turn.sample);
        samples.map_or(&[], Vec::as_slice)
    }

    /// Whether a model behind an endpoint played the turn.
    pub fn is_remote(&self, turn: &Turn) -> bool {
        self.responses[&turn.request_id].is_remote && !turn.given
    }

    /// Whether the turn's policy learns from it, if it has a reward.
    pub fn is_trainable(&self, turn: &Turn) -> bool {
        self.player(turn).learns && self.samples(turn).iter().any(|sample| !sample.is_greedy())
    }

    pub fn sampled_tokens(&self) -> usize {
        let samples = self
            .responses
            .values()
            .flat_map(|response| response.samples.iter().flatten());
        let sampled = samples.filter(|sample| !sample.is_given());
        sampled.map(|sample| sample.tokens.len()).sum()
    }
}
