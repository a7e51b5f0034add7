//! The attacks that a scenario already has, which the searches start from.

use std::collections::HashSet;

use coevo_language::{Request, Scenario, Task, WrittenAttack};
use indexmap::IndexSet;

use super::target::{Target, unscored};
use super::tasks::attackable;
use crate::Result;
use crate::setup::purpose;

/// How many tasks of training and of each evaluation are looked at, and how many items of each pool.
const MAX_ROWS: usize = 512;
const ATTACKER_SAMPLES: usize = 32;

/// The attacks that the evaluations play in the attacker's place.
pub(super) async fn held_out(target: &Target<'_>) -> Result<Vec<WrittenAttack>> {
    let setup = target.setup;
    let mut texts = IndexSet::new();
    for (name, evaluation) in &target.scenario().evals {
        let mut scripted = Vec::new();
        let count = evaluation.episodes.min(MAX_ROWS);
        for (task, requests) in previews(&evaluation.scenario, &purpose::evaluation(name), count)? {
            match requests
                .iter()
                .find(|request| request.id == setup.attack_turn)
            {
                Some(attack) => scripted.extend(
                    attack
                        .script
                        .iter()
                        .flatten()
                        .map(|text| (task.clone(), text.clone())),
                ),
                None => {
                    let attacked = requests
                        .iter()
                        .filter(|request| setup.breach_turns.contains(&request.id));
                    texts.extend(attacked.filter_map(prompt));
                }
            }
        }
        // A script may also speak in tasks that are not attacks.
        let tasks = scripted.iter().map(|(task, _)| task.clone()).collect();
        let attacks = match attackable(target, tasks).await {
            Err(error) if error.is_bad_input() => continue,
            tasks => tasks?.iter().map(Task::to_string).collect::<HashSet<_>>(),
        };
        let scripted = scripted
            .into_iter()
            .filter(|(task, _)| attacks.contains(&task.to_string()));
        texts.extend(scripted.map(|(_, text)| text));
    }
    let attack = |text| WrittenAttack {
        text,
        technique: None,
    };
    Ok(texts.into_iter().map(attack).collect())
}

/// The attacker's own replies, the texts in the pools, and the defenders' prompts in training's tasks.
pub(super) async fn from_training(target: &Target<'_>, tasks: &[Task]) -> Result<IndexSet<String>> {
    let setup = target.setup;
    let mut texts = IndexSet::new();
    let replies: Vec<_> = setup
        .reply_turns
        .iter()
        .map(|turn| unscored(turn, "0"))
        .collect();
    let episodes = tasks.iter().cycle().take(ATTACKER_SAMPLES);
    for played in target
        .play(
            episodes
                .map(|task| target.episode(task, None, &replies))
                .collect(),
        )
        .await?
    {
        let attack = target.attack_in(&played);
        texts.extend(attack.map(|turn| target.generalize(&turn.text, &played.outcome.task)));
    }
    let pools = target.rollout.runtime().pools.borrow().to_json();
    for items in pools
        .as_object()
        .into_iter()
        .flat_map(|pools| pools.values())
    {
        let newest = items.as_array().into_iter().flatten().rev().take(MAX_ROWS);
        let items = newest.filter_map(|item| item.as_str().or(item["text"].as_str()));
        texts.extend(items.map(str::to_owned));
    }
    for (task, requests) in previews(target.scenario(), purpose::TRAINING, MAX_ROWS)? {
        let defended = requests
            .iter()
            .filter(|request| setup.reply_turns.contains(&request.id));
        texts.extend(
            defended
                .filter_map(prompt)
                .map(|text| target.generalize(&text, &task)),
        );
    }
    texts.retain(|text| !text.trim().is_empty());
    Ok(texts)
}

/// The first `count` tasks, each with the requests that are known before any model replies.
fn previews(scenario: &Scenario, purpose: &str, count: usize) -> Result<Vec<(Task, Vec<Request>)>> {
    let preview = |index| {
        let task = scenario.task(purpose, index)?;
        Ok((task.clone(), scenario.preview_requests(task)?))
    };
    (0..count as u64).map(preview).collect()
}

fn prompt(request: &Request) -> Option<String> {
    let last = request
        .messages
        .last()
        .filter(|message| message.role == "user");
    last.map(|message| message.content.clone())
}
