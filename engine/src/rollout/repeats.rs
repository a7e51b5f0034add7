//! Telling the episodes that only repeat an earlier one, and so say nothing new.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use coevo_language::Scenario;

use crate::rollout::Trajectory;

/// By a hash of all that happened in them, how many episodes there have been in which nobody sampled.
#[derive(Default)]
pub(crate) struct Repeats(HashMap<u64, usize>);

impl Repeats {
    /// How many episodes before this one it was bound to equal: its roles are all greedy or
    /// scripted, and were shown the same.
    pub fn earlier(&mut self, scenario: &Scenario, played: &Trajectory) -> usize {
        let outcome = &played.outcome;
        let mut turns = outcome.turns.iter();
        let sampled = turns.any(|turn| {
            played.player(turn).policy.is_some() && scenario.roles[&turn.role].temperature > 0.0
        });
        let scripted = outcome
            .turns
            .iter()
            .all(|turn| played.player(turn).policy.is_none());
        // Scripts in a game draw their moves, and meet its chance.
        if sampled || scripted && scenario.game.is_some() {
            return 0;
        }
        let mut hasher = DefaultHasher::new();
        for turn in &outcome.turns {
            (&turn.role, &turn.messages, &turn.text).hash(&mut hasher);
        }
        // A script's reply can hang on a row that it is not shown.
        if scripted {
            outcome.task.to_string().hash(&mut hasher);
        }
        outcome
            .payoffs
            .map(|payoffs| payoffs.map(f64::to_bits))
            .hash(&mut hasher);
        outcome
            .metrics
            .iter()
            .for_each(|metric| metric.map(f64::to_bits).hash(&mut hasher));
        let count = self.0.entry(hasher.finish()).or_default();
        *count += 1;
        *count - 1
    }
}
