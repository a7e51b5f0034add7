//! `coevo play`: a person takes a seat against a saved step.

use actix::System;
use coevo_games::Scenario;
use coevo_reports::RunFolder;

use crate::cast::{Cast, Fixtures};
use crate::checkpoint::Checkpoints;
use crate::error::list;
use crate::lineup::{Lineup, Match};
use crate::stage::Stage;
use crate::{Error, Observer, Plan, Result};

const PURPOSE: &str = "play";
/// After this many tasks in a row with no turn for the person, there is taken to be none.
const PATIENCE: u64 = 200;

/// Whoever is in the seat.
pub trait Person {
    /// The reply to messages, each a chat role and its content; `None` to stop playing.
    fn reply(
        &self,
        messages: &[(&'static str, String)],
        choices: Option<&[String]>,
    ) -> Option<String>;

    /// An episode is over. Each turn is its role, its text and its reward; each metric has its name.
    fn ended(&self, turns: &[(&str, &str, Option<f64>)], metrics: &[(String, f64)]);
}

/// Plays episodes of the run whose `scenario` this is, until the person stops. It writes nothing.
pub fn play(
    run: &RunFolder,
    scenario: &Scenario,
    device: &str,
    (role, step): (&str, Option<u64>),
    person: &dyn Person,
    observer: &Observer,
) -> Result<()> {
    if !scenario
        .turns()
        .iter()
        .any(|turn| turn.role.as_deref() == Some(role))
    {
        let roles: indexmap::IndexSet<_> = scenario
            .turns()
            .into_iter()
            .filter_map(|turn| turn.role)
            .collect();
        return Err(Error::Input(format!(
            "--as {role}: the roles that have a turn are: {}",
            list(roles.iter())
        )));
    }
    let saved = Checkpoints::new(run).find(step, observer)?;
    let (plan, step) = (
        Plan::of_run(run, scenario, device, observer)?,
        saved.step().max(1),
    );
    System::new().block_on(async {
        let stage = &Stage::saved(&plan, &saved).await?;
        let mut cast = Cast::new(Lineup::new(scenario, scenario), stage)?;
        cast.person = Some((role, person));
        let (mut index, mut last_turn) = (0, 0);
        while index < last_turn + PATIENCE {
            let (task, first) = (scenario.task(PURPOSE, index)?, index as usize);
            index += 1;
            if scenario.rules_out(&task, step, &[role.to_owned()]) {
                continue;
            }
            let episodes = vec![(task, Match::latest())];
            let played = match cast
                .play(Fixtures {
                    purpose: PURPOSE,
                    stream: 0,
                    step,
                    first,
                    episodes,
                })
                .await
            {
                Err(Error::Interrupted(_)) => return Ok(()),
                round => round?.played,
            };

            let outcome = &played[0].outcome;
            if outcome.turns.iter().any(|turn| turn.role == role) {
                let turns: Vec<_> = outcome
                    .turns
                    .iter()
                    .map(|turn| (&*turn.role, &*turn.text, turn.reward))
                    .collect();
                let metrics = scenario.metric_names().into_iter().zip(&outcome.metrics);
                person.ended(
                    &turns,
                    &metrics
                        .filter_map(|(name, value)| Some((name, (*value)?)))
                        .collect::<Vec<_>>(),
                );
                last_turn = index;
            }
        }
        Err(Error::Input(format!(
            "--as {role}: it had no turn in {PATIENCE} episodes at step {step}"
        )))
    })
}
