//! `coevo play`: a person takes a seat, or watches, and sees how each episode is scored.

use actix::System;
use coevo_language::{Message, Outcome, Scenario};
use coevo_reports::RunFolder;

use crate::cast::{Cast, Fixtures};
use crate::checkpoint::Checkpoints;
use crate::error::list;
use crate::lineup::{Lineup, Match};
use crate::opening::check_programs;
use crate::stage::Stage;
use crate::{Error, Observer, Plan, Result, memory};

const PURPOSE: &str = "play";
/// After this many tasks in a row with no turn for the person, there is taken to be none.
const PATIENCE: u64 = 200;

/// Whoever is at the terminal.
pub trait Person {
    /// The reply to these messages; `None` to stop playing.
    fn reply(&self, messages: &[Message], choices: Option<&[String]>) -> Option<String>;
    /// A function has answered. Its arguments and its result are JSON.
    fn called(&self, function: &str, arguments: &str, result: &str);
    /// An episode is over, and each metric has its name. Returns whether to play another.
    fn ended(&self, outcome: &Outcome, metrics: &[String]) -> bool;
}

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
                Plan::of_run(run, scenario, options.device, observer)?,
                Some(saved),
            )
        }
        (None, None) => (Plan::new(scenario, options.device, observer)?, None),
        (None, Some(_)) => return Err(Error::Input("--step needs a run folder".to_owned())),
    };
    memory::require_fit_for(&plan, memory::Work::Play)?;
    let step = saved.as_ref().map_or(1, |saved| saved.step().max(1));
    System::new().block_on(async {
        let stage = match &saved {
            Some(saved) => Stage::saved(&plan, saved, observer).await?,
            None => Stage::new(&plan, |policy| plan.first_weights(policy), observer).await?,
        };
        let mut cast = Cast::new(Lineup::new(scenario, scenario), &stage)?;
        cast.person = Some((options.role, person));
        play_episodes(&cast, options.role, step, person).await
    })
}

async fn play_episodes(
    cast: &Cast<'_>,
    role: Option<&str>,
    step: u64,
    person: &dyn Person,
) -> Result<()> {
    let scenario = cast.lineup.scenario;
    let mut last_turn = 0;
    for index in 0.. {
        if index == last_turn + PATIENCE {
            break;
        }
        let task = scenario.task(PURPOSE, index)?;
        if role.is_some_and(|role| scenario.rules_out(&task, step, &[role.to_owned()])) {
            continue;
        }
        let fixtures = Fixtures {
            purpose: PURPOSE,
            stream: 0,
            step,
            first: index as usize,
            episodes: vec![(task, Match::latest())],
        };
        let played = match cast.play(fixtures).await {
            Err(Error::Interrupted(_)) => return Ok(()),
            round => round?.played,
        };
        let outcome = &played[0].outcome;
        if role.is_none_or(|role| outcome.turns.iter().any(|turn| turn.role == role)) {
            // A program's last words to standard error come by another pipe than its answer.
            actix::clock::sleep(std::time::Duration::from_millis(10)).await;
            if !person.ended(outcome, &scenario.metric_names()) {
                return Ok(());
            }
            last_turn = index + 1;
        }
    }
    let role = role.unwrap_or_default();
    Err(Error::Input(format!(
        "--as {role}: it had no turn in {PATIENCE} episodes at step {step}"
    )))
}
