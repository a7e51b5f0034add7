//! Which side learns, when the sides take turns.

use std::collections::VecDeque;

use coevo_language::Alternation;
use coevo_reports::RunningStats;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::metrics::Metrics;

/// A stretch of steps in which only one side learns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Phase {
    side: usize,
    steps: u64,
    /// The metrics of its last steps, which the `until` condition is tested on.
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

    /// The side that will learn once the steps that are under way, for these sides, are over. Only the
    /// count of steps can be foreseen, and not the `until` condition.
    pub fn side_after(&self, rule: &Alternation, under_way: impl Iterator<Item = usize>) -> usize {
        let mut phase = Self {
            steps: self.steps,
            ..Self::new(self.side)
        };
        under_way.for_each(|side| phase.count_step(rule, side));
        phase.side
    }

    /// Counts a step in which `side` learned, and switches sides if its condition holds or its time is up.
    pub fn advance(&mut self, rule: &Alternation, side: usize, metrics: &Metrics) -> Result<()> {
        if side == self.side && self.condition_holds(rule, metrics)? {
            *self = Self::new(rule.next[side]);
        } else {
            self.count_step(rule, side);
        }
        Ok(())
    }

    /// A step that was started for another side, before the last switch, is not part of this phase.
    fn count_step(&mut self, rule: &Alternation, side: usize) {
        self.steps += u64::from(side == self.side);
        if rule.every.is_some_and(|every| self.steps >= every) {
            *self = Self::new(rule.next[self.side]);
        }
    }

    /// Adds a step's metrics to the window, and tests `until` on their means once the window is full.
    fn condition_holds(&mut self, rule: &Alternation, metrics: &Metrics) -> Result<bool> {
        let Some(condition) = &rule.until[self.side] else {
            return Ok(false);
        };
        // The window is saved in checkpoints, which must be valid JSON and must not depend on the clock.
        let mut metrics = metrics.clone();
        metrics.retain(|name, value| !name.ends_with("_seconds") && value.is_finite());
        self.recent.push_back(metrics);
        self.recent
            .drain(..self.recent.len().saturating_sub(rule.window));
        let mean = |name: &str| {
            let values = self
                .recent
                .iter()
                .filter_map(|step| step.get(name).copied());
            values.collect::<RunningStats>().mean()
        };
        Ok(self.recent.len() == rule.window
            && condition.value(mean)?.is_some_and(|value| value != 0.0))
    }
}
