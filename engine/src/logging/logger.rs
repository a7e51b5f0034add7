//! Writes a run's three logs: `turns.jsonl`, `notes.jsonl` and `metrics.jsonl`.

use coevo_agents::Traffic;
use coevo_language::Scenario;
use coevo_reports::{About, Estimate, Note, Recorder, StepMetrics};
use indexmap::IndexMap;

use super::health::Health;
use super::rewards::RewardMonitor;
use super::{step_metrics, turns};
use crate::Result;
use crate::advantage::Advantages;
use crate::metrics::Metrics;
use crate::rollout::Trajectory;

pub(crate) struct Logger<'s> {
    scenario: &'s Scenario,
    pub recorder: Recorder,
    pub health: Health,
    pub rewards: RewardMonitor,
    /// Warnings from before the first step, which are logged with it.
    pub pending_warnings: Vec<String>,
}

impl<'s> Logger<'s> {
    pub fn new(scenario: &'s Scenario, recorder: Recorder) -> Self {
        Self {
            scenario,
            recorder,
            health: Health::default(),
            rewards: RewardMonitor::default(),
            pending_warnings: Vec::new(),
        }
    }

    /// Logs a training step's turns, and the tallies from which the report draws intervals.
    pub fn episodes(
        &mut self,
        step: u64,
        trajectories: &[Trajectory],
        advantages: &Advantages,
    ) -> Result<()> {
        if step.is_multiple_of(self.scenario.log.every) {
            turns::record(
                &mut self.recorder,
                self.scenario,
                step,
                trajectories,
                advantages,
            )?;
        }
        self.rewards.add(trajectories);
        self.note(
            step,
            About::Tallies(step_metrics::tallies(self.scenario, trajectories)),
        )
    }

    pub fn evaluation(
        &mut self,
        step: u64,
        name: &str,
        estimates: IndexMap<String, Estimate>,
    ) -> Result<()> {
        let estimates = estimates
            .into_iter()
            .map(|(metric, estimate)| (metric, estimate.into()));
        let about = About::Evaluation {
            name: name.to_owned(),
            estimates: estimates.collect(),
        };
        self.note(step, about)
    }

    /// Ends a step by logging its warnings and its metrics, and returns both for display.
    pub fn step(
        &mut self,
        step: u64,
        mut values: Metrics,
        traffic: Option<Traffic>,
    ) -> Result<(StepMetrics, Vec<String>)> {
        let mut warnings = std::mem::take(&mut self.pending_warnings);
        warnings.extend(self.health.check(self.scenario, step, &values));
        values.extend(traffic.iter().flat_map(step_metrics::traffic_metrics));
        // A lost Ray worker was displayed when it happened, so here it is only logged.
        let lost_workers = traffic.iter().flat_map(|traffic| &traffic.losses);
        for text in warnings.iter().chain(lost_workers) {
            self.note(step, About::Warning(text.clone()))?;
        }
        let metrics = StepMetrics { step, values };
        self.recorder.step(&metrics)?;
        Ok((metrics, warnings))
    }

    fn note(&mut self, step: u64, about: About) -> Result<()> {
        Ok(self.recorder.note(&Note { step, about })?)
    }
}
