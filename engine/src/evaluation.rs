//! Playing an evaluation on the latest weights. It changes nothing.

use coevo_games::{Evaluation, Outcome};
use indexmap::IndexMap;

use crate::Result;
use crate::cast::Cast;
use crate::lineup::{Lineup, Match};
use crate::stage::Stage;
use crate::statistics::{Estimate, Tally};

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
    each: impl FnMut(&Outcome),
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
    let names = lineup.scenario.metric_names();
    let mut tallies = vec![Tally::default(); names.len()];
    let count = |outcome: &Outcome| {
        for (tally, value) in tallies.iter_mut().zip(&outcome.metrics) {
            tally.merge(value.iter().copied().collect());
        }
    };
    play(stage, lineup, name, step, count).await?;
    Ok(names
        .into_iter()
        .zip(tallies)
        .filter_map(|(name, tally)| Some((name, tally.estimate()?)))
        .collect())
}
