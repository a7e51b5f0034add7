//! Playing members of the two pools against each other, on tasks in which both sides have a turn.

use coevo_language::{League, Scenario, Task};

use super::payoffs::{Payoffs, of_episode};
use crate::Result;
use crate::players::{Match, Member};
use crate::rollout::{Repeats, RolloutRunner, Trajectory};

/// After this many tasks in a row without a contest, there is taken to be none.
const PATIENCE: usize = 10_000;

/// Whether the task leaves both sides a turn.
pub(crate) fn is_contested(scenario: &Scenario, league: &League, task: &Task, step: u64) -> bool {
    !league
        .sides
        .iter()
        .any(|side| scenario.rules_out(task, step, &side.roles))
}

/// The contested tasks in the endless sequence of `purpose`.
pub(crate) fn contested_tasks<'a>(
    scenario: &'a Scenario,
    league: &'a League,
    purpose: &'a str,
    step: u64,
) -> impl Iterator<Item = Result<Task>> {
    let mut tasks = (0..).map(move |index| Ok(scenario.task(purpose, index)?));
    std::iter::from_fn(move || {
        let wanted = |task: &Result<Task>| {
            task.as_ref()
                .map_or(true, |task| is_contested(scenario, league, task, step))
        };
        tasks.by_ref().take(PATIENCE).find(wanted)
    })
}

/// Both sides' payoffs in each of `episodes`.
pub(crate) async fn play(
    rollout: &RolloutRunner<'_>,
    league: &League,
    members: [Member; 2],
    episodes: usize,
    step: u64,
) -> Result<Payoffs> {
    // By step, so that a cell which is topped up later gets new episodes.
    let purpose = &format!("cross-play/{step}");
    // At step 0 no step has been played, and expressions count them from 1.
    let step = step.max(1);
    let mut tallies = Payoffs::default();
    let mut repeats = Repeats::default();
    let tasks =
        contested_tasks(rollout.assignment().training, league, purpose, step).take(episodes);
    let count = |played: &Trajectory| {
        let earlier = repeats.earlier(rollout.assignment().scenario, played);
        for (tally, payoff) in tallies
            .iter_mut()
            .zip(played.outcome.payoffs.into_iter().flat_map(of_episode))
        {
            tally.add_repeat(payoff, earlier);
        }
    };
    rollout
        .play_each(purpose, step, &Match::between(members), tasks, count)
        .await?;
    Ok(tallies)
}
