//! `coevo play`: a person plays a role, or watches, and sees how each episode is scored.

use actix::System;
use coevo_language::Scenario;
use coevo_reports::RunFolder;

use crate::error::list;
use crate::players::RoleAssignment;
use crate::rollout::{EpisodeBatch, EpisodeSpec, Person, RolloutRunner};
use crate::runtime::Runtime;
use crate::setup::memory;
use crate::store::{Checkpoints, check_programs};
use crate::{Error, Observer, Plan, Result};

const PURPOSE: &str = "play";
/// Play gives up after this many tasks in a row that have no turn for the person.
const MAX_TASKS_WITHOUT_A_TURN: u64 = 200;

pub struct PlayOptions<'a> {
    /// The run whose weights play; without one, the scenario's first weights do.
    pub run: Option<&'a RunFolder>,
    /// A saved step of it; by default the last.
    pub step: Option<u64>,
    /// The role that the person takes.
    pub role: Option<&'a str>,
    pub device: &'a str,
    /// Whether programs may play whose code has changed since the run.
    pub allow_changed_code: bool,
}

/// Plays episodes until the person stops. It writes nothing.
pub fn play(
    scenario: &Scenario,
    options: &PlayOptions,
    person: &dyn Person,
    observer: &Observer,
) -> Result<()> {
    let roles: indexmap::IndexSet<_> = scenario
        .turns()
        .into_iter()
        .filter_map(|turn| turn.role)
        .collect();
    if let Some(role) = options.role.filter(|role| !roles.contains(*role)) {
        return Err(Error::Input(format!(
            "--as {role}: the roles that have a turn are: {}",
            list(roles.iter())
        )));
    }
    let (plan, saved) = match (options.run, options.step) {
        (Some(run), step) => {
            let saved = Checkpoints::new(run).find(step, observer)?;
            check_programs(run, scenario, options.allow_changed_code)?;
            (
                Plan::for_saved_run(run, scenario, options.device, observer)?,
                Some(saved),
            )
        }
        (None, None) => (Plan::new(scenario, options.device, observer)?, None),
        (None, Some(_)) => return Err(Error::Input("--step needs a run folder".to_owned())),
    };
    memory::require_fit(&plan, memory::Workload::Play)?;
    let step = saved.as_ref().map_or(1, |saved| saved.step().max(1));
    System::new().block_on(async {
        let runtime = match &saved {
            Some(saved) => saved.start_runtime(&plan, observer).await?,
            None => Runtime::start(&plan, |policy| plan.first_weights(policy), observer).await?,
        };
        let mut assignment = RoleAssignment::new(scenario, scenario);
        match options.run {
            Some(run) if scenario.has_frozen_roles() => {
                Checkpoints::new(run).restore_snapshots(0, scenario, &runtime.registry)?;
            }
            Some(_) => {}
            None => assignment = assignment.without_snapshots(),
        }
        let rollout = RolloutRunner::new(assignment, &runtime)?;
        let rollout = rollout.with_person(person, options.role);
        play_episodes(&rollout, options.role, step, person).await
    })
}

async fn play_episodes(
    rollout: &RolloutRunner<'_>,
    role: Option<&str>,
    step: u64,
    person: &dyn Person,
) -> Result<()> {
    let scenario = rollout.assignment().scenario;
    let mut last_turn = 0;
    for index in 0.. {
        if index == last_turn + MAX_TASKS_WITHOUT_A_TURN {
            break;
        }
        let task = scenario.task(PURPOSE, index)?;
        if role.is_some_and(|role| scenario.rules_out(&task, step, &[role.to_owned()])) {
            continue;
        }
        let batch = EpisodeBatch {
            purpose: PURPOSE,
            stream: 0,
            step,
            first: index,
            episodes: vec![EpisodeSpec::self_play(task)],
        };
        let trajectories = match rollout.play(batch).await {
            Err(Error::Interrupted(_)) => return Ok(()),
            trajectories => trajectories?,
        };
        let outcome = &trajectories[0].outcome;
        if role.is_none_or(|role| outcome.turns.iter().any(|turn| turn.role == role)) {
            // What a program prints comes through another pipe than its answer, and may lag behind.
            actix::clock::sleep(std::time::Duration::from_millis(10)).await;
            if !person.ended(outcome, scenario) {
                return Ok(());
            }
            last_turn = index + 1;
        }
    }
    let role = role.unwrap_or_default();
    Err(Error::Input(format!(
        "--as {role}: it had no turn in {MAX_TASKS_WITHOUT_A_TURN} episodes at step {step}"
    )))
}
