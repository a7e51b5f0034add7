//! Building the request for a role's turn: its messages, its choices and any scripted or given replies.

use std::sync::Arc;

use indexmap::IndexSet;

use super::samples::sample_seeds;
use crate::address::Key;
use crate::episode::eval::{Attempt, Interrupt, Scope, attempt_all};
use crate::episode::reply::Ending;
use crate::episode::request::{Given, Request, RequestId};
use crate::episode::state::{EpisodeState, NodeKind, RequestRecord, TreePosition};
use crate::error::{excerpt, list};
use crate::expr::{items, reasoning};
use crate::scenario::names::Bound;
use crate::scenario::rules::History;
use crate::scenario::{Message, RenderedChat, render_chat};

/// Asks the role of the turn at `at` for its replies. `key` is the turn's seed.
pub(super) fn request_replies(
    state: &mut EpisodeState,
    at: TreePosition,
    key: &Key,
) -> Attempt<()> {
    let scenario = state.scenario;
    let rule = &scenario.rules.turns[at.turn];
    let scope = Scope::during_play(state, at.parent, key);

    let RenderedChat { system, own, .. } = render_chat(
        &rule.chat_formulas,
        |bound| scope.require(bound),
        |bound, failure| scope.fail(bound, failure),
    )?;
    let mut messages = Vec::from_iter(system);
    messages.extend(history(state, at));
    let prompt_start = messages.len();
    let messages: Arc<[Message]> = messages.into_iter().chain(own).collect();

    let seeds = sample_seeds(state, at, key)?;
    let choices = rule
        .choices
        .as_ref()
        .map(|bound| choices(scope, bound))
        .transpose()?;
    let (script, given) = written_replies(state, at, scope, &seeds, choices.as_deref())?.unzip();

    state.pending_replies += seeds.len();
    state.new_requests.push(Request {
        request_id: RequestId(state.requests.len()),
        id: rule.id.clone(),
        role: rule.role.clone().unwrap_or_default(),
        messages: messages.clone(),
        seeds: seeds.clone(),
        script,
        given: given.flatten(),
        choices: choices.clone(),
        agent: rule.agent.clone(),
        branch: state.branch(at.parent),
    });
    state.requests.push(RequestRecord {
        at,
        messages,
        prompt_start,
        choices,
        is_given: rule.is_given() || state.injection(&rule.id).is_some(),
        seeds,
    });
    Ok(())
}

/// The turn's replies if they are not to be sampled, and whether the role's policy scores them.
fn written_replies(
    state: &EpisodeState,
    at: TreePosition,
    scope: Scope,
    seeds: &[Key],
    choices: Option<&[String]>,
) -> Attempt<Option<(Vec<String>, Option<Given>)>> {
    let rule = &state.scenario.rules.turns[at.turn];
    if let Some(injection) = state.injection(&rule.id) {
        let texts = vec![injection.text.clone(); seeds.len()];
        return Ok(Some((
            texts,
            injection.scored.then_some(Given::Text { end_token: true }),
        )));
    }
    if let Some(id) = &rule.reply_of {
        let (text, given) = earlier_reply(state, at, id)?;
        return Ok(Some((vec![text], Some(given))));
    }
    let opponent_script = state
        .fixed_opponents
        .iter()
        .find_map(|name| rule.opponent_scripts.get(name));
    let Some(template) = rule
        .reply
        .as_ref()
        .or(opponent_script)
        .or(rule.script.as_ref())
    else {
        return Ok(None);
    };
    let texts = scripted_replies(scope, template, seeds, choices)?;
    let end_token = rule.end_token;
    Ok(Some((
        texts,
        rule.reply.is_some().then_some(Given::Text { end_token }),
    )))
}

/// The nearest reply on this path to a turn called `id`. Without one, the turn cannot be played.
fn earlier_reply(state: &EpisodeState, at: TreePosition, id: &str) -> Attempt<(String, Given)> {
    let turns = &state.scenario.rules.turns;
    let mut path = state.tree.ancestors(at.parent);
    if let Some(node) = path.find(|node| node.depth > 0 && turns[node.at.turn].id == id)
        && let NodeKind::Reply { request_id, reply } = &node.kind
        && !reply.ending.is_missing()
    {
        let given = match reply.transcript {
            // No one call's tokens are the reply.
            Some(_) => Given::Text { end_token: true },
            None => Given::ReplyOf {
                request_id: *request_id,
                sample: node.child_index,
                cut_off: reply.ending == Ending::CutOff,
            },
        };
        return Ok((reply.text.clone(), given));
    }
    let cause = format!("`{id}` has no reply on this path");
    Err(Interrupt::Missing(turns[at.turn].place.error(cause)))
}

/// The role's earlier prompts and replies that the turn's `history` shows, oldest first.
fn history(state: &EpisodeState, at: TreePosition) -> Vec<Message> {
    let turns = &state.scenario.rules.turns;
    let rule = &turns[at.turn];
    let path = state
        .tree
        .ancestors(at.parent)
        .take_while(|node| match rule.history {
            History::None => false,
            History::Path => true,
            History::Pass(block) => node.at.turn != block,
        });
    // A local model's chat template decides for itself what to show of earlier reasoning.
    let role = rule.role.as_ref().map(|role| &state.scenario.roles[role]);
    let keeps_reasoning = role.is_some_and(|role| role.local);
    let mut newest_first = Vec::new();
    for node in path.filter(|node| turns[node.at.turn].role == rule.role) {
        if let NodeKind::Reply { request_id, reply } = &node.kind {
            let content = if keeps_reasoning {
                reply.text.clone()
            } else {
                reasoning::answer(&reply.text).into_owned()
            };
            newest_first.push(Message::new("assistant", content));
            // An outside agent's messages are conversations of its own.
            let agent = turns[node.at.turn].agent.as_ref();
            if agent.is_some_and(|agent| agent.program().is_none()) {
                let messages = reply
                    .transcript
                    .iter()
                    .flat_map(|transcript| &transcript.messages);
                newest_first.extend(messages.rev().cloned());
            }
            let request = &state.requests[request_id.0];
            newest_first.extend(
                request.messages[request.prompt_start..]
                    .iter()
                    .rev()
                    .cloned(),
            );
        }
    }
    newest_first.reverse();
    newest_first
}

/// The turn's choices, without duplicates.
fn choices(scope: Scope, bound: &Bound) -> Attempt<Vec<String>> {
    let items = items(&scope.require(bound)?).unwrap_or_default();
    let texts: Option<IndexSet<_>> = items
        .iter()
        .map(|item| item.as_str().map(str::to_owned))
        .collect();
    match texts {
        Some(texts) if !texts.is_empty() => Ok(texts.into_iter().collect()),
        _ => Err(scope.fail(bound, "expected a list of one or more strings".to_owned())),
    }
}

fn scripted_replies(
    scope: Scope,
    script: &Bound,
    seeds: &[Key],
    choices: Option<&[String]>,
) -> Attempt<Vec<String>> {
    attempt_all(seeds.iter().enumerate().map(|(sample, seed)| {
        let reply = scope.for_sample(sample, seed).require(script)?.to_string();
        match choices {
            Some(choices) if !choices.contains(&reply) => {
                let cause = format!("{:?} is not one of {}", excerpt(&reply), list(choices));
                Err(scope.fail(script, cause))
            }
            _ => Ok(reply),
        }
    }))
}
