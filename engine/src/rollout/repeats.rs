//! Recognising episodes that could only repeat an earlier one. They are not independent evidence, so
//! they must not narrow a confidence interval.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use coevo_language::{Scenario, Turn};

use super::trajectory::Trajectory;

/// How often each deterministic episode has occurred, by a hash of all that happened in it.
#[derive(Default)]
pub(crate) struct Repeats(HashMap<u64, usize>);

impl Repeats {
    /// How many earlier episodes this one was bound to equal, because its roles are all greedy or
    /// scripted and were shown the same prompts.
    pub fn count_earlier(&mut self, scenario: &Scenario, trajectory: &Trajectory) -> usize {
        let outcome = &trajectory.outcome;
        let by_model = |turn: &Turn| trajectory.player(turn).policy.is_some() && !turn.given;
        let is_sampled =
            |turn: &Turn| by_model(turn) && scenario.roles[&turn.role].temperature > 0.0;
        let all_scripted = !outcome.turns.iter().any(by_model);
        // In a game even scripts are random: they draw their moves, and the game deals its cards.
        // An outside agent may be random itself.
        let has_agents = scenario.agent_programs().next().is_some();
        if has_agents
            || outcome.turns.iter().any(is_sampled)
            || all_scripted && scenario.game.is_some()
        {
            return 0;
        }
        let mut hasher = DefaultHasher::new();
        for turn in &outcome.turns {
            (&turn.role, &turn.messages, &turn.text).hash(&mut hasher);
        }
        // A script's reply can depend on fields of the task that no prompt shows.
        if all_scripted {
            outcome.task.to_string().hash(&mut hasher);
        }
        for payoff in outcome.payoffs.iter().flatten() {
            payoff.to_bits().hash(&mut hasher);
        }
        for metric in &outcome.metrics {
            metric.map(f64::to_bits).hash(&mut hasher);
        }
        let count = self.0.entry(hasher.finish()).or_default();
        *count += 1;
        *count - 1
    }
}
