//! Writes a run's logs: its turns, its notes and its metrics.

use coevo_agents::ClusterStats;
use coevo_language::Scenario;
use coevo_reports::{Estimate, Note, NoteKind, Recorder, StepMetrics};
use indexmap::IndexMap;

use super::health::Health;
use super::rewards::RewardMonitor;
use super::step_metrics;
use super::turns::turn_records;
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

    /// Logs a training step's turns, and the statistics from which the report draws intervals.
    pub fn episodes(
        &mut self,
        step: u64,
        trajectories: &[Trajectory],
        advantages: &Advantages,
    ) -> Result<()> {
        if step.is_multiple_of(self.scenario.log.every) {
            for (episode, trajectory) in trajectories.iter().enumerate() {
                for mut turn in turn_records(self.scenario, step, None, episode, trajectory) {
                    let dry = advantages.dry.as_ref();
                    turn.advantage = advantages.values[episode][turn.node];
                    let tokens = advantages.tokens.get((episode, turn.node));
                    turn.token_advantages =
                        tokens.filter(|_| self.scenario.log.tokens).map(Into::into);
                    turn.dry_advantage = dry.and_then(|dry| dry[episode][turn.node]);
                    self.recorder.log_turn(&turn)?;
                }
            }
        }
        self.rewards.add(trajectories);
        self.note(
            step,
            NoteKind::Tallies(step_metrics::running_stats(self.scenario, trajectories)),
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
        let kind = NoteKind::Evaluation {
            name: name.to_owned(),
            estimates: estimates.collect(),
        };
        self.note(step, kind)
    }

    /// Ends a step by logging its warnings and its metrics, and returns both for display.
    pub fn step(
        &mut self,
        step: u64,
        mut values: Metrics,
        cluster_stats: Option<ClusterStats>,
    ) -> Result<(StepMetrics, Vec<String>)> {
        let mut warnings = std::mem::take(&mut self.pending_warnings);
        warnings.extend(self.health.check(self.scenario, step, &values));
        values.extend(cluster_stats.iter().flat_map(step_metrics::cluster_metrics));
        // A lost Ray worker was displayed when it happened, so here it is only logged.
        let lost_workers = cluster_stats
            .iter()
            .flat_map(|cluster_stats| &cluster_stats.lost_workers);
        for text in warnings.iter().chain(lost_workers) {
            self.note(step, NoteKind::Warning(text.clone()))?;
        }
        let metrics = StepMetrics { step, values };
        self.recorder.log_step(&metrics)?;
        Ok((metrics, warnings))
    }

    fn note(&mut self, step: u64, kind: NoteKind) -> Result<()> {
        Ok(self.recorder.log_note(&Note { step, kind })?)
    }
}
