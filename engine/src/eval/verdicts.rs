//! Noticing a judge behind an endpoint whose verdicts mostly cannot be read.

use std::collections::BTreeMap;

use coevo_language::Ending;
use coevo_reports::Tally;
use serde::{Deserialize, Serialize};

use crate::rollout::Trajectory;
use crate::{Error, Result};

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
    pub fn note(&mut self, played: &Trajectory) {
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
