//! The training loop.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use actix::System;
use coevo_games::Scenario;
use coevo_reports::{About, Note, Recorder, RunFolder, StepMetrics};
use futures_util::future::{Either, LocalBoxFuture, select};

use crate::ahead::Ahead;
use crate::cast::{Cast, Fixtures, Round};
use crate::checkpoint::{Checkpoints, FORMAT, Record, Saved, State, Training};
use crate::evaluation::{self, evaluate};
use crate::exploitability::Examiner;
use crate::health::Health;
use crate::league::{LeagueHandle, Spell, cross_play, first_sides_result};
use crate::lineup::{Lineup, Match, Member};
use crate::metrics::{self, Figures};
use crate::opening::Opening;
use crate::placement::Layout;
use crate::plan::TRAINING;
use crate::reporter::Reporter;
use crate::stage::Stage;
use crate::trainer::{Launch, Trainer};
use crate::{Error, Event, Observer, Plan, Ray, Result, transcript};

/// Where a run goes, and how it starts and stops.
#[derive(Default)]
#[non_exhaustive]
pub struct Options {
    /// The run folder; by default a new one under `runs/`, or with `resume` the newest there.
    pub out: Option<PathBuf>,
    /// Whether to continue the run in that folder, if there is one.
    pub resume: bool,
    /// A cluster whose workers take the place of this machine's devices. The plan must be from
    /// [`Plan::for_run`].
    pub ray: Option<Ray>,
    /// Setting this saves the last complete step, and ends the run with [`Error::Interrupted`].
    pub stop: Arc<AtomicBool>,
}

/// Trains, and leaves everything in a run folder.
pub fn run(plan: &Plan, options: &Options, observer: &Observer) -> Result<RunFolder> {
    let opening = Opening::new(plan, options, observer)?;
    System::new().block_on(async {
        if options.ray.is_some() != matches!(plan.layout, Layout::Ray { .. }) {
            return Err(Error::Input(
                "the plan was not made for these options: use `Plan::for_run`".to_owned(),
            ));
        }
        if options.ray.is_some() {
            observer(Event::Working {
                what: "starting Ray's workers",
            });
        }
        let stage = Stage::new(plan, |policy| match &opening.saved {
            Some(saved) => saved.weights(policy),
            None => plan.first_weights(policy),
        });
        let stage = stage.await?;
        let result = run_on(&stage, plan, opening, &options.stop, observer).await;
        if let Some(cluster) = &stage.cluster {
            cluster.close().await;
        }
        result
    })
}

async fn run_on(
    stage: &Stage,
    plan: &Plan<'_>,
    opening: Opening,
    stop: &AtomicBool,
    observer: &Observer,
) -> Result<RunFolder> {
    // The folder is made last, so that a model or a tool that cannot be had leaves nothing behind.
    let (folder, recorder, saved) = opening.commit(plan)?;
    observer(Event::Start {
        folder: &folder,
        devices: &plan.devices(stage.cluster.as_deref()),
        resumed: saved.as_ref().map(Saved::step),
    });
    plan.warnings()
        .iter()
        .for_each(|text| observer(Event::Warning { text }));
    if let Some(cluster) = &stage.cluster {
        let observer = observer.clone();
        cluster.watch(move |text| observer(Event::Warning { text }));
    }
    let cast = Cast::new(Lineup::new(plan.scenario, plan.scenario), stage)?;
    let mut run = Run::new(&cast, &folder, recorder, observer)?;
    run.restore(saved).await?;
    let stopped = async {
        while !stop.load(Ordering::Relaxed) {
            actix::clock::sleep(Duration::from_millis(20)).await;
        }
    };
    let trained = match select(pin!(stopped), pin!(run.train(stop))).await {
        Either::Left(_) | Either::Right((Err(Error::Interrupted(_)), _)) => None,
        Either::Right((trained, _)) => Some(trained),
    };
    let saved = run.save();
    // A run that failed still has something to show.
    let last = run.committed.as_ref().map_or(0, |state| state.record.step);
    let reported = run.reporter.finish(run.league.as_ref(), last).await;
    let Some(trained) = trained else {
        let saved = saved?.map_or("before its first step".to_owned(), |step| {
            format!("and step {step} is saved")
        });
        return Err(Error::Interrupted(format!(
            "the run was stopped {saved}; add --resume to go on"
        )));
    };
    trained.and(saved).and(reported).map(|()| folder)
}

type Playing<'s> = (Launch, LocalBoxFuture<'s, Result<Round<'s>>>);

struct Run<'s> {
    scenario: &'s Scenario,
    stage: &'s Stage,
    trainer: Trainer<'s>,
    league: Option<LeagueHandle<'s>>,
    /// `None` unless the sides take turns to learn.
    spell: Option<Spell>,
    examiner: Option<Examiner>,
    health: Health,
    checkpoints: Checkpoints,
    recorder: Recorder,
    reporter: Reporter,
    /// After the last complete step. All else may be halfway through the next.
    committed: Option<State>,
    observer: &'s Observer,
}

impl<'s> Run<'s> {
    fn new(
        cast: &'s Cast<'s>,
        folder: &RunFolder,
        recorder: Recorder,
        observer: &'s Observer,
    ) -> Result<Self> {
        let (scenario, stage) = (cast.lineup.training, cast.stage);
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
            health: Health::default(),
            checkpoints: Checkpoints::new(folder),
            recorder,
            reporter: Reporter::new(folder.clone()),
            committed: None,
            observer,
        })
    }

    async fn train(&mut self, stop: &AtomicBool) -> Result<()> {
        let (train, cast, mut ahead) = (&self.scenario.train, self.trainer.cast, Ahead::new());
        // A replayed turn grows staler by a step each time, which leaves less for running ahead.
        let lead = train.max_staleness - train.replay;
        for step in self
            .committed
            .as_ref()
            .map_or(0, |state| state.record.step + 1)..=train.steps
        {
            // A step in which nobody plays never waits, and so cannot be cancelled.
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted(String::new()));
            }
            // Episodes begin only here, between two steps, so what they meet does not depend on timing.
            for next in (step + ahead.len()..=train.steps.min(step + lead)).filter(|_| step > 0) {
                let launch = Launch {
                    begun: step - 1,
                    side: self.spell.as_ref().map(|spell| spell.side),
                };
                let playing = self
                    .schedule(next, launch.side)
                    .await
                    .map(|fixtures| cast.play(fixtures));
                ahead.push(launch, async { playing?.await });
            }
            let playing = ahead.pop();
            ahead.beside(self.complete(step, playing)).await?;
        }
        Ok(())
    }

    /// Trains, evaluates, records and commits a step. Step 0 has no episodes, and warms up.
    async fn complete(&mut self, step: u64, playing: Option<Playing<'s>>) -> Result<()> {
        let mut values = match playing {
            None => self.trainer.warm_up(self.observer).await?,
            Some(playing) => self.step(step, playing).await?,
        };
        self.snapshot(step).await?;
        values.extend(self.evaluate(step).await?);
        let (warnings, mut losses) = (self.health.check(self.scenario, step, &values), Vec::new());
        if let Some(traffic) = self.stage.cluster.as_ref().map(|cluster| cluster.traffic()) {
            values.extend(metrics::of_traffic(&traffic));
            losses = traffic.losses;
        }
        for text in warnings.iter().chain(&losses) {
            self.recorder.note(&Note {
                step,
                about: About::Warning(text.clone()),
            })?;
        }
        let metrics = StepMetrics { step, values };
        self.recorder.step(&metrics)?;
        self.committed = Some(self.state(step, true).await?);
        (self.observer)(Event::Step { metrics: &metrics });
        warnings
            .iter()
            .for_each(|text| (self.observer)(Event::Warning { text }));
        if step.is_multiple_of(self.scenario.train.checkpoint_every) {
            self.save()?;
        }
        self.reporter.refresh(self.league.as_ref(), step).await;
        Ok(())
    }

    /// The run as it stands; without `whole`, only what a snapshot holds.
    async fn state(&self, step: u64, whole: bool) -> Result<State> {
        let latest = self.scenario.local_policies().map(|policy| {
            let (version, weights) = self.stage.registry.latest(policy)?;
            Ok(((policy.to_owned(), version), (policy.to_owned(), weights)))
        });
        let (versions, weights) = latest.collect::<Result<_>>()?;
        let league = match &self.league {
            Some(league) => Some(
                league
                    .visit(move |standings| standings.saved(whole))
                    .await?,
            ),
            None => None,
        };
        let training = whole.then(|| Training {
            logs: self.recorder.extent(),
            spell: self.spell.clone(),
            baselines: self.trainer.baselines.clone(),
            health: self.health.clone(),
        });
        let learners = self.trainer.learners.iter().filter(|_| whole);
        Ok(State {
            record: Record {
                format: FORMAT,
                step,
                versions,
                league,
                training,
            },
            optimizers: learners
                .map(|(learner, _)| (learner.policy().to_owned(), learner.optimizer.clone()))
                .collect(),
            pools: self.stage.pools.borrow().clone(),
            weights,
        })
    }

    /// Takes up a checkpoint, whose weights the stage already has, and drops all that came after it.
    async fn restore(&mut self, saved: Option<Saved>) -> Result<()> {
        let Some((saved, training)) = saved
            .as_ref()
            .and_then(|saved| Some((saved, saved.record.training.clone()?)))
        else {
            self.checkpoints.rewind(None)?;
            return Ok(self.recorder.rewind(Default::default())?);
        };
        let registry = &self.stage.registry;
        self.checkpoints
            .lend(saved.step(), self.scenario, registry)?;
        for (policy, &version) in &saved.record.versions {
            registry.publish(policy, version, registry.latest(policy)?.1)?;
        }
        for (learner, _) in &mut self.trainer.learners {
            learner.optimizer = saved.optimizer(learner.policy())?;
        }
        if let Some((league, table)) = self.league.as_ref().zip(saved.record.league.clone()) {
            league.visit(|standings| standings.restore(table)).await?;
        }
        self.stage.pools.replace(saved.pools(self.scenario)?);
        (self.spell, self.trainer.baselines, self.health) =
            (training.spell, training.baselines, training.health);
        self.checkpoints.rewind(Some(saved.step()))?;
        self.recorder.rewind(training.logs)?;
        self.committed = Some(self.state(saved.step(), true).await?);
        Ok(())
    }

    /// Leaves the folder at the last complete step, with a checkpoint of it, and returns that step.
    fn save(&mut self) -> Result<Option<u64>> {
        let Some((state, training)) = self
            .committed
            .as_ref()
            .and_then(|state| Some((state, state.record.training.as_ref()?)))
        else {
            return Ok(None);
        };
        // The logs first: a checkpoint must never be on the disk without them.
        self.recorder.rewind(training.logs)?;
        self.checkpoints.rewind(Some(state.record.step))?;
        self.checkpoints
            .checkpoint(state, self.scenario.train.keep_checkpoints)?;
        Ok(Some(state.record.step))
    }

    /// The trainer waits for the episodes and updates, and the league records.
    async fn step(&mut self, step: u64, (launch, playing): Playing<'s>) -> Result<Figures> {
        let stepped = self.trainer.step(step, launch, playing).await?;
        if step.is_multiple_of(self.scenario.log.every) {
            transcript::record(&mut self.recorder, self.scenario, step, &stepped)?;
        }
        let mut figures = metrics::of_step(self.scenario, &stepped);
        let pools = self.stage.pools.borrow().grown(
            stepped
                .played
                .iter()
                .flat_map(|played| &played.outcome.additions),
        );
        figures.extend(
            pools
                .sizes()
                .map(|(name, size)| (format!("pools/{name}"), size as f64)),
        );
        self.stage.pools.replace(pools);
        if let Some(league) = &self.league {
            let current = |member: &Member| {
                let exploiter = member
                    .entrant
                    .as_deref()
                    .and_then(|name| league.settings.entrants[name].exploiter.as_ref());
                member.step.is_some()
                    || exploiter
                        .is_none_or(|exploiter| !self.trainer.was_reset(&exploiter.policy, launch))
            };
            let played = stepped
                .played
                .iter()
                .filter(|played| played.matched.members.iter().all(current));
            let results = played.filter_map(|played| {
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
                figures.insert(
                    "league/learning_side".to_owned(),
                    launch.side.unwrap_or(0) as f64,
                );
                spell.advance(
                    rule,
                    Some(&figures).filter(|_| launch.side == Some(spell.side)),
                )?;
            }
        }
        Ok(figures)
    }

    async fn schedule(&self, step: u64, learner: Option<usize>) -> Result<Fixtures<'static>> {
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
                let contested: Vec<_> = contested.collect();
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
                self.checkpoints
                    .snapshot(&self.state(0, false).await?, registry)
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
        self.checkpoints
            .snapshot(&self.state(step, false).await?, registry)?;
        for (policy, _) in exploiters.iter().filter(|(_, resets)| *resets) {
            self.trainer.reset(policy, step)?;
        }
        if league.solves {
            for (members, lacking) in league.visit(|standings| standings.missing()).await? {
                let tally = cross_play::meet(
                    self.trainer.cast,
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
            let estimates = evaluate(
                self.stage,
                Lineup::new(scenario, &scenario.evals[name].scenario),
                name,
                step,
            )
            .await?;
            figures.extend(estimates.iter().map(|(metric, estimate)| {
                (
                    format!("{}/{metric}", evaluation::purpose(name)),
                    estimate.mean,
                )
            }));
            let estimates = estimates
                .into_iter()
                .map(|(metric, estimate)| (metric, estimate.into()))
                .collect();
            self.recorder.note(&Note {
                step,
                about: About::Evaluation {
                    name: name.clone(),
                    estimates,
                },
            })?;
        }
        let every = scenario
            .game
            .as_ref()
            .and_then(|game| game.exploitability_every);
        if let Some(examiner) = self.examiner.as_mut().filter(|_| due(every)) {
            let cast = self.trainer.cast;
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
