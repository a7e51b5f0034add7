//! One training step.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use coevo_language::{Pools, Scenario};

use super::learners::{Learners, TrainedPolicy};
use super::prefetch::Prefetch;
use crate::Result;
use crate::advantage::{AdvantageEstimator, Advantages};
use crate::league::League;
use crate::logging::{self, Logger};
use crate::metrics::Metrics;
use crate::rollout::{EpisodeBatch, RolloutRunner, RolloutStart, Trajectory};
use crate::store::{StartedRollout, UnderWay};

/// Gives the tasks of a step's batch, by their numbers, with every role playing its latest weights.
type TaskSource<'s> = Box<dyn FnMut(u64, u64) -> Result<EpisodeBatch<'static>> + 's>;

/// Gives the turns of a step their rewards.
type Scorer<'s> = Box<dyn FnMut(&mut [Trajectory]) + 's>;

pub(crate) struct Trainer<'s> {
    scenario: &'s Scenario,
    tasks: TaskSource<'s>,
    /// The most batches that a step plays.
    pub most_batches: u64,
    pub league: Option<League<'s>>,
    pub rollout: &'s RolloutRunner<'s>,
    pub(super) prefetch: Prefetch<'s>,
    pub estimator: AdvantageEstimator<'s>,
    pub(super) learners: Learners<'s>,
    /// The pools that episodes add to. Without them, what episodes add is dropped.
    pub pools: Option<&'s RefCell<Pools>>,
    /// For episodes whose rewards do not come from the scenario, as an audit's do not.
    pub scorer: Option<Scorer<'s>>,
}

impl<'s> Trainer<'s> {
    /// Every kind of run takes its steps here. A synchronous run plays only this step's episodes, and an
    /// asynchronous one also starts those of the next few steps. Whether the workers are in this process
    /// or on a Ray cluster is hidden behind the actors.
    pub async fn step(
        &mut self,
        step: u64,
        logger: Option<&mut Logger<'_>>,
    ) -> Result<(Advantages, Metrics)> {
        // Draw the matches, and start playing them. Episodes only ever start here, between two
        // updates, so the weights that they meet do not depend on timing.
        for next in self.prefetch.steps_to_start(step) {
            let start = self.rollout_start(step);
            let episodes = self.draw_matches(next, 0, start).await;
            self.start_playing(start, episodes);
        }

        // Play this step's episodes to their ends, and score them.
        let clock = Instant::now();
        let (start, mut trajectories) = self.prefetch.next().await?;
        if let Some(score) = &mut self.scorer {
            score(&mut trajectories);
        }
        let left_out = self.refill(step, start, &mut trajectories).await?;
        let sample_time = clock.elapsed();

        // Compute each turn's advantage.
        let registry = &self.rollout.runtime().registry;
        let mut advantages = self.estimator.assign(&trajectories, registry).await?;
        for episode in left_out {
            advantages.values[episode].fill(None);
        }

        // Update each policy. Its learner publishes the new version.
        let updates = self
            .learners
            .update(step, start, &trajectories, &advantages)
            .await?;
        let timings = logging::timing_metrics(clock.elapsed(), sample_time);

        // Record the results in the logs, the pools and the league.
        if let Some(logger) = logger {
            logger.episodes(step, &trajectories, &advantages)?;
        }
        let mut metrics = logging::episode_metrics(self.scenario, &trajectories);
        if self.most_batches > 1 {
            metrics.insert("total/episodes".to_owned(), trajectories.len() as f64);
        }
        metrics.extend(advantages.metrics.clone());
        metrics.extend(updates.into_iter().chain(timings));
        metrics.extend(self.add_to_pools(&trajectories)?);
        if let Some(league) = &mut self.league {
            let resets = self.learners.reset_after(start.after_step);
            league
                .record(start, &trajectories, resets, &mut metrics)
                .await?;
        }
        Ok((advantages, metrics))
    }

    /// A synchronous trainer with no league and no pools. `steps` is the length of the training.
    pub fn new(
        rollout: &'s RolloutRunner<'s>,
        policies: &[TrainedPolicy<'s>],
        steps: u64,
        tasks: impl FnMut(u64, u64) -> Result<EpisodeBatch<'static>> + 's,
    ) -> Self {
        let scenario = rollout.assignment().training;
        let hyperparameters = policies
            .iter()
            .map(|policy| (policy.name, policy.hyperparameters));
        Self {
            scenario,
            tasks: Box::new(tasks),
            most_batches: 1,
            league: None,
            rollout,
            prefetch: Prefetch::new(0, steps),
            estimator: AdvantageEstimator::new(scenario, hyperparameters.collect()),
            learners: Learners::start(scenario, &rollout.runtime().registry, policies, steps),
            pools: None,
            scorer: None,
        }
    }

    fn start_playing(&self, start: RolloutStart, batch: Result<EpisodeBatch<'static>>) {
        let episodes = batch.iter().flat_map(|batch| &batch.episodes);
        let matches = episodes
            .filter(|_| self.league.is_some())
            .map(|each| each.matchup.clone());
        let started = StartedRollout {
            start,
            matches: matches.collect(),
        };
        self.prefetch.push(
            Arc::new(started),
            batch.map(|batch| self.rollout.play(batch)),
        );
    }

    /// For a checkpoint.
    pub(super) fn under_way(&self) -> UnderWay {
        UnderWay {
            rollouts: self.prefetch.started(),
            ..self.learners.under_way()
        }
    }

    /// Starts the episodes of `step` again as they were started before, on the present weights and pools.
    pub(super) fn play_again(&mut self, step: u64, started: &StartedRollout) {
        let mut batch = (self.tasks)(step, 0);
        let episodes = batch.iter_mut().flat_map(|batch| &mut batch.episodes);
        for (episode, matchup) in episodes.zip(&started.matches) {
            episode.matchup = matchup.clone();
        }
        self.start_playing(started.start, batch);
    }

    fn rollout_start(&self, step: u64) -> RolloutStart {
        let league = self.league.as_ref();
        let under_way = Vec::from_iter(self.prefetch.started().iter().map(|each| each.start));
        RolloutStart {
            after_step: step - 1,
            learning_side: league.and_then(|league| league.next_learning_side(&under_way)),
        }
    }

    async fn draw_matches(
        &mut self,
        step: u64,
        number: u64,
        start: RolloutStart,
    ) -> Result<EpisodeBatch<'static>> {
        let mut batch = (self.tasks)(step, number)?;
        if let Some(league) = &self.league {
            league.schedule(&mut batch, start.learning_side).await?;
        }
        Ok(batch)
    }

    /// Plays more batches, until as many episodes have a signal as the first batch has episodes. Returns
    /// the episodes without one. DAPO drops the surplus too, but that could split a group that spans episodes.
    async fn refill(
        &mut self,
        step: u64,
        start: RolloutStart,
        trajectories: &mut Vec<Trajectory>,
    ) -> Result<Vec<usize>> {
        if self.most_batches == 1 {
            return Ok(Vec::new());
        }
        let wanted = trajectories.len();
        let mut has_signal = self.estimator.has_signal(trajectories);
        for number in 1..self.most_batches {
            if has_signal.iter().filter(|&&has| has).count() >= wanted {
                break;
            }
            let batch = self.draw_matches(step, number, start).await?;
            trajectories.extend(self.rollout.play(batch).await?);
            has_signal = self.estimator.has_signal(trajectories);
        }
        Ok((0..has_signal.len())
            .filter(|&episode| !has_signal[episode])
            .collect())
    }

    /// Returns the pools' new sizes.
    fn add_to_pools(&self, trajectories: &[Trajectory]) -> Result<Metrics> {
        let Some(mut pools) = self.pools.map(RefCell::borrow_mut) else {
            return Ok(Metrics::new());
        };
        *pools = pools.with_additions(
            trajectories
                .iter()
                .flat_map(|trajectory| &trajectory.outcome.pool_additions),
        )?;
        let sizes = pools.sizes();
        Ok(sizes
            .map(|(name, size)| (format!("pools/{name}"), size as f64))
            .collect())
    }
}
