//! Noticing a judge behind an endpoint whose verdicts mostly cannot be read.

use std::collections::BTreeMap;

use coevo_language::Ending;
use coevo_reports::RunningStats;
use serde::{Deserialize, Serialize};

use crate::rollout::Trajectory;
use crate::{Error, Result};

/// The count starts again after this many verdicts, so that a judge that goes wrong late is noticed.
const WINDOW: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Verdicts {
    /// By role, 1 for each recent reply that gave no verdict and 0 for each that did.
    unread: BTreeMap<String, RunningStats>,
    /// By role, what was wrong with one such reply.
    #[serde(skip)]
    examples: BTreeMap<String, String>,
}

impl Verdicts {
    pub fn add(&mut self, trajectory: &Trajectory) {
        for turn in &trajectory.outcome.turns {
            // Only an endpoint's replies are read as verdicts.
            let Some(undecided) = turn.undecided.filter(|_| trajectory.is_remote(turn)) else {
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

    /// Fails when more than half of a role's verdicts are unreadable. Unless these are the `last`
    /// verdicts, the whole confidence interval must lie above a half.
    pub fn check(&mut self, last: bool) -> Result<()> {
        let fails = |stats: &RunningStats| {
            stats
                .estimate()
                .is_some_and(|share| share.low > 0.5 || last && share.mean > 0.5)
        };
        let failed = self.unread.extract_if(.., |_, stats| fails(stats)).next();
        self.unread.retain(|_, stats| stats.count < WINDOW);
        let Some((role, stats)) = failed else {
            return Ok(());
        };
        let unread = stats.mean().unwrap_or(0.0) * stats.count as f64;
        let example = self
            .examples
            .get(&role)
            .map_or(String::new(), |example| format!("; {example}"));
        Err(Error::Failure(format!(
            "most verdicts are unreadable: {unread:.0} of {} replies of `{role}` gave none{example}",
            stats.count
        )))
    }
}
