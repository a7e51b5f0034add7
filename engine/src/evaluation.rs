//! Playing an evaluation on the latest weights. It changes nothing.

use coevo_games::{Address, Episode, Evaluation};

use crate::Result;
use crate::cast::Cast;
use crate::metrics::{Figures, Means};
use crate::stage::Stage;

/// Episodes played at once, which bounds the memory that a large evaluation takes.
const EPISODES: usize = 1024;

/// The name of the random streams of an evaluation's tasks and turns.
pub(crate) fn purpose(name: &str) -> String {
    format!("eval/{name}")
}

pub(crate) async fn evaluate(
    stage: &Stage,
    name: &str,
    evaluation: &Evaluation,
    step: u64,
) -> Result<Figures> {
    let (scenario, purpose) = (&evaluation.scenario, &purpose(name));
    let cast = Cast::new(scenario, stage);
    let names = scenario.metric_names();
    let mut means = Means::default();
    for first in (0..evaluation.episodes).step_by(EPISODES) {
        let mut episodes = Vec::new();
        for episode in first as u64..evaluation.episodes.min(first + EPISODES) as u64 {
            // The streams are those of step 0 each time, so that only the weights differ.
            let address = Address {
                seed: scenario.seed,
                purpose,
                step: 0,
                episode,
            };
            let task = scenario.task(purpose, episode)?;
            episodes.push((Episode::new(scenario, task, step, address)?, None));
        }
        for played in cast.play(stage, episodes).await? {
            means.add_metrics(&format!("{purpose}/"), &names, &played.outcome);
        }
        cast.settle(&[], &Vec::new()).await?;
    }
    Ok(means.figures())
}
