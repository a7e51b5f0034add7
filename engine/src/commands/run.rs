//! `coevo run`: a run from its checks to its report, however it ends.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::System;
use coevo_language::Scenario;
use coevo_reports::{Audit, RunFolder};
use futures_util::future::{Either, select};

use crate::audit::AuditPlan;
use crate::players::RoleAssignment;
use crate::rollout::RolloutRunner;
use crate::runtime::Runtime;
use crate::setup::{WorkerLayout, memory};
use crate::store::{Checkpoint, RunSetup};
use crate::train::Run;
use crate::{Error, Event, Observer, Options, Plan, Result};

/// Trains, and leaves everything in a run folder.
pub fn run(plan: &Plan, options: &Options, observer: &Observer) -> Result<RunFolder> {
    memory::require_fit(plan, memory::Workload::Train)?;
    let setup = RunSetup::new(plan, options, observer)?;
    if options.ray.is_some() != matches!(plan.layout, WorkerLayout::Ray { .. }) {
        let cause = "the plan was not made for these options: use `Plan::for_run`";
        return Err(Error::Input(cause.to_owned()));
    }
    if options.ray.is_some() {
        let what = "starting Ray's workers";
        observer(Event::Working { what });
    }
    System::new().block_on(async {
        let weights = |policy: &str| match &setup.checkpoint {
            Some(checkpoint) => checkpoint.weights(policy),
            None => plan.first_weights(policy),
        };
        let mut runtime = Runtime::start(plan, weights, observer).await?;
        runtime.stop = options.stop.clone();
        let result = run_on(&runtime, plan, setup, observer).await;
        if let Some(cluster) = &runtime.cluster {
            cluster.close().await;
        }
        result
    })
}

async fn run_on(
    runtime: &Runtime,
    plan: &Plan<'_>,
    setup: RunSetup,
    observer: &Observer,
) -> Result<RunFolder> {
    // The folder is created last, so that a model or a tool that fails to start leaves nothing behind.
    let changed_code = setup.changed_code.clone();
    let (folder, recorder, checkpoint) = setup.commit(plan.scenario)?;
    runtime.logs.write_to(&folder);
    observer(Event::Start {
        folder: &folder,
        devices: &plan.devices(runtime.cluster.as_deref()),
        resumed: checkpoint.as_ref().map(Checkpoint::step),
    });
    for text in plan
        .warnings()
        .iter()
        .chain(&coevo_reports::corruption_warnings(&folder))
    {
        observer(Event::Warning { text });
    }
    if let Some(cluster) = &runtime.cluster {
        let observer = observer.clone();
        cluster.on_warning(move |text| observer(Event::Warning { text }));
    }

    let rollout = RolloutRunner::new(RoleAssignment::new(plan.scenario, plan.scenario), runtime)?;
    let mut run = Run::start(&rollout, &folder, recorder, checkpoint.as_ref(), observer).await?;
    run.logger.pending_warnings = changed_code;
    let mut trained = until_stopped(&runtime.stop, run.train()).await;
    // A run that failed or was stopped is saved and reported too.
    let saved = run.finish();
    if let (Some(Ok(())), Ok(Some(step))) = (&trained, &saved) {
        let audit = final_audit(plan.scenario, runtime, &folder, *step, observer);
        trained = until_stopped(&runtime.stop, audit).await;
    }
    let reported = run.write_report().await;
    let Some(trained) = trained else {
        let saved = match saved? {
            Some(step) => format!("and step {step} is saved"),
            None => "before its first step".to_owned(),
        };
        return Err(Error::Interrupted(format!(
            "the run was stopped {saved}; add --resume to go on"
        )));
    };
    trained.and(saved).and(reported).map(|()| folder)
}

/// The audit that `[audit]` asks for, unless a resumed run has had it already.
async fn final_audit(
    scenario: &Scenario,
    runtime: &Runtime,
    folder: &RunFolder,
    step: u64,
    observer: &Observer,
) -> Result<()> {
    let budget = scenario.audit.budget;
    let is_done =
        |audit: &Audit| audit.step == step && audit.budget >= budget && audit.set.is_empty();
    if budget > 0 && !folder.audits().iter().any(is_done) {
        AuditPlan::new(scenario, step, budget)?
            .run(runtime, folder, observer)
            .await?;
    }
    Ok(())
}

/// The result of `work`, or `None` if it was stopped.
async fn until_stopped(
    stop: &AtomicBool,
    work: impl Future<Output = Result<()>>,
) -> Option<Result<()>> {
    let stopped = async {
        while !stop.load(Ordering::Relaxed) {
            actix::clock::sleep(Duration::from_millis(100)).await;
        }
    };
    match select(pin!(stopped), pin!(work)).await {
        Either::Left(_) | Either::Right((Err(Error::Interrupted(_)), _)) => None,
        // An expression that is being evaluated fails as soon as the run is stopped.
        Either::Right((Err(_), _)) if stop.load(Ordering::Relaxed) => None,
        Either::Right((result, _)) => Some(result),
    }
}
