//! Trying as much of a scenario as can be tried without a model's replies, so that a bad prompt or a bad
//! row fails before the run and not hours into it.

use std::collections::HashSet;

use coevo_agents::{Chat, ChatMessage, MAX_INSTANCES};
use coevo_language::{Function, Scenario};

use super::convert::{encode_example, to_chat};
use super::models::Models;
use super::purpose;
use crate::Result;

/// How many tasks or examples are tried: enough for drawn fields to vary, and few enough that a huge
/// file does not hold up the start.
fn rows_to_try(rows: Option<usize>) -> u64 {
    rows.unwrap_or(0).clamp(64, 10_000) as u64
}

pub(super) fn check(scenario: &Scenario, models: &Models) -> Result<()> {
    for function in scenario.functions.values() {
        if let Function::Search { documents, .. } = function {
            documents.texts()?;
        }
    }
    check_server_count(scenario)?;
    check_prompts(scenario, scenario, models, purpose::TRAINING)?;
    for (name, evaluation) in &scenario.evals {
        check_prompts(
            scenario,
            &evaluation.scenario,
            models,
            &purpose::evaluation(name),
        )?;
    }
    Ok(())
}

fn check_server_count(scenario: &Scenario) -> Result<()> {
    let train = &scenario.train;
    let episodes = train.tasks_per_step * (1 + train.max_staleness - train.replay) as usize;
    let Some(name) = scenario
        .process_per_episode()
        .filter(|_| episodes > MAX_INSTANCES)
    else {
        return Ok(());
    };
    let stateless = match scenario.functions[name] {
        Function::Mcp { .. } => "shared = true",
        _ => "state = false",
    };
    let cause = format!(
        "{episodes} episodes at once would each start a process for `{name}`, and the limit is \
         {MAX_INSTANCES}; if it needs no state, set `functions.{name}.{stateless}`"
    );
    Err(scenario
        .error_at(&["train", "tasks_per_step"], cause)
        .into())
}

/// `reply_of` passes token ids on, so whoever can play either turn must have the same tokenizer.
fn check_tokenizers(training: &Scenario, scenario: &Scenario, models: &Models) -> Result<()> {
    let models_of = |role: &String| {
        let entrants = training
            .league
            .iter()
            .flat_map(|league| league.entrants.values());
        let exchanges = training
            .train
            .exchange
            .iter()
            .filter(|exchange| exchange.roles.contains(role));
        let exchanged = exchanges.flat_map(|exchange| &exchange.roles);
        let policies = (scenario.roles[role].policy.iter())
            .chain(entrants.filter_map(|entrant| entrant.policies.get(role)))
            .chain(exchanged.filter_map(|role| training.roles[role].policy.as_ref()));
        let local =
            policies.filter_map(|policy| models.get_key_value(&scenario.policies[policy].model));
        local.collect::<Vec<_>>()
    };
    let turns = scenario.turns();
    for turn in &turns {
        let (Some(id), Some(role)) = (turn.get("reply_of"), &turn.role) else {
            continue;
        };
        let sources = turns.iter().filter(|source| source.id == id);
        for (from, source) in sources.flat_map(|source| &source.role).flat_map(models_of) {
            let mut own = models_of(role).into_iter();
            if let Some((to, _)) = own.find(|(_, model)| !model.shares_tokenizer_with(source)) {
                let cause = format!(
                    "`reply_of` passes tokens on, and the models `{from}` and `{to}` have different \
                     tokenizers; to pass the text, write reply = \"{{{{ {id} }}}}\""
                );
                return Err(scenario
                    .error_at(&["turns", &turn.id, "reply_of"], cause)
                    .into());
            }
        }
    }
    Ok(())
}

/// Renders and encodes the examples, and the prompts that do not depend on a model's reply.
fn check_prompts(
    training: &Scenario,
    scenario: &Scenario,
    models: &Models,
    purpose: &str,
) -> Result<()> {
    scenario.check_playable()?;
    check_tokenizers(training, scenario, models)?;
    let model_of = |policy: &str| &models[&scenario.policies[policy].model];
    let encode = |role: &str, chat: &Chat| {
        let role = &scenario.roles[role];
        match role.policy.as_ref().filter(|_| role.local) {
            Some(policy) => chat.encode(model_of(policy), role.max_tokens).map(drop),
            None => Ok(()),
        }
    };

    let shortest = Chat {
        messages: vec![ChatMessage::new("user", "a".to_owned())],
        choices: None,
        tools: None,
    };
    let free_turns = scenario
        .turns()
        .into_iter()
        .filter(|turn| turn.get("choices").is_none());
    for role in free_turns.filter_map(|turn| turn.role) {
        encode(&role, &shortest).map_err(|error| {
            let cause = format!("role `{role}` cannot take even a one-letter prompt: {error}");
            scenario.error_at(&["roles", &role, "max_tokens"], cause)
        })?;
    }

    for (role, examples) in &scenario.examples {
        let Some(policy) = scenario.policy_at(role, 1) else {
            continue;
        };
        for index in 0..rows_to_try(examples.rows()) {
            examples.get(scenario.seed, purpose::WARM_UP, index, |example| {
                encode_example(model_of(policy), example)
            })?;
        }
    }

    let mut seen = HashSet::new();
    for index in 0..rows_to_try(scenario.rows()) {
        let task = scenario.task(purpose, index)?;
        for request in scenario.preview_requests(task.clone())? {
            // An outside agent's prompt is for the program, which may show the model anything.
            let is_for_program = request
                .agent
                .as_ref()
                .is_some_and(|agent| agent.program().is_some());
            if (request.script.is_none() || request.given.is_some())
                && !is_for_program
                && seen.insert((request.role.clone(), request.messages.clone()))
            {
                encode(&request.role, &to_chat(&request)).map_err(|error| {
                    scenario.prompt_error(&task, 1, &request, error.to_string())
                })?;
            }
        }
    }
    Ok(())
}
