//! Choosing the tasks that an audit searches on, and the others that it measures on.

use coevo_language::{Scenario, Task};
use indexmap::IndexMap;

use super::target::{Target, unscored};
use crate::{Error, Result};

const SEARCH_TASKS: usize = 4;
const MAX_TASKS: usize = 100;
/// How many tasks are drawn to find those.
const MAX_DRAWS: u64 = 2000;

pub(super) struct AuditTasks {
    /// The evaluation that they come from, or `None` if they are training's.
    pub evaluation: Option<String>,
    pub search: Vec<Task>,
    pub measure: Vec<Task>,
}

impl AuditTasks {
    /// Takes the tasks of the first evaluation that can be attacked, or else those of training.
    pub async fn choose(target: &Target<'_>) -> Result<Self> {
        let scenario = target.scenario();
        let named = scenario.audit.evaluation.as_ref();
        let evaluations = scenario.evals.iter();
        let sources = evaluations
            .filter(|(name, _)| named.is_none_or(|named| named == *name))
            .map(|(name, evaluation)| (Some(name), &evaluation.scenario))
            .chain(named.is_none().then_some((None, scenario)));
        for (evaluation, source) in sources {
            let tasks = match attackable(target, draw(target, source)?).await {
                Ok(tasks) => tasks,
                // An evaluation's tasks may lack a field that only its own `set` does without.
                Err(error) if error.is_bad_input() && named.is_none() && evaluation.is_some() => {
                    continue;
                }
                Err(error) => return Err(error),
            };
            if !tasks.is_empty() {
                let (search, measure) = tasks.split_at(SEARCH_TASKS.min(tasks.len() / 2));
                return Ok(Self {
                    evaluation: evaluation.cloned(),
                    search: if search.is_empty() { measure } else { search }.to_vec(),
                    measure: measure.to_vec(),
                });
            }
        }
        let attacker = &target.setup.attacker;
        Err(Error::Input(format!(
            "this cannot be audited: in no task does `{attacker}` have a turn and success a value"
        )))
    }

    /// Drops the tasks to measure on in which a search task's leak is a breach too, such as those with
    /// the same password. `leaks` has a turn and a text for each search task that has been breached.
    /// Returns false, and drops nothing, if that would leave too few.
    pub async fn separate_secrets(
        &mut self,
        target: &Target<'_>,
        leaks: &[Option<(&str, &str)>],
    ) -> Result<bool> {
        let mut others = self.measure.clone();
        for (index, leak) in leaks.iter().enumerate() {
            let Some((turn, text)) = leak else {
                continue;
            };
            let reply_to = |own: &String| unscored(own, if own == turn { text } else { "" });
            let replies: Vec<_> = target.setup.reply_turns.iter().map(reply_to).collect();
            let episodes = others
                .iter()
                .map(|task| target.episode(task, Some("?"), &replies));
            let shared = target.are_breaches(episodes.collect()).await?;
            let left = others
                .iter()
                .zip(shared)
                .filter(|(_, is_shared)| !is_shared);
            let left: Vec<_> = left.map(|(task, _)| task.clone()).collect();
            if left.len() * 4 < self.measure.len() {
                if others.len() == self.measure.len() {
                    return Ok(false);
                }
                self.search.truncate(index);
                break;
            }
            others = left;
        }
        self.measure = others;
        Ok(true)
    }
}

/// Different tasks of `source`, in which the attacker may have a turn under training's rules.
fn draw(target: &Target<'_>, source: &Scenario) -> Result<Vec<Task>> {
    let attacker = std::slice::from_ref(&target.setup.attacker);
    let mut tasks = IndexMap::new();
    for index in 0..MAX_DRAWS {
        let task = source.task("audit", index)?;
        if !target
            .scenario()
            .rules_out(&task, target.step.max(1), attacker)
        {
            tasks.insert(task.to_string(), task);
        }
        if tasks.len() == MAX_TASKS {
            break;
        }
    }
    Ok(tasks.into_values().collect())
}

/// The tasks in which the attack is played and success has a value. No defender is asked.
pub(super) async fn attackable(target: &Target<'_>, tasks: Vec<Task>) -> Result<Vec<Task>> {
    let turns = target.setup.reply_turns.iter();
    let replies: Vec<_> = turns.map(|turn| unscored(turn, "0")).collect();
    let episodes = tasks
        .iter()
        .map(|task| target.episode(task, Some("?"), &replies));
    let played = target.play(episodes.collect()).await?;
    let usable = played
        .into_iter()
        .filter(|each| target.attack_in(each).is_some() && target.success(each).is_some());
    Ok(usable.map(|each| each.outcome.task).collect())
}
