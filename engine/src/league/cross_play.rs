//! Playing members of the two pools against each other, on tasks in which both sides have a turn.

use coevo_games::{League, Outcome, Scenario, Task};

use super::first_sides_result;
use crate::Result;
use crate::cast::Cast;
use crate::lineup::{Match, Member};
use crate::statistics::Tally;

/// After this many tasks in a row without a contest, there is taken to be none.
const PATIENCE: usize = 10_000;

/// Whether the task leaves both sides a turn.
pub(crate) fn contested(scenario: &Scenario, league: &League, task: &Task, step: u64) -> bool {
    !league
        .sides
        .iter()
        .any(|side| scenario.rules_out(task, step, &side.roles))
}

/// The contested tasks in the endless sequence of `purpose`.
pub(crate) fn contests<'a>(
    scenario: &'a Scenario,
    league: &'a League,
    purpose: &'a str,
    step: u64,
) -> impl Iterator<Item = Result<Task>> {
    let mut tasks = (0..).map(move |index| Ok(scenario.task(purpose, index)?));
    std::iter::from_fn(move || {
        let wanted = |task: &Result<Task>| {
            task.as_ref()
                .map_or(true, |task| contested(scenario, league, task, step))
        };
        tasks.by_ref().take(PATIENCE).find(wanted)
    })
}

/// The first side's win rate in each of `episodes`.
pub(crate) async fn meet(
    cast: &Cast<'_>,
    league: &League,
    members: [Member; 2],
    episodes: usize,
    step: u64,
) -> Result<Tally> {
    // By step, so that a cell which is topped up later gets new episodes.
    let purpose = &format!("cross-play/{step}");
    // At step 0 no step has been played, and expressions count them from 1.
    let (step, mut tally) = (step.max(1), Tally::default());
    let tasks = contests(cast.lineup.training, league, purpose, step).take(episodes);
    let count =
        |outcome: &Outcome| tally.merge(first_sides_result(league, outcome).into_iter().collect());
    cast.watch((purpose, step), &Match::between(members), tasks, count)
        .await?;
    Ok(tally)
}
