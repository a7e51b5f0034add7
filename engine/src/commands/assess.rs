//! `coevo eval`: measuring a saved step, with confidence intervals.

use std::path::PathBuf;

use actix::System;
use coevo_language::{LeagueSettings, ModelOrigin, Scenario, public_url};
use coevo_reports::RunFolder;
use indexmap::IndexMap;

use super::assess_output::{Assessment, GameResult};
use crate::error::list;
use crate::eval::{ExploitabilityEval, Tournament, evaluate};
use crate::logging::turn_records;
use crate::players::{Member, RoleAssignment};
use crate::rollout::{RolloutRunner, Trajectory};
use crate::setup::memory;
use crate::store::{Checkpoint, Checkpoints, check_programs};
use crate::train::BestResponse;
use crate::{Error, Observer, Plan, Result};

/// What to assess.
#[derive(Default)]
#[non_exhaustive]
pub struct Assess {
    /// A saved step; by default the last.
    pub step: Option<u64>,
    /// Episodes for each cell of the cross-play table; by default the league's `cross_play`.
    pub episodes: Option<usize>,
    /// The most snapshots of each side that take part in cross-play; by default all.
    pub snapshots: Option<usize>,
    /// A role for which to train a fresh best response, and for how many steps.
    pub exploit: Option<(String, u64)>,
    /// Roles that play the evaluations with the weights of step 0, to show what their training added.
    pub untrained: Vec<String>,
    /// The overrides that the scenario was loaded with, for the record.
    pub set: Vec<String>,
    /// Whether programs may play whose code has changed since the run.
    pub allow_changed_code: bool,
}

/// Assesses the run whose `scenario` this is, and adds the result to its folder's `evals/`.
pub fn assess(
    run: &RunFolder,
    scenario: &Scenario,
    device: &str,
    options: &Assess,
    observer: &Observer,
) -> Result<Assessment> {
    let checkpoints = Checkpoints::new(run);
    let saved = checkpoints.find(options.step, observer)?;
    let step = saved.step();
    let exploit = options.exploit.as_ref();
    let best_response = exploit
        .map(|(role, budget)| BestResponse::new(scenario, role, *budget, step))
        .transpose()?;
    check_options(scenario, options)?;
    // With `--untrained`, cross-play and exploitability would only repeat the results without it.
    let all_trained = options.untrained.is_empty();
    let cross_play = (scenario.league.as_ref())
        .filter(|_| all_trained && options.episodes != Some(0))
        .map(|league| participants(league, &saved, options).map(|members| (league, members)))
        .transpose()?;
    let plan = Plan::for_saved_run(run, scenario, device, observer)?;
    let exploiter = exploit.and_then(|(role, _)| scenario.policy_at(role, 1));
    memory::require_fit(&plan, memory::Workload::Assess { exploiter })?;
    let changed_code = check_programs(run, scenario, options.allow_changed_code)?;

    let mut turns = run.pending_turns()?;
    let mut assessment = System::new().block_on(async {
        let runtime = &saved.start_runtime(&plan, observer).await?;
        runtime.logs.write_to(run);
        checkpoints.restore_snapshots(step, scenario, &runtime.registry)?;
        let mut assessment = Assessment {
            step,
            untrained: options.untrained.clone(),
            set: options
                .set
                .iter()
                .map(|option| without_secrets(scenario, option))
                .collect(),
            changed_code,
            evaluations: IndexMap::new(),
            game: None,
            league: None,
            exploit: None,
            file: PathBuf::new(),
        };
        for (name, evaluation) in &scenario.evals {
            let assignment = RoleAssignment::new(scenario, &evaluation.scenario)
                .with_untrained(&options.untrained);
            let log = |episode, trajectory: &Trajectory| {
                let records =
                    turn_records(&evaluation.scenario, step, Some(name), episode, trajectory);
                Ok(records.iter().try_for_each(|turn| turns.add(turn))?)
            };
            let estimates = evaluate(runtime, assignment, name, step, observer, log).await?;
            assessment.evaluations.insert(name.clone(), estimates);
        }
        let rollout = &RolloutRunner::new(RoleAssignment::new(scenario, scenario), runtime)?;
        if let Some((league, members)) = &cross_play {
            let episodes = options.episodes.unwrap_or(league.cross_play);
            assessment.league =
                Some(Tournament::play(rollout, league, members, step, episodes, observer).await?);
        }
        if let Some(exact) = ExploitabilityEval::new(scenario)?.filter(|_| all_trained) {
            assessment.game =
                Some(GameResult::new(exact, rollout, assessment.league.as_ref(), step).await?);
        }
        if let Some(best_response) = best_response {
            assessment.exploit = Some(best_response.run(runtime, observer).await?);
        }
        Ok::<_, Error>(assessment)
    })?;

    let text =
        serde_json::to_string_pretty(&assessment).map_err(|e| Error::write(run.path(), e))?;
    assessment.file = run.add_evaluation(format!("{text}\n").as_bytes())?;
    turns.keep_beside(&assessment.file)?;
    coevo_reports::write_report(std::slice::from_ref(run), &run.report_file())?;
    Ok(assessment)
}

/// Each side's members in cross-play. Fails if the table would be too large.
fn participants(
    league: &LeagueSettings,
    saved: &Checkpoint,
    options: &Assess,
) -> Result<Vec<Vec<Member>>> {
    let with_limit = |limit| Tournament::participants(league, saved.members(), saved.step(), limit);
    let why_too_large = |members: &[Vec<Member>]| {
        league.why_too_large(&Vec::from_iter(
            members.iter().map(|side| side.len() as u64),
        ))
    };
    let members = with_limit(options.snapshots.unwrap_or(usize::MAX));
    let Some(cause) = why_too_large(&members) else {
        return Ok(members);
    };
    let fitting = (2..).take_while(|&limit| why_too_large(&with_limit(limit)).is_none());
    let fewer = fitting.last().map_or(String::new(), |limit| {
        format!("play fewer with --snapshots {limit} or less, or ")
    });
    Err(Error::Input(format!(
        "{cause}; {fewer}skip cross-play with --episodes 0"
    )))
}

fn check_options(scenario: &Scenario, options: &Assess) -> Result<()> {
    for (flag, value) in [
        ("--episodes", options.episodes),
        ("--snapshots", options.snapshots),
    ] {
        if value.is_some() && scenario.league.is_none() {
            return Err(Error::Input(format!(
                "{flag} has no effect: this run has no league"
            )));
        }
    }
    if let Some(count @ ..2) = options.snapshots {
        return Err(Error::Input(format!(
            "--snapshots {count}: it must be at least 2, for step 0 and the evaluated step"
        )));
    }
    match options
        .untrained
        .iter()
        .find(|role| !has_weights(scenario, role))
    {
        Some(role) => {
            let known = list(
                scenario
                    .roles
                    .keys()
                    .filter(|role| has_weights(scenario, role)),
            );
            Err(Error::Input(format!(
                "--untrained {role}: the roles that have weights are: {known}"
            )))
        }
        None => Ok(()),
    }
}

fn has_weights(scenario: &Scenario, role: &str) -> bool {
    scenario.roles.get(role).is_some_and(|role| role.local)
}

/// An override in a form that is safe to store. One that sets a model's URL may hold a secret.
pub(super) fn without_secrets(scenario: &Scenario, option: &str) -> String {
    let (key, value) = option.split_once('=').unwrap_or((option, ""));
    if !key.contains("models") || !value.contains("://") {
        return option.to_owned();
    }
    let url = scenario
        .models
        .values()
        .find_map(|model| match &model.origin {
            ModelOrigin::Endpoint(to) if value.contains(&to.url) => Some(public_url(&to.url)),
            _ => None,
        });
    format!(
        "{key}={}",
        url.filter(|_| key.trim().ends_with("endpoint"))
            .as_deref()
            .unwrap_or("...")
    )
}
