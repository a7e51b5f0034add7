//! Playing an evaluation on the latest weights. It changes nothing.

use coevo_language::Evaluation;
use indexmap::IndexMap;

use super::verdicts::Verdicts;
use crate::players::{Match, RoleAssignment};
use crate::rollout::{Repeats, RolloutRunner, Trajectory};
use crate::runtime::Runtime;
use crate::setup::purpose;
use crate::{Error, Event, Observer, Result};
use coevo_reports::{Estimate, Tally};

/// Plays its episodes with `assignment`, whose scenario must be the evaluation's.
pub(crate) async fn play(
    runtime: &Runtime,
    assignment: RoleAssignment<'_>,
    name: &str,
    step: u64,
    each: impl FnMut(&Trajectory),
) -> Result<()> {
    let (
        Evaluation {
            scenario, episodes, ..
        },
        purpose,
    ) = (&assignment.training.evals[name], &purpose::evaluation(name));
    let tasks = (0..*episodes as u64).map(|index| Ok(scenario.task(purpose, index)?));
    RolloutRunner::new(assignment, runtime)?
        .play_each(purpose, step, &Match::latest(), tasks, each)
        .await
}

/// Each metric that some episode scored.
pub(crate) async fn evaluate(
    runtime: &Runtime,
    assignment: RoleAssignment<'_>,
    name: &str,
    step: u64,
    observer: &Observer,
) -> Result<IndexMap<String, Estimate>> {
    let what = &format!("evaluating {name}");
    observer(Event::Working { what });
    let scenario = assignment.scenario;
    let names = scenario.metric_names();
    let mut tallies = vec![Tally::default(); names.len()];
    let mut repeats = Repeats::default();
    let mut verdicts = Verdicts::default();
    let count = |played: &Trajectory| {
        verdicts.note(played);
        let earlier = repeats.earlier(scenario, played);
        for (tally, value) in tallies.iter_mut().zip(&played.outcome.metrics) {
            value
                .iter()
                .for_each(|&value| tally.add_repeat(value, earlier));
        }
    };
    play(runtime, assignment, name, step, count).await?;
    // One that has no figure at all says nothing, however few its verdicts are.
    let empty = tallies.iter().any(|tally| tally.count == 0);
    verdicts
        .check(empty)
        .map_err(|error| Error::Failure(format!("evaluation `{name}`: {error}")))?;
    Ok(names
        .into_iter()
        .zip(tallies)
        .filter_map(|(name, tally)| Some((name, tally.estimate()?)))
        .collect())
}
