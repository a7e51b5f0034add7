//! The training loop.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use actix::{Actor, Addr, System};
use coevo_agents::{Learner, ask};
use coevo_games::{Address, Episode, Scenario, Training};
use coevo_reports::{Recorder, RunFolder, StepMetrics, write_report};

use crate::cast::{Cast, Played, Settlements};
use crate::checkpoint::Checkpoints;
use crate::evaluation::evaluate;
use crate::league::{Admit, GetStandings, LeagueActor, Match, Report, Schedule, Standings};
use crate::metrics::{self, Figures};
use crate::plan::TRAINING;
use crate::stage::Stage;
use crate::{Error, Event, Observer, Plan, Result, transcript};

pub(crate) const MODELS_FILE: &str = "inputs/models.json";

/// Trains, and leaves everything in a new run folder: `out`, or by default one under `runs/`.
pub fn run(plan: &Plan, out: Option<&Path>, observer: &Observer) -> Result<RunFolder> {
    let folder = create_folder(plan, out)?;
    observer(Event::Start { folder: &folder });
    let trained =
        System::new().block_on(async { Run::new(plan, &folder, observer)?.train().await });
    // A run that failed still has something to show.
    let reported = write_report(std::slice::from_ref(&folder), &folder.report_file());
    trained.and(reported.map_err(Error::from))?;
    Ok(folder)
}

/// The folder is made last, so that a model that cannot be had leaves nothing behind.
fn create_folder(plan: &Plan, out: Option<&Path>) -> Result<RunFolder> {
    let scenario = plan.scenario;
    let mut models = BTreeMap::new();
    for (name, (model, _)) in &plan.models {
        let provenance = model.provenance();
        models.insert(
            name,
            provenance.map_err(|e| Error::at(scenario, &["models", name, "source"], e))?,
        );
    }
    let folder = match out {
        Some(out) => RunFolder::create(out)?,
        None => RunFolder::create_numbered(Path::new("runs"), &scenario.name)?,
    };
    let resolved = scenario.resolved();
    for (name, bytes) in &resolved.inputs {
        folder.write(name, bytes)?;
    }
    let models =
        serde_json::to_vec_pretty(&models).map_err(|e| Error::write(MODELS_FILE.as_ref(), e))?;
    folder.write(MODELS_FILE, &models)?;
    folder.write("scenario.toml", resolved.toml.as_bytes())?;
    Ok(folder)
}

struct Run<'s> {
    scenario: &'s Scenario,
    stage: Stage,
    cast: Cast<'s>,
    league: Option<Addr<LeagueActor>>,
    learners: Vec<Learner>,
    checkpoints: Checkpoints<'s>,
    recorder: Recorder,
    observer: &'s Observer,
}

impl<'s> Run<'s> {
    fn new(plan: &Plan<'s>, folder: &RunFolder, observer: &'s Observer) -> Result<Self> {
        let scenario = plan.scenario;
        let stage = Stage::new(plan)?;
        let league = scenario.league.as_ref().map(|league| LeagueActor {
            seed: scenario.seed,
            opponents: league.opponents,
            range: league.range,
            standings: Standings::default(),
        });
        let trained = scenario
            .policies
            .iter()
            .filter(|(_, p)| !matches!(p.train, Training::Frozen));
        Ok(Self {
            scenario,
            cast: Cast::new(scenario, &stage),
            stage,
            league: league.map(Actor::start),
            learners: trained
                .map(|(name, policy)| Learner::new(name, policy.lr))
                .collect(),
            checkpoints: Checkpoints::new(folder, scenario),
            recorder: folder.recorder()?,
            observer,
        })
    }

    async fn train(mut self) -> Result<()> {
        for step in 0..=self.scenario.train.steps {
            let mut values = match step {
                0 => Figures::new(),
                _ => self.step(step).await?,
            };
            self.save(step).await?;
            values.extend(self.evaluate(step).await?);
            if !values.is_empty() {
                let metrics = StepMetrics { step, values };
                self.recorder.step(&metrics)?;
                (self.observer)(Event::Step { metrics: &metrics });
            }
        }
        Ok(())
    }

    /// One step: schedule, play, assign credit, update, publish, record.
    async fn step(&mut self, step: u64) -> Result<Figures> {
        let start = Instant::now();
        let episodes = self.schedule(step).await?;
        let played = self.cast.play(&self.stage, episodes).await?;
        let sampled = start.elapsed();

        let advantages = self.cast.advantages(&played);
        let mut settlements = self.cast.settle(&played, &advantages).await?;
        let norms = self.update(step, &mut settlements).await?;
        let updated = start.elapsed();

        if let Some(league) = &self.league {
            let result = |played: &Played| played.against.zip(played.outcome.payoff);
            ask(league, Report(played.iter().filter_map(result).collect())).await?;
        }
        if step.is_multiple_of(self.scenario.log.every) {
            transcript::record(
                &mut self.recorder,
                self.scenario,
                step,
                &played,
                &advantages,
                &settlements,
            )?;
        }
        let mut figures = metrics::of_step(&self.cast, &played, &settlements);
        figures.extend(norms);
        for (name, time) in [
            ("step", updated),
            ("sample", sampled),
            ("update", updated - sampled),
        ] {
            figures.insert(format!("{name}_seconds"), time.as_secs_f64());
        }
        Ok(figures)
    }

    /// The step's episodes, each with the snapshot it is played against, if any.
    async fn schedule(&self, step: u64) -> Result<Vec<(Episode<'s>, Option<Match>)>> {
        let scenario = self.scenario;
        let count = scenario.train.tasks_per_step as u64;
        let tasks = (0..count).map(|episode| scenario.task(TRAINING, (step - 1) * count + episode));
        let tasks = tasks.collect::<std::result::Result<Vec<_>, _>>()?;
        let matches = match self.league.as_ref().zip(scenario.league.as_ref()) {
            Some((actor, league)) => {
                let contested = |task| {
                    !league
                        .sides
                        .iter()
                        .any(|side| scenario.rules_out(task, step, &side.roles))
                };
                ask(
                    actor,
                    Schedule {
                        step,
                        contested: tasks.iter().map(contested).collect(),
                    },
                )
                .await?
            }
            None => vec![None; tasks.len()],
        };
        let episodes = (0..)
            .zip(tasks)
            .zip(matches)
            .map(|((episode, task), against)| {
                let address = Address {
                    seed: scenario.seed,
                    purpose: TRAINING,
                    step,
                    episode,
                };
                Ok((Episode::new(scenario, task, step, address)?, against))
            });
        episodes.collect()
    }

    /// Steps each policy on its roles' batches and publishes it. Returns the gradient norms.
    async fn update(&mut self, step: u64, settlements: &mut Settlements<'s>) -> Result<Figures> {
        let registry = &self.stage.registry;
        let mut norms = Figures::new();
        for learner in &mut self.learners {
            let policy = learner.policy().to_owned();
            let batches = (settlements.iter_mut())
                .filter(|(role, _)| self.scenario.roles[**role].policy.as_ref() == Some(&policy))
                .filter_map(|(_, settlement)| settlement.batch.take());
            if let Some(update) = learner.update(registry, batches.collect()).await? {
                registry.publish(&policy, step, update.weights)?;
                norms.insert(format!("{policy}/grad_norm"), update.grad_norm);
            }
        }
        Ok(norms)
    }

    /// Takes the snapshot and the checkpoint that are due after `step`.
    async fn save(&self, step: u64) -> Result<()> {
        let Scenario { league, train, .. } = self.scenario;
        let registry = &self.stage.registry;
        if step == 0
            || league
                .as_ref()
                .is_some_and(|league| step.is_multiple_of(league.snapshot_every))
        {
            self.checkpoints.snapshot(step, registry)?;
            if let Some(league) = &self.league {
                ask(league, Admit(step)).await?;
            }
        }
        if step == train.steps || (step > 0 && step.is_multiple_of(train.checkpoint_every)) {
            let standings = match &self.league {
                Some(league) => Some(ask(league, GetStandings).await?),
                None => None,
            };
            self.checkpoints
                .checkpoint(step, registry, &self.learners, standings.as_ref())?;
        }
        Ok(())
    }

    /// Plays the evaluations that are due after `step`.
    async fn evaluate(&self, step: u64) -> Result<Figures> {
        let start = Instant::now();
        let mut figures = Figures::new();
        let always = step == 0 || step == self.scenario.train.steps;
        for (name, evaluation) in &self.scenario.evals {
            if always
                || evaluation
                    .every
                    .is_some_and(|every| step.is_multiple_of(every))
            {
                (self.observer)(Event::Evaluation { name, step });
                figures.extend(evaluate(&self.stage, name, evaluation, step).await?);
            }
        }
        if !figures.is_empty() {
            figures.insert("eval_seconds".to_owned(), start.elapsed().as_secs_f64());
        }
        Ok(figures)
    }
}
