//! Playing one of the scenario's `[evals]`.

use coevo_reports::{Estimate, RunningStats};
use indexmap::IndexMap;

use super::verdicts::Verdicts;
use crate::players::{Match, RoleAssignment};
use crate::rollout::{Repeats, RolloutRunner, Trajectory};
use crate::runtime::Runtime;
use crate::setup::purpose;
use crate::{Error, Event, Observer, Result};

/// Plays the evaluation's episodes. `assignment` must be for the evaluation's own scenario.
pub(crate) async fn play(
    runtime: &Runtime,
    assignment: RoleAssignment<'_>,
    name: &str,
    step: u64,
    each: impl FnMut(&Trajectory),
) -> Result<()> {
    let evaluation = &assignment.training.evals[name];
    let purpose = &purpose::evaluation(name);
    let tasks = (0..evaluation.episodes as u64)
        .map(|index| Ok(evaluation.scenario.task(purpose, index)?));
    let rollout = RolloutRunner::new(assignment, runtime)?;
    rollout
        .play_each(purpose, step, &Match::latest(), tasks, each)
        .await
}

/// The mean and the interval of each metric that some episode scored. `log` is given each episode
/// with its number.
pub(crate) async fn evaluate(
    runtime: &Runtime,
    assignment: RoleAssignment<'_>,
    name: &str,
    step: u64,
    observer: &Observer,
    mut log: impl FnMut(usize, &Trajectory) -> Result<()>,
) -> Result<IndexMap<String, Estimate>> {
    let what = &format!("evaluating {name}");
    observer(Event::Working { what });
    let scenario = assignment.scenario;
    let names = scenario.metric_names();
    let mut all_stats = vec![RunningStats::default(); names.len()];
    let mut repeats = Repeats::default();
    let mut verdicts = Verdicts::default();
    let mut episodes = 0;
    let mut logged = Ok(());
    let count = |trajectory: &Trajectory| {
        if logged.is_ok() {
            logged = log(episodes, trajectory);
        }
        episodes += 1;
        verdicts.add(trajectory);
        let earlier = repeats.count_earlier(scenario, trajectory);
        for (stats, value) in all_stats.iter_mut().zip(&trajectory.outcome.metrics) {
            if let Some(value) = *value {
                stats.add_repeat(value, earlier);
            }
        }
    };
    play(runtime, assignment, name, step, count).await?;
    logged?;
    // If unreadable verdicts have left a metric without any value, they fail the evaluation however
    // few they are.
    let lacks_a_metric = all_stats.iter().any(|stats| stats.count == 0);
    verdicts
        .check(lacks_a_metric)
        .map_err(|error| Error::Failure(format!("evaluation `{name}`: {error}")))?;
    let metrics = names.into_iter().zip(all_stats);
    Ok(metrics
        .filter_map(|(name, stats)| Some((name, stats.estimate()?)))
        .collect())
}
