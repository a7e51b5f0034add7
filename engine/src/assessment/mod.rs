//! `coevo eval`: what a saved step is worth, with intervals.

mod display;
mod exploit;
mod tournament;

use std::path::{Path, PathBuf};

use actix::System;
use coevo_language::{Model, Scenario, public_url};
use coevo_reports::RunFolder;
use indexmap::IndexMap;
use serde::Serialize;

use crate::cast::Cast;
use crate::checkpoint::Checkpoints;
use crate::error::list;
use crate::evaluation::evaluate;
use crate::exploitability::Examiner;
use crate::lineup::{Lineup, Match};
use crate::opening::check_programs;
use crate::stage::Stage;
use crate::{Error, Event, Observer, Plan, Result};
use coevo_reports::Estimate;
pub(crate) use display::spread;
use exploit::{Exploit, Hunt};
pub(crate) use tournament::Tournament;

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

/// The contents of `eval.json`. It displays as `coevo eval` prints it.
#[derive(Serialize)]
pub struct Assessment {
    step: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    untrained: Vec<String>,
    set: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed_code: Vec<String>,
    evaluations: IndexMap<String, IndexMap<String, Estimate>>,
    #[serde(flatten)]
    game: Option<Solved>,
    #[serde(flatten)]
    league: Option<Tournament>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exploit: Option<Exploit>,
    #[serde(skip)]
    file: PathBuf,
}

impl Assessment {
    /// Where it is kept.
    pub fn file(&self) -> &Path {
        &self.file
    }
}

#[derive(Serialize)]
struct Solved {
    exploitability: f64,
    /// Of the cross-play table's Nash mixture.
    mixture_exploitability: Option<f64>,
    /// By view, the probability of each legal move.
    policy_table: IndexMap<String, Vec<f64>>,
    legal_moves: IndexMap<String, Vec<String>>,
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
    let hunt = options
        .exploit
        .as_ref()
        .map(|(role, budget)| Hunt::new(scenario, role, *budget, step))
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
    crate::memory::require_fit_for(&plan, crate::memory::Work::Assess { exploiter })?;

    let changed_code = check_programs(run, scenario, options.allow_changed_code)?;
    let mut assessment = System::new().block_on(async {
        let stage = &Stage::saved(&plan, &saved, observer).await?;
        stage.logs.keep_in(run);
        checkpoints.lend(step, scenario, &stage.registry)?;
        let mut evaluations = IndexMap::new();
        for name in scenario.evals.keys() {
            observer(Event::Working {
                what: &format!("evaluating {name}"),
            });
            let mut lineup = Lineup::new(scenario, &scenario.evals[name].scenario);
            for role in options.untrained.iter().filter(|role| {
                scenario.evals[name]
                    .scenario
                    .roles
                    .get(*role)
                    .is_some_and(|role| role.local)
            }) {
                let mut part = lineup.part(role, &Match::latest(), 1);
                part.seat
                    .iter_mut()
                    .for_each(|seat| seat.snapshot = Some(0));
                lineup.pinned.insert(role.clone(), part);
            }
            evaluations.insert(name.clone(), evaluate(stage, lineup, name, step).await?);
        }
        let cast = &Cast::new(Lineup::new(scenario, scenario), stage)?;
        let league = match scenario
            .league
            .as_ref()
            .filter(|_| plain && options.episodes != Some(0))
        {
            Some(league) => {
                let episodes = options.episodes.unwrap_or(league.cross_play);
                Some(
                    Tournament::play(cast, league, saved.members(), (step, episodes), observer)
                        .await?,
                )
            }
            None => None,
        };
        let game = match Examiner::new(scenario)?.filter(|_| plain) {
            Some(examiner) => Some(Solved::of(examiner, cast, league.as_ref(), step).await?),
            None => None,
        };
        let exploit = match hunt {
            Some(hunt) => Some(hunt.run(stage, observer).await?),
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

impl Solved {
    async fn of(
        mut examiner: Examiner,
        cast: &Cast<'_>,
        league: Option<&Tournament>,
        step: u64,
    ) -> Result<Self> {
        let (exploitability, table) = examiner.latest(cast, step).await?;
        let mixture_exploitability = match league {
            Some(league) => examiner.mixture(cast, &league.mixtures, step).await?,
            None => None,
        };
        let decisions = examiner.solution.decisions();
        let views = || decisions.iter().map(|decision| decision.view.clone());
        Ok(Self {
            exploitability,
            mixture_exploitability,
            policy_table: views().zip(table).collect(),
            legal_moves: views()
                .zip(decisions.iter().map(|decision| decision.legal.clone()))
                .collect(),
        })
    }
}
