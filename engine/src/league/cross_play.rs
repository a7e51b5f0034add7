//! Playing members of the populations against each other, to fill the payoff table.

use coevo_language::{LeagueSettings, Scenario, Task};

use super::payoffs::Payoffs;
use crate::Result;
use crate::error::list;
use crate::players::{Match, Member};
use crate::rollout::{Repeats, RolloutRunner, Trajectory};

/// After this many uncontested tasks in a row, the search for a contested one gives up.
const MAX_UNCONTESTED_TASKS: usize = 10_000;

/// Whether every side can have a turn in this task.
pub(crate) fn is_contested(
    scenario: &Scenario,
    league: &LeagueSettings,
    task: &Task,
    step: u64,
) -> bool {
    !league
        .sides
        .iter()
        .any(|side| scenario.rules_out(task, step, &side.roles))
}

/// The contested tasks in the endless sequence of tasks that belongs to `purpose`.
pub(crate) fn contested_tasks<'a>(
    scenario: &'a Scenario,
    league: &'a LeagueSettings,
    purpose: &'a str,
    step: u64,
) -> impl Iterator<Item = Result<Task>> {
    let mut tasks = (0..).map(move |index| Ok(scenario.task(purpose, index)?));
    std::iter::from_fn(move || {
        tasks
            .by_ref()
            .take(MAX_UNCONTESTED_TASKS)
            .find(|task| match task {
                Ok(task) => is_contested(scenario, league, task, step),
                Err(_) => true,
            })
    })
}

/// Plays `episodes` episodes with one member for each side, and returns the teams' payoffs.
pub(crate) async fn play(
    rollout: &RolloutRunner<'_>,
    league: &LeagueSettings,
    members: Vec<Member>,
    episodes: usize,
    step: u64,
) -> Result<Payoffs> {
    // The streams depend on the step, so that a cell which is topped up later gets new episodes.
    let purpose = &format!("cross-play/{step}");
    // Expressions count steps from 1, and cross-play also happens at step 0.
    let step = step.max(1);
    let assignment = rollout.assignment();
    let tasks = contested_tasks(assignment.training, league, purpose, step).take(episodes);
    // With more than two sides, cells are added up for display, so each must be evidence of its own.
    let streams = match members.len() {
        2 => purpose.clone(),
        _ => format!("{purpose}/{}", list(members.iter())),
    };
    let mut results = Payoffs::new(league.teams.len());
    let mut repeats = Repeats::default();
    let count = |trajectory: &Trajectory| {
        let earlier = repeats.count_earlier(assignment.scenario, trajectory);
        if let Some(payoffs) = &trajectory.outcome.payoffs {
            results.add(payoffs, earlier);
        }
    };
    rollout
        .play_each(&streams, step, &Match::between(members), tasks, count)
        .await?;
    Ok(results)
}
