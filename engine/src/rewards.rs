//! Stopping a run whose rewards say nothing: most verdicts cannot be read, or a policy gets no reward.

use std::collections::BTreeMap;

use coevo_language::{Ending, Scenario};
use coevo_reports::Tally;
use serde::{Deserialize, Serialize};

use crate::cast::Played;
use crate::{Error, Result};

/// Steps in a row in which all of a policy's rewards can be missing.
const PATIENCE: u64 = 10;
/// Verdicts after which the count starts again, so that a judge that goes wrong late is noticed.
const WINDOW: usize = 200;

/// By role, whether each of its latest replies gave no verdict.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Verdicts {
    unread: BTreeMap<String, Tally>,
    #[serde(skip)]
    examples: BTreeMap<String, String>,
}

impl Verdicts {
    pub fn note(&mut self, played: &Played) {
        for turn in &played.outcome.turns {
            // Only a server's replies are read as verdicts.
            let Some(undecided) = turn.undecided.filter(|_| played.is_remote(turn)) else {
                continue;
            };
            self.unread
                .entry(turn.role.clone())
                .or_default()
                .add(undecided.into());
            if undecided {
                let example = match turn.ending {
                    Ending::Withheld => {
                        "the server withheld one, or sent it without an answer".to_owned()
                    }
                    Ending::CutOff => {
                        format!("one was cut off, so raise `max_tokens`: {:.200}", turn.text)
                    }
                    _ => format!("one was: {:.200}", turn.text),
                };
                self.examples.insert(turn.role.clone(), example);
            }
        }
    }

    /// Fails once it is beyond chance that most of a role's verdicts are unread; or, if no more will
    /// come, when most are.
    pub fn check(&mut self, last: bool) -> Result<()> {
        let fails = |tally: &Tally| {
            tally
                .estimate()
                .is_some_and(|share| share.low > 0.5 || last && share.mean > 0.5)
        };
        let failed = self.unread.extract_if(.., |_, tally| fails(tally)).next();
        self.unread.retain(|_, tally| tally.count < WINDOW);
        let Some((role, tally)) = failed else {
            return Ok(());
        };
        let unread = tally.mean().unwrap_or(0.0) * tally.count as f64;
        let example = self
            .examples
            .get(&role)
            .map_or(String::new(), |example| format!("; {example}"));
        Err(Error::Failure(format!(
            "most verdicts are unreadable: {unread:.0} of {} replies of `{role}` gave none{example}",
            tally.count
        )))
    }
}

/// What a run has seen of its rewards.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Rewards {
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

impl Rewards {
    pub fn note(&mut self, played: &[Played]) {
        let mut scored = BTreeMap::<&str, bool>::new();
        for played in played {
            self.verdicts.note(played);
            for turn in &played.outcome.turns {
                let part = played.part(turn);
                if let (Some(seat), Some(unscored), true) = (&part.seat, turn.unscored, part.learns)
                {
                    *scored.entry(&seat.policy).or_default() |= !unscored;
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
