//! Playing an evaluation on the latest weights. It changes nothing.

use coevo_language::Evaluation;
use indexmap::IndexMap;

use crate::cast::{Cast, Played};
use crate::lineup::{Lineup, Match};
use crate::repeats::Repeats;
use crate::rewards::Verdicts;
use crate::stage::Stage;
use crate::{Error, Result};
use coevo_reports::{Estimate, Tally};

/// The name of the random streams of an evaluation's tasks and turns.
pub(crate) fn purpose(name: &str) -> String {
    format!("eval/{name}")
}

/// Plays its episodes with `lineup`, whose scenario must be the evaluation's.
pub(crate) async fn play(
    stage: &Stage,
    lineup: Lineup<'_>,
    name: &str,
    step: u64,
    each: impl FnMut(&Played),
) -> Result<()> {
    let (
        Evaluation {
            scenario, episodes, ..
        },
        purpose,
    ) = (&lineup.training.evals[name], &purpose(name));
    let tasks = (0..*episodes as u64).map(|index| Ok(scenario.task(purpose, index)?));
    Cast::new(lineup, stage)?
        .watch((purpose, step), &Match::latest(), tasks, each)
        .await
}

/// Each metric that some episode scored.
pub(crate) async fn evaluate(
    stage: &Stage,
    lineup: Lineup<'_>,
    name: &str,
    step: u64,
) -> Result<IndexMap<String, Estimate>> {
    let scenario = lineup.scenario;
    let names = scenario.metric_names();
    let mut tallies = vec![Tally::default(); names.len()];
    let mut repeats = Repeats::default();
    let mut verdicts = Verdicts::default();
    let count = |played: &Played| {
        verdicts.note(played);
        let earlier = repeats.earlier(scenario, played);
        for (tally, value) in tallies.iter_mut().zip(&played.outcome.metrics) {
            value
                .iter()
                .for_each(|&value| tally.add_repeat(value, earlier));
        }
    };
    play(stage, lineup, name, step, count).await?;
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
