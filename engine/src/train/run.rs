//! The training loop: each step, and the snapshots, evaluations and checkpoints that follow it.

use std::sync::atomic::Ordering;
use std::time::Instant;

use coevo_agents::WorkerGroup;
use coevo_language::Scenario;
use coevo_reports::{Recorder, RunFolder};

use super::learners::TrainedPolicy;
use super::prefetch::Prefetch;
use super::trainer::Trainer;
use crate::eval::{self, ExploitabilityEval};
use crate::league::League;
use crate::logging::{Logger, Reporter, turn_records};
use crate::metrics::Metrics;
use crate::players::RoleAssignment;
use crate::rollout::{EpisodeBatch, EpisodeSpec, RolloutRunner, Trajectory};
use crate::runtime::Runtime;
use crate::setup::purpose;
use crate::store::{BestStep, Checkpoint, RunStore, State, TrainingState};
use crate::{Error, Event, Observer, Result};

pub(crate) struct Run<'s> {
    scenario: &'s Scenario,
    runtime: &'s Runtime,
    trainer: Trainer<'s>,
    exploitability: Option<ExploitabilityEval>,
    best: Option<BestStep>,
    pub logger: Logger<'s>,
    reporter: Reporter,
    store: RunStore,
    observer: &'s Observer,
}

/// The tasks of one batch of a training step. Each step's first batch takes the next ones in one endless
/// shuffled sequence. Its refills have sequences of their own, so no position has to be saved.
fn training_tasks(scenario: &Scenario, step: u64, batch: u64) -> Result<EpisodeBatch<'static>> {
    let count = scenario.train.tasks_per_step as u64;
    let sequence = match batch {
        0 => purpose::TRAINING.to_owned(),
        _ => purpose::refill(batch),
    };
    let episodes = ((step - 1) * count..step * count)
        .map(|index| Ok(EpisodeSpec::self_play(scenario.task(&sequence, index)?)));
    Ok(EpisodeBatch {
        purpose: purpose::TRAINING,
        stream: step,
        step,
        first: batch * count,
        episodes: episodes.collect::<Result<_>>()?,
    })
}

impl<'s> Run<'s> {
    /// Starts a run, or continues one from `checkpoint`, whose weights the runtime already has.
    pub async fn start(
        rollout: &'s RolloutRunner<'s>,
        folder: &RunFolder,
        recorder: Recorder,
        checkpoint: Option<&Checkpoint>,
        observer: &'s Observer,
    ) -> Result<Self> {
        let scenario = rollout.assignment().training;
        let runtime = rollout.runtime();
        let train = &scenario.train;
        let policies = scenario.policies.iter().filter_map(|(name, policy)| {
            let hyperparameters = policy.hyperparameters.as_ref()?;
            Some(TrainedPolicy {
                name,
                origin: name,
                hyperparameters,
            })
        });
        let policies: Vec<_> = policies.collect();
        let mut trainer = Trainer::new(rollout, &policies, train.steps, |step, batch| {
            training_tasks(scenario, step, batch)
        });
        trainer.most_batches = train.refill;
        // A replayed turn grows one step staler each time, which leaves less room for playing ahead.
        trainer.prefetch = Prefetch::new(train.max_staleness - train.replay, train.steps);
        trainer.pools = Some(&runtime.pools);
        trainer.league = League::start(
            scenario,
            checkpoint.and_then(|checkpoint| checkpoint.record.league.clone()),
        );
        let mut run = Self {
            scenario,
            runtime,
            trainer,
            exploitability: ExploitabilityEval::new(scenario)?,
            best: None,
            logger: Logger::new(scenario, recorder),
            reporter: Reporter::new(folder.clone()),
            store: RunStore::new(folder, train.keep_checkpoints),
            observer,
        };
        match checkpoint
            .and_then(|checkpoint| Some((checkpoint, checkpoint.record.training.clone()?)))
        {
            Some((checkpoint, training)) => run.restore(checkpoint, training).await?,
            None => run
                .store
                .set_aside(None, &mut run.logger.recorder, observer)?,
        }
        Ok(run)
    }

    /// Takes all the remaining steps.
    pub async fn train(&mut self) -> Result<()> {
        let first = self.store.committed_step().map_or(0, |step| step + 1);
        let prefetch = self.trainer.prefetch.clone();
        for step in first..=self.scenario.train.steps {
            if self.runtime.stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted(String::new()));
            }
            if self.has_stopped_improving() {
                break;
            }
            prefetch.run_beside(self.complete_step(step)).await?;
        }
        Ok(())
    }

    /// Trains, evaluates, logs and commits one step. Step 0 has no episodes, and only warms up.
    async fn complete_step(&mut self, step: u64) -> Result<()> {
        let samplers = self.move_workers(step);
        let mut metrics = match step {
            0 => self.trainer.learners.warm_up(self.observer).await?,
            _ => self.trainer.step(step, Some(&mut self.logger)).await?.1,
        };
        metrics.extend(samplers.map(|count| ("total/worker_samplers".to_owned(), count as f64)));
        metrics.extend(self.snapshot(step).await?);
        let clock = Instant::now();
        let is_last = step == self.scenario.train.steps;
        let is_due = |every: Option<u64>| {
            step == 0 || is_last || every.is_some_and(|every| step.is_multiple_of(every))
        };
        let mut evaluated = self.evaluate(step, is_due).await?;
        if let Some(settings) = &self.scenario.train.best {
            self.best = BestStep::after(self.best, settings, step, &evaluated);
        }
        if self.has_stopped_improving() {
            evaluated.extend(self.evaluate(step, |every| !is_due(every)).await?);
        }
        if !evaluated.is_empty() {
            evaluated.insert("eval_seconds".to_owned(), clock.elapsed().as_secs_f64());
        }
        metrics.extend(evaluated);

        // A step whose rewards are useless is still saved, because its turns show what is wrong.
        let rewards_are_usable = self.logger.rewards.check(self.scenario, step);
        let cluster_stats = self
            .runtime
            .cluster
            .as_ref()
            .map(|cluster| cluster.take_stats());
        let (metrics, warnings) = self.logger.step(step, metrics, cluster_stats)?;
        self.commit(step).await?;
        (self.observer)(Event::Step { metrics: &metrics });
        for text in &warnings {
            (self.observer)(Event::Warning { text });
        }
        let is_best = self.best.is_some_and(|best| best.step == step);
        if is_best || step.is_multiple_of(self.scenario.train.checkpoint_every) {
            self.store.save(&mut self.logger.recorder)?;
        }
        self.reporter
            .refresh(self.trainer.league.as_ref(), step)
            .await;
        rewards_are_usable
    }

    /// Returns how many workers only sample in this step, if some do.
    fn move_workers(&self, step: u64) -> Option<usize> {
        let groups = self.runtime.groups.iter();
        let divided = groups.filter(|_| step > 0 && self.scenario.train.separate_samplers);
        divided
            .filter_map(WorkerGroup::rebalance)
            .reduce(|a, b| a + b)
    }

    fn has_stopped_improving(&self) -> bool {
        self.best
            .zip(self.scenario.train.best.as_ref())
            .is_some_and(|(best, settings)| best.spent_patience(settings).is_some())
    }

    /// Saves the weights of step 0, and those of any step after which someone joins the league.
    async fn snapshot(&mut self, step: u64) -> Result<Metrics> {
        let Some(league) = &self.trainer.league else {
            if step == 0 {
                self.save_snapshot(0).await?;
            }
            return Ok(Metrics::new());
        };
        let admission = league.admit(step).await?;
        if !admission.anyone_joined {
            return Ok(Metrics::new());
        }
        self.save_snapshot(step).await?;
        for policy in &admission.resets {
            self.trainer.learners.reset(policy, step).await?;
        }
        league.solve(self.trainer.rollout, step).await
    }

    async fn save_snapshot(&self, step: u64) -> Result<()> {
        let league = match &self.trainer.league {
            Some(league) => Some(league.standings().await?.save_populations()),
            None => None,
        };
        let state = State::of_weights(self.scenario, self.runtime, step, league)?;
        self.store
            .checkpoints
            .save_snapshot(&state, &self.runtime.registry)
    }

    /// Plays the evaluations and measures the exploitability, if their `every` makes them due.
    async fn evaluate(
        &mut self,
        step: u64,
        is_due: impl Fn(Option<u64>) -> bool,
    ) -> Result<Metrics> {
        let scenario = self.scenario;
        let mut metrics = Metrics::new();
        for (name, evaluation) in &scenario.evals {
            if !is_due(evaluation.every) {
                continue;
            }
            let assignment = RoleAssignment::new(scenario, &evaluation.scenario);
            let recorder = &mut self.logger.recorder;
            let log = |episode, trajectory: &Trajectory| {
                let turns =
                    turn_records(&evaluation.scenario, step, Some(name), episode, trajectory);
                Ok(turns.iter().try_for_each(|turn| recorder.log_turn(turn))?)
            };
            let estimates =
                eval::evaluate(self.runtime, assignment, name, step, self.observer, log).await?;
            for (metric, estimate) in &estimates {
                metrics.insert(format!("eval/{name}/{metric}"), estimate.mean);
            }
            self.logger.evaluation(step, name, estimates)?;
        }
        let every = scenario
            .game
            .as_ref()
            .and_then(|game| game.exploitability_every);
        if let Some(exact) = self.exploitability.as_mut().filter(|_| is_due(every)) {
            let rollout = self.trainer.rollout;
            let (value, _) = exact.latest(rollout, step).await?;
            metrics.insert("eval/exact/exploitability".to_owned(), value);
            if let Some(league) = &self.trainer.league {
                let standings = league.standings().await?;
                if let Some(value) = exact.mixture(rollout, &standings.populations, step).await? {
                    metrics.insert("eval/exact/mixture_exploitability".to_owned(), value);
                }
            }
        }
        Ok(metrics)
    }

    /// Keeps a copy of the whole state after `step`. That copy is what an interrupt or a failure saves,
    /// whatever the next step has changed by then.
    async fn commit(&mut self, step: u64) -> Result<()> {
        let league = self.trainer.league.as_ref();
        let standings = match league {
            Some(league) => Some(league.standings().await?.save()),
            None => None,
        };
        let mut state = State::of_weights(self.scenario, self.runtime, step, standings)?;
        state.under_way = self.trainer.under_way();
        state.optimizers = self.trainer.learners.optimizers().await?;
        state.record.training = Some(TrainingState {
            logs: self.logger.recorder.offsets(),
            phase: league.and_then(|league| league.phase.clone()),
            baselines: self.trainer.estimator.baselines.clone(),
            health: self.logger.health.clone(),
            rewards: self.logger.rewards.clone(),
            best: self.best,
        });
        self.store.commit(state);
        Ok(())
    }

    /// The reverse of [`Run::commit`]. All that the run wrote after the checkpoint is set aside.
    async fn restore(&mut self, checkpoint: &Checkpoint, training: TrainingState) -> Result<()> {
        let step = checkpoint.step();
        let mut latest = State::of_weights(self.scenario, self.runtime, step, None)?;
        latest
            .record
            .versions
            .clone_from(&checkpoint.record.versions);
        latest.pools = checkpoint.pools(self.scenario)?;
        self.store
            .checkpoints
            .restore_snapshots(step, self.scenario, &self.runtime.registry)?;
        self.restore_under_way(checkpoint)?;
        latest.install(self.runtime)?;
        self.trainer
            .learners
            .restore_optimizers(|policy| checkpoint.optimizer(policy))
            .await?;
        if let Some(league) = &mut self.trainer.league {
            // A fork that changes how the sides take turns has no phase yet.
            league.phase = training.phase.or(league.phase.take());
            league.require_small_table().await?;
        }
        self.trainer.estimator.baselines = training.baselines;
        self.best = training.best;
        self.logger.health = training.health;
        self.logger.rewards = training.rewards;
        self.store.set_aside(
            Some((step, training.logs)),
            &mut self.logger.recorder,
            self.observer,
        )?;
        self.commit(step).await
    }

    /// Starts the episodes that were under way again, each on the weights and the pools that it had.
    fn restore_under_way(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let under_way = checkpoint.under_way()?;
        if under_way.limits != self.trainer.under_way().limits {
            // They might be too stale, so the next steps start afresh.
            return Ok(());
        }
        self.trainer.learners.restore_replays(&under_way);
        let steps = checkpoint.step() + 1..=self.scenario.train.steps;
        for (step, started) in steps.zip(&under_way.rollouts) {
            let after_step = started.start.after_step;
            if self.store.committed_step() != Some(after_step) {
                let mut earlier = checkpoint.earlier(after_step, self.scenario)?;
                earlier.install(self.runtime)?;
                earlier.under_way = under_way.clone();
                self.store.commit(earlier);
            }
            self.trainer.play_again(step, started);
        }
        Ok(())
    }

    /// Ends training, however far it got. This writes a checkpoint of the last complete step, and
    /// returns that step.
    pub fn finish(&mut self) -> Result<Option<u64>> {
        self.trainer.prefetch.cancel();
        self.store.save(&mut self.logger.recorder)
    }

    pub async fn write_report(&self) -> Result<()> {
        let step = self.store.committed_step().unwrap_or(0);
        self.reporter
            .finish(self.trainer.league.as_ref(), step)
            .await
    }
}
