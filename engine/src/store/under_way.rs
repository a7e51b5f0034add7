//! What an asynchronous run has begun and not finished when a step ends. With it, a resumed run trains on
//! the same episodes as one that was never stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_agents::TurnBatch;
use serde::{Deserialize, Serialize};

use crate::players::Match;
use crate::rollout::RolloutStart;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct UnderWay {
    /// `train.max_staleness` and `train.replay`, which a resumed run may change.
    pub limits: [u64; 2],
    /// The next steps, in order.
    pub rollouts: Vec<Arc<StartedRollout>>,
    /// The oldest comes first.
    pub replays: Vec<Arc<StoredStep>>,
    /// By policy, the step after which it last went back to its first weights.
    pub resets: BTreeMap<String, u64>,
}

impl UnderWay {
    pub fn is_empty(&self) -> bool {
        self.rollouts.is_empty() && self.replays.is_empty()
    }

    /// Whether some of the episodes play with the weights and the pools of this step.
    pub fn needs(&self, step: u64) -> bool {
        self.rollouts
            .iter()
            .any(|each| each.start.after_step == step)
    }
}

/// The tasks and the random draws follow from the step, so this is enough to play its episodes again.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartedRollout {
    pub start: RolloutStart,
    /// One for each episode, if there is a league.
    pub matches: Vec<Match>,
}

/// The trainable turns of one step.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredStep {
    pub start: RolloutStart,
    /// By policy, and then by role. An exploiter plays a role with a policy of its own.
    pub turns: BTreeMap<Arc<str>, BTreeMap<String, TurnBatch>>,
}
