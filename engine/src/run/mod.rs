//! A run from its start to its end. `steps.rs` has the loop.

mod between;
mod state;
mod steps;

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::System;
use coevo_language::Scenario;
use coevo_reports::{Recorder, RunFolder};
use futures_util::future::{Either, select};

use crate::cast::Cast;
use crate::checkpoint::{Checkpoints, Saved, State};
use crate::exploitability::Examiner;
use crate::health::Health;
use crate::league::{LeagueHandle, Spell};
use crate::lineup::Lineup;
use crate::opening::Opening;
use crate::placement::Layout;
use crate::reporter::Reporter;
use crate::rewards::Rewards;
use crate::stage::Stage;
use crate::trainer::Trainer;
use crate::{Error, Event, Observer, Plan, Ray, Result};

/// Where a run goes, and how it starts and stops.
#[derive(Default)]
#[non_exhaustive]
pub struct Options {
    /// The run folder; by default a new one under `runs/`, or with `resume` the newest there.
    pub out: Option<PathBuf>,
    /// Whether to continue the run in that folder, if there is one.
    pub resume: bool,
    /// Whether it may go on with programs whose code has changed. The folder then keeps both versions.
    pub allow_changed_code: bool,
    /// A cluster whose workers take the place of this machine's devices. The plan must be from
    /// [`Plan::for_run`].
    pub ray: Option<Ray>,
    /// Setting this saves the last complete step, and ends the run with [`Error::Interrupted`].
    pub stop: Arc<AtomicBool>,
}

/// Trains, and leaves everything in a run folder.
pub fn run(plan: &Plan, options: &Options, observer: &Observer) -> Result<RunFolder> {
    crate::memory::require_fit(plan)?;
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
        let stage = Stage::new(
            plan,
            |policy| match &opening.saved {
                Some(saved) => saved.weights(policy),
                None => plan.first_weights(policy),
            },
            observer,
        );
        let stage = Stage {
            stop: options.stop.clone(),
            ..stage.await?
        };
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
    let changed_code = opening.changed_code.clone();
    let (folder, recorder, saved) = opening.commit(plan)?;
    stage.logs.keep_in(&folder);
    observer(Event::Start {
        folder: &folder,
        devices: &plan.devices(stage.cluster.as_deref()),
        resumed: saved.as_ref().map(Saved::step),
    });
    plan.warnings()
        .iter()
        .chain(&coevo_reports::damage(&folder))
        .for_each(|text| observer(Event::Warning { text }));
    if let Some(cluster) = &stage.cluster {
        let observer = observer.clone();
        cluster.watch(move |text| observer(Event::Warning { text }));
    }
    let cast = Cast::new(Lineup::new(plan.scenario, plan.scenario), stage)?;
    let mut run = Run::new(&cast, &folder, recorder, observer)?;
    run.restore(saved).await?;
    run.warnings = changed_code;
    let stopped = async {
        while !stop.load(Ordering::Relaxed) {
            actix::clock::sleep(Duration::from_millis(20)).await;
        }
    };
    let trained = match select(pin!(stopped), pin!(run.train(stop))).await {
        Either::Left(_) | Either::Right((Err(Error::Interrupted(_)), _)) => None,
        // An expression that is under way fails once the run is stopped.
        Either::Right((Err(_), _)) if stop.load(Ordering::Relaxed) => None,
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

struct Run<'s> {
    scenario: &'s Scenario,
    stage: &'s Stage,
    trainer: Trainer<'s>,
    league: Option<LeagueHandle<'s>>,
    /// `None` unless the sides take turns to learn.
    spell: Option<Spell>,
    examiner: Option<Examiner>,
    health: Health,
    rewards: Rewards,
    /// To be given and noted with the next step.
    warnings: Vec<String>,
    folder: RunFolder,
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
            rewards: Rewards::default(),
            warnings: Vec::new(),
            folder: folder.clone(),
            checkpoints: Checkpoints::new(folder),
            recorder,
            reporter: Reporter::new(folder.clone()),
            committed: None,
            observer,
        })
    }
}
