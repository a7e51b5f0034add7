//! Which side learns, when they take turns.

use std::collections::VecDeque;

use coevo_language::Alternation;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::metrics::Metrics;
use coevo_reports::Tally;

/// The stretch of steps in which one side learns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Phase {
    pub side: usize,
    steps: u64,
    /// The metrics of its last steps.
    recent: VecDeque<Metrics>,
}

impl Phase {
    pub fn new(side: usize) -> Self {
        Self {
            side,
            steps: 0,
            recent: VecDeque::new(),
        }
    }

    /// The side that learns next, after steps that have begun for these sides. No test is foreseen.
    pub fn side_after(&self, rule: &Alternation, begun: impl Iterator<Item = usize>) -> usize {
        let mut phase = Self {
            steps: self.steps,
            ..Self::new(self.side)
        };
        begun.for_each(|side| phase.count(rule, side));
        phase.side
    }

    /// Hands over if the time is up. A step that had begun for the other side is no part of the phase.
    fn count(&mut self, rule: &Alternation, side: usize) {
        self.steps += u64::from(side == self.side);
        if rule.every.is_some_and(|every| self.steps >= every) {
            *self = Self::new(1 - self.side);
        }
    }

    /// Counts a step in which `side` learned, and hands over if its test holds or its time is up.
    pub fn advance(&mut self, rule: &Alternation, side: usize, metrics: &Metrics) -> Result<()> {
        if let Some(test) = rule.until[side].as_ref().filter(|_| side == self.side) {
            let metrics = metrics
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
            if self.recent.len() == rule.window
                && test.value(mean)?.is_some_and(|holds| holds != 0.0)
            {
                *self = Self::new(1 - side);
                return Ok(());
            }
        }
        self.count(rule, side);
        Ok(())
    }
}
