//! Stopping a run whose rewards say nothing: most verdicts cannot be read, or a policy gets no reward.

use std::collections::BTreeMap;

use coevo_language::Scenario;
use serde::{Deserialize, Serialize};

use crate::eval::Verdicts;
use crate::rollout::Trajectory;
use crate::{Error, Result};

/// Steps in a row in which all of a policy's rewards can be missing.
const PATIENCE: u64 = 10;
/// What a run has seen of its rewards.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RewardMonitor {
    verdicts: Verdicts,
    policies: BTreeMap<String, Missing>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Missing {
    /// The steps in a row in which it had turns to learn from, and no reward for any.
    steps: u64,
    /// Whether it has had a reward in any step.
    rewarded: bool,
}

impl RewardMonitor {
    pub fn note(&mut self, played: &[Trajectory]) {
        let mut scored = BTreeMap::<&str, bool>::new();
        for played in played {
            self.verdicts.note(played);
            for turn in &played.outcome.turns {
                let part = played.player(turn);
                if let (Some(seat), Some(unscored), true) =
                    (&part.policy, turn.unscored, part.learns)
                {
                    *scored.entry(&seat.name).or_default() |= !unscored;
                }
            }
        }
        for (policy, scored) in scored {
            let missing = self.policies.entry(policy.to_owned()).or_default();
            missing.steps = if scored { 0 } else { missing.steps + 1 };
            missing.rewarded |= scored;
        }
    }

    /// A count that fails starts again, so that a run can be resumed once its cause is mended.
    pub fn check(&mut self, scenario: &Scenario, step: u64) -> Result<()> {
        let last = step == scenario.train.steps;
        self.verdicts.check(last)?;
        for (policy, missing) in &mut self.policies {
            let mut roles = scenario
                .roles
                .keys()
                .filter(|role| scenario.policy_at(role, step) == Some(policy));
            let excused = roles.any(|role| {
                let weight = scenario
                    .examples
                    .get(role)
                    .map(|examples| examples.weight(step, scenario.train.steps));
                matches!(weight, Some(Ok(weight)) if weight > 0.0)
                    || scenario.reward_follows_step(role) && (missing.rewarded || !last)
            });
            if !excused
                && (missing.steps >= PATIENCE || last && missing.steps > 0 && !missing.rewarded)
            {
                let steps = std::mem::take(&mut missing.steps);
                return Err(Error::Failure(format!(
                    "policy `{policy}` has nothing to train on: every reward of its turns was `none` in its last \
                     {steps} step{}. `coevo play` shows how an episode's values come about",
                    if steps == 1 { "" } else { "s" }
                )));
            }
        }
        Ok(())
    }
}
