//! The training loop.

use std::path::Path;
use std::time::Instant;

use actix::System;
use coevo_agents::ADAPTER_FILES;
use coevo_games::Scenario;
use coevo_reports::{Recorder, RunFolder, StepMetrics, write_report};
use serde_json::json;

use crate::cast::{Cast, Fixtures};
use crate::checkpoint::{Checkpoints, require_free};
use crate::evaluation::{self, evaluate};
use crate::exploitability::Examiner;
use crate::league::{LeagueHandle, Spell, cross_play, first_sides_result};
use crate::lineup::{Lineup, Match, Member};
use crate::metrics::{self, Figures};
use crate::plan::TRAINING;
use crate::stage::Stage;
use crate::trainer::Trainer;
use crate::{Error, Event, Observer, Plan, Result, provenance, transcript};

/// Trains, and leaves everything in a new run folder: `out`, or by default one under `runs/`.
pub fn run(plan: &Plan, out: Option<&Path>, observer: &Observer) -> Result<RunFolder> {
    let folder = create_folder(plan, out)?;
    observer(Event::Start {
        folder: &folder,
        devices: &plan.devices(),
    });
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
    out.map(require_free).transpose()?;
    let mut used = provenance::Used::new();
    for (name, (model, _)) in &plan.models {
        let at = |error| Error::at(scenario, &["models", name, "source"], error);
        used.insert(name.clone(), model.provenance().map_err(at)?);
    }
    let folder = match out {
        Some(out) => RunFolder::create(out)?,
        None => RunFolder::create_numbered(Path::new("runs"), &scenario.name)?,
    };
    let resolved = scenario.resolved();
    for (name, bytes) in &resolved.inputs {
        folder.write(name, bytes)?;
    }
    for (copy, original) in &resolved.adapters {
        for file in ADAPTER_FILES {
            let bytes = std::fs::read(original.join(file))
                .map_err(|e| Error::read(&original.join(file), e))?;
            folder.write(&format!("{copy}/{file}"), &bytes)?;
        }
    }
    provenance::write(&folder, &used)?;
    folder.write("scenario.toml", resolved.toml.as_bytes())?;
    Ok(folder)
}

struct Run<'s> {
    scenario: &'s Scenario,
    stage: Stage,
    trainer: Trainer<'s>,
    league: Option<LeagueHandle<'s>>,
    /// `None` unless the sides take turns to learn.
    spell: Option<Spell>,
    examiner: Option<Examiner>,
    checkpoints: Checkpoints<'s>,
    recorder: Recorder,
    observer: &'s Observer,
}

impl<'s> Run<'s> {
    fn new(plan: &Plan<'s>, folder: &RunFolder, observer: &'s Observer) -> Result<Self> {
        let scenario = plan.scenario;
        let stage = Stage::new(plan, |policy| plan.first_weights(policy))?;
        let cast = Cast::new(Lineup::new(scenario, scenario), &stage)?;
        let policies = scenario.policies.iter();
        let trained = policies.filter_map(|(name, policy)| {
            Some((name.as_str(), name.as_str(), policy.tuning.as_ref()?))
        });
        let alternation = scenario
            .league
            .as_ref()
            .and_then(|league| league.alternate.as_ref());
        Ok(Self {
            scenario,
            stage,
            trainer: Trainer::new(cast, trained, scenario.train.steps),
            league: LeagueHandle::start(scenario),
            spell: alternation.map(|rule| Spell::of(rule.first)),
            examiner: Examiner::new(scenario)?,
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
            self.snapshot(step).await?;
            self.checkpoint(step).await?;
            values.extend(self.evaluate(step).await?);
            if !values.is_empty() {
                let metrics = StepMetrics { step, values };
                self.recorder.step(&metrics)?;
                (self.observer)(Event::Step { metrics: &metrics });
            }
        }
        Ok(())
    }

    /// The league schedules, the trainer plays and updates, and the league records.
    async fn step(&mut self, step: u64) -> Result<Figures> {
        let fixtures = self.schedule(step).await?;
        let stepped = self.trainer.step(&self.stage, fixtures).await?;
        if step.is_multiple_of(self.scenario.log.every) {
            transcript::record(&mut self.recorder, self.scenario, step, &stepped)?;
        }
        let mut figures = metrics::of_step(self.scenario, &stepped);
        if let Some(league) = &self.league {
            let results = stepped.played.iter().filter_map(|played| {
                Some((
                    played.matched.members.clone(),
                    first_sides_result(league.settings, &played.outcome)?,
                ))
            });
            let results: Vec<_> = results.collect();
            league
                .visit(|standings| {
                    results
                        .into_iter()
                        .for_each(|(members, result)| standings.record(members, result))
                })
                .await?;
            if let Some((spell, rule)) = self.spell.as_mut().zip(league.settings.alternate.as_ref())
            {
                figures.insert("league/learning_side".to_owned(), spell.side as f64);
                spell.advance(rule, &figures)?;
            }
        }
        Ok(figures)
    }

    async fn schedule(&self, step: u64) -> Result<Fixtures<'static>> {
        let scenario = self.scenario;
        let count = scenario.train.tasks_per_step as u64;
        let tasks =
            (0..count).map(|episode| Ok(scenario.task(TRAINING, (step - 1) * count + episode)?));
        let tasks = tasks.collect::<Result<Vec<_>>>()?;
        let matches = match &self.league {
            Some(league) => {
                let contested = tasks
                    .iter()
                    .map(|task| cross_play::contested(scenario, league.settings, task, step));
                let (contested, learner) = (
                    contested.collect::<Vec<_>>(),
                    self.spell.as_ref().map(|spell| spell.side),
                );
                league
                    .visit(move |standings| standings.schedule(step, learner, &contested))
                    .await?
            }
            None => vec![Match::latest(); tasks.len()],
        };
        let episodes = tasks.into_iter().zip(matches).collect();
        Ok(Fixtures {
            purpose: TRAINING,
            stream: step,
            step,
            first: 0,
            episodes,
        })
    }

    /// Saves step 0, and whoever joins a pool after `step`; then brings the payoff table up to date.
    async fn snapshot(&mut self, step: u64) -> Result<()> {
        let registry = &self.stage.registry;
        let Some(league) = &self.league else {
            return if step == 0 {
                self.checkpoints.snapshot(0, registry)
            } else {
                Ok(())
            };
        };
        let due = step.is_multiple_of(league.settings.snapshot_every);
        let exploiters = league.visit(move |standings| {
            (0..2)
                .filter(|_| due)
                .for_each(|side| standings.admit(side, &Member::default(), step));
            standings.review(step)
        });
        let exploiters = exploiters.await?;
        if !due && exploiters.is_empty() {
            return Ok(());
        }
        self.checkpoints.snapshot(step, registry)?;
        for (learner, _) in &mut self.trainer.learners {
            if exploiters
                .iter()
                .any(|(policy, resets)| *resets && policy == learner.policy())
            {
                learner.reset(registry, step)?;
            }
        }
        if league.solves {
            for (members, lacking) in league.visit(|standings| standings.missing()).await? {
                let cast = &mut self.trainer.cast;
                let tally = cross_play::meet(
                    &self.stage,
                    cast,
                    league.settings,
                    members.clone(),
                    lacking,
                    step,
                )
                .await?;
                league
                    .visit(move |standings| standings.add(members, tally))
                    .await?;
            }
            league.visit(|standings| standings.solve()).await??;
        }
        Ok(())
    }

    async fn checkpoint(&self, step: u64) -> Result<()> {
        let train = &self.scenario.train;
        if step != train.steps && !(step > 0 && step.is_multiple_of(train.checkpoint_every)) {
            return Ok(());
        }
        let league = match &self.league {
            Some(league) => Some(league.visit(|standings| standings.to_json()).await?),
            None => None,
        };
        let state =
            json!({"league": league, "spell": self.spell, "baselines": self.trainer.baselines});
        let learners = self.trainer.learners.iter().map(|(learner, _)| learner);
        self.checkpoints
            .checkpoint(step, &self.stage.registry, learners, state)
    }

    /// Plays the evaluations, and measures the exploitability, if they are due after `step`.
    async fn evaluate(&mut self, step: u64) -> Result<Figures> {
        let (start, scenario) = (Instant::now(), self.scenario);
        let due = |every: Option<u64>| {
            step == 0
                || step == scenario.train.steps
                || every.is_some_and(|every| step.is_multiple_of(every))
        };
        let mut figures = Figures::new();
        for (name, _) in scenario
            .evals
            .iter()
            .filter(|(_, evaluation)| due(evaluation.every))
        {
            (self.observer)(Event::Working {
                what: &format!("evaluating {name}"),
            });
            for (metric, estimate) in evaluate(&self.stage, scenario, name, step).await? {
                figures.insert(
                    format!("{}/{metric}", evaluation::purpose(name)),
                    estimate.mean,
                );
            }
        }
        let every = scenario
            .game
            .as_ref()
            .and_then(|game| game.exploitability_every);
        if let Some(examiner) = self.examiner.as_mut().filter(|_| due(every)) {
            let cast = &self.trainer.cast;
            figures.insert(
                "eval/exact/exploitability".to_owned(),
                examiner.latest(cast, step).await?.0,
            );
            if let Some(league) = &self.league {
                let mixtures = league.visit(|standings| standings.mixtures()).await?;
                let mixture = examiner.mixture(cast, &mixtures, step).await?;
                figures.extend(
                    mixture.map(|value| ("eval/exact/mixture_exploitability".to_owned(), value)),
                );
            }
        }
        if !figures.is_empty() {
            figures.insert("eval_seconds".to_owned(), start.elapsed().as_secs_f64());
        }
        Ok(figures)
    }
}
