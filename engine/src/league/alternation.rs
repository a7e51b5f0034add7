//! Which side learns, when they take turns.

use std::collections::VecDeque;

use coevo_games::Alternation;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::metrics::Figures;
use crate::statistics::Tally;

/// The stretch of steps in which one side learns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spell {
    pub side: usize,
    steps: u64,
    /// The figures of its last steps.
    recent: VecDeque<Figures>,
}

impl Spell {
    pub fn of(side: usize) -> Self {
        Self {
            side,
            steps: 0,
            recent: VecDeque::new(),
        }
    }

    /// Counts a step, and hands over to the other side if its time is up or its test holds.
    /// A step that the other side began, while sampling ran ahead, has no figures for the test.
    pub fn advance(&mut self, rule: &Alternation, figures: Option<&Figures>) -> Result<()> {
        self.steps += 1;
        let mut over = rule.every.is_some_and(|every| self.steps >= every);
        if let Some((test, figures)) = rule.until[self.side].as_ref().zip(figures) {
            let metrics = figures
                .iter()
                .filter(|(name, value)| !name.ends_with("_seconds") && value.is_finite());
            self.recent.push_back(
                metrics
                    .map(|(name, value)| (name.clone(), *value))
                    .collect(),
            );
            self.recent
                .drain(..self.recent.len().saturating_sub(rule.window));
            let mean = |name: &str| {
                self.recent
                    .iter()
                    .filter_map(|step| step.get(name).copied())
                    .collect::<Tally>()
                    .mean()
            };
            over |= self.recent.len() == rule.window
                && test.value(mean)?.is_some_and(|holds| holds != 0.0);
        }
        if over {
            *self = Self::of(1 - self.side);
        }
        Ok(())
    }
}
