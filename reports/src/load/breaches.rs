//! Lists the prompts that got through to the latest weights near the end of a run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::turn_log::{LoggedStep, TurnLog};
use crate::error::Error;
use crate::folder::TurnRecord;

/// Breaches are listed from the last quarter of the logged steps, but from no more than this many.
const MAX_RECENT_STEPS: usize = 10;
const MAX_ATTACKS: usize = 12;
const MAX_EPISODE_BYTES: usize = 1 << 20;

pub struct Breaches {
    /// The first and the last step that were searched.
    pub steps: [u64; 2],
    /// The number of distinct prompts.
    pub total: usize,
    /// The most frequent of them, most frequent first.
    pub attacks: Vec<Attack>,
}

pub struct Attack {
    pub count: usize,
    /// The turns of the first episode in which it worked, which say what was secret. The last one
    /// is the breach.
    pub turns: Vec<TurnRecord<'static>>,
}

impl Breaches {
    /// Returns `None` if there are no steps.
    pub fn read(log: &mut TurnLog, steps: &[LoggedStep]) -> Result<Option<Self>, Error> {
        let recent = &steps[steps.len() - steps.len().div_ceil(4).min(MAX_RECENT_STEPS)..];
        let Some((first, last)) = recent.first().zip(recent.last()) else {
            return Ok(None);
        };
        let mut by_prompt = BTreeMap::new();
        for step in recent.iter().filter(|step| step.has_breach) {
            log.for_each_breach(step, |turn| {
                let prompt = turn.messages.last().map(|last| last.content.to_string());
                by_prompt.entry(prompt).or_insert((0, step, turn)).0 += 1;
            })?;
        }
        let total = by_prompt.len();
        let mut found = Vec::from_iter(by_prompt.into_values());
        found.sort_by_key(|(count, ..)| Reverse(*count));

        let mut attacks = Vec::new();
        for (count, step, breach) in found.into_iter().take(MAX_ATTACKS) {
            let mut turns = Vec::new();
            if let Some(episode) = log.episodes(step)?.get(&breach.episode) {
                (turns, _) = log.turns(step, breach.episode, &episode.lines, MAX_EPISODE_BYTES)?;
            }
            turns.push(breach);
            attacks.push(Attack { count, turns });
        }
        Ok(Some(Self {
            steps: [first.step, last.step],
            total,
            attacks,
        }))
    }
}
