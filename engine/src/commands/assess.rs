//! `coevo eval`: what a saved step is worth, with intervals.

use std::path::PathBuf;

use actix::System;
use coevo_language::{Model, Scenario, public_url};
use coevo_reports::RunFolder;
use indexmap::IndexMap;

use super::assessment::{Assessment, Solved};
use crate::error::list;
use crate::eval::{ExploitabilityEval, Tournament, evaluate};
use crate::players::{Match, RoleAssignment};
use crate::rollout::RolloutRunner;
use crate::setup::memory;
use crate::store::{Checkpoints, check_programs};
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
    let best_response = options
        .exploit
        .as_ref()
        .map(|(role, budget)| BestResponse::new(scenario, role, *budget, step))
        .transpose()?;
    if options.episodes.is_some() && scenario.league.is_none() {
        return Err(Error::Input(
            "--episodes has no effect: this run has no league".to_owned(),
        ));
    }
    if let Some(role) = options
        .untrained
        .iter()
        .find(|role| !scenario.roles.get(*role).is_some_and(|role| role.local))
    {
        let local = scenario
            .roles
            .iter()
            .filter(|(_, role)| role.local)
            .map(|(name, _)| name);
        return Err(Error::Input(format!(
            "--untrained {role}: the roles that have weights are: {}",
            list(local)
        )));
    }
    let plain = options.untrained.is_empty();
    let plan = Plan::of_run(run, scenario, device, observer)?;
    let exploiter = options
        .exploit
        .as_ref()
        .and_then(|(role, _)| scenario.policy_at(role, 1));
    memory::require_fit(&plan, memory::Work::Assess { exploiter })?;

    let changed_code = check_programs(run, scenario, options.allow_changed_code)?;
    let mut assessment = System::new().block_on(async {
        let runtime = &saved.start_runtime(&plan, observer).await?;
        runtime.logs.keep_in(run);
        checkpoints.restore_snapshots(step, scenario, &runtime.registry)?;
        let mut evaluations = IndexMap::new();
        for name in scenario.evals.keys() {
            let mut assignment = RoleAssignment::new(scenario, &scenario.evals[name].scenario);
            for role in options.untrained.iter().filter(|role| {
                scenario.evals[name]
                    .scenario
                    .roles
                    .get(*role)
                    .is_some_and(|role| role.local)
            }) {
                let mut part = assignment.player(role, &Match::latest(), 1);
                part.policy
                    .iter_mut()
                    .for_each(|seat| seat.snapshot = Some(0));
                assignment.pinned.insert(role.clone(), part);
            }
            evaluations.insert(
                name.clone(),
                evaluate(runtime, assignment, name, step, observer).await?,
            );
        }
        let rollout = &RolloutRunner::new(RoleAssignment::new(scenario, scenario), runtime)?;
        let league = match scenario
            .league
            .as_ref()
            .filter(|_| plain && options.episodes != Some(0))
        {
            Some(league) => {
                let episodes = options.episodes.unwrap_or(league.cross_play);
                Some(
                    Tournament::play(rollout, league, saved.members(), (step, episodes), observer)
                        .await?,
                )
            }
            None => None,
        };
        let game = match ExploitabilityEval::new(scenario)?.filter(|_| plain) {
            Some(exact) => Some(Solved::of(exact, rollout, league.as_ref(), step).await?),
            None => None,
        };
        let exploit = match best_response {
            Some(best_response) => Some(best_response.run(runtime, observer).await?),
            None => None,
        };
        Ok::<_, Error>(Assessment {
            step,
            untrained: options.untrained.clone(),
            set: options
                .set
                .iter()
                .map(|option| without_secrets(scenario, option))
                .collect(),
            file: PathBuf::new(),
            changed_code,
            evaluations,
            game,
            league,
            exploit,
        })
    })?;
    let text =
        serde_json::to_string_pretty(&assessment).map_err(|e| Error::write(run.path(), e))?;
    assessment.file = run.add_evaluation(format!("{text}\n").as_bytes())?;
    coevo_reports::write_report(std::slice::from_ref(run), &run.report_file())?;
    Ok(assessment)
}

/// An override as it can be stored. One that sets a model's URL may hold a secret.
fn without_secrets(scenario: &Scenario, option: &str) -> String {
    let (key, value) = option.split_once('=').unwrap_or((option, ""));
    if !key.contains("models") || !value.contains("://") {
        return option.to_owned();
    }
    let url = scenario
        .models
        .values()
        .find_map(|model| match &model.origin {
            Model::Endpoint(to) if value.contains(&to.url) => Some(public_url(&to.url)),
            _ => None,
        });
    format!(
        "{key}={}",
        url.filter(|_| key.trim().ends_with("endpoint"))
            .as_deref()
            .unwrap_or("...")
    )
}
