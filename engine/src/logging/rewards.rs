//! Stopping a run whose rewards are useless, because most of a judge's verdicts cannot be read or a
//! policy gets no reward at all.

use std::collections::BTreeMap;

use coevo_language::Scenario;
use serde::{Deserialize, Serialize};

use crate::eval::Verdicts;
use crate::rollout::Trajectory;
use crate::{Error, Result};

/// The run stops when a policy has had no reward for this many steps in a row.
const MAX_UNREWARDED_STEPS: u64 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RewardMonitor {
    verdicts: Verdicts,
    policies: BTreeMap<String, RewardHistory>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct RewardHistory {
    /// The steps in a row in which the policy had turns to learn from, and no reward for any of them.
    steps: u64,
    /// Whether it has ever had a reward.
    rewarded: bool,
}

impl RewardMonitor {
    pub fn add(&mut self, trajectories: &[Trajectory]) {
        let mut rewarded = BTreeMap::<&str, bool>::new();
        for trajectory in trajectories {
            self.verdicts.add(trajectory);
            for turn in &trajectory.outcome.turns {
                let player = trajectory.player(turn);
                if player.learns
                    && let Some(policy) = &player.policy
                    && let Some(unscored) = turn.unscored
                {
                    *rewarded.entry(&policy.name).or_default() |= !unscored;
                }
            }
        }
        for (policy, rewarded) in rewarded {
            let history = self.policies.entry(policy.to_owned()).or_default();
            history.steps = if rewarded { 0 } else { history.steps + 1 };
            history.rewarded |= rewarded;
        }
    }

    /// A count that fails starts again from zero, so that the run can be resumed once the cause is mended.
    pub fn check(&mut self, scenario: &Scenario, step: u64) -> Result<()> {
        let last = step == scenario.train.steps;
        self.verdicts.check(last)?;
        for (policy, history) in &mut self.policies {
            let never_rewarded = last && !history.rewarded;
            // It may be learning from examples instead, or its rewards may be meant to start later.
            let is_exempt = |role: &String| {
                let examples = scenario.examples.get(role);
                let weight = examples.map(|examples| examples.weight(step, scenario.train.steps));
                matches!(weight, Some(Ok(weight)) if weight > 0.0)
                    || scenario.reward_follows_step(role) && !never_rewarded
            };
            let mut roles = scenario
                .roles
                .keys()
                .filter(|role| scenario.policy_at(role, step) == Some(policy));
            let starved =
                history.steps >= MAX_UNREWARDED_STEPS || history.steps > 0 && never_rewarded;
            if starved && !roles.any(is_exempt) {
                let steps = std::mem::take(&mut history.steps);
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
