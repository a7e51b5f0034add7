//! Scoring each reply: its reward, and the flags that the logs count.

use minijinja::Value;

use super::advantage::add_advantage_inputs;
use super::complete::CompleteEpisode;
use super::outcome::Turn;
use super::teacher;
use crate::episode::eval::{Attempt, Scope, attempt_all};
use crate::episode::reply::Reply;
use crate::episode::request::RequestId;
use crate::episode::state::{NodeKind, TreeNode, View};
use crate::error::Error;
use crate::expr::{Failure, is_missing, items, to_bool};
use crate::scenario::Scenario;
use crate::scenario::names::{Bound, Name};
use crate::scenario::rules::TurnRule;

/// A reply in the tree, before it is scored.
struct ReplyNode<'a> {
    node: usize,
    request_id: RequestId,
    reply: &'a Reply,
    /// The index, among the episode's replies, of the nearest one above it.
    parent: Option<usize>,
}

/// A [`Turn`] for each reply, in depth-first order.
pub(super) fn score_turns(episode: &CompleteEpisode) -> Attempt<Vec<Turn>> {
    let replies = reply_nodes(episode);
    let mut turns = attempt_all(replies.iter().map(|reply| score_turn(episode, reply)))?;
    let nodes: Vec<_> = replies.iter().map(|reply| reply.node).collect();
    add_advantage_inputs(episode, &mut turns, &nodes)?;
    Ok(turns)
}

fn reply_nodes<'a>(episode: &CompleteEpisode<'a>) -> Vec<ReplyNode<'a>> {
    let nodes = &episode.state.tree.nodes;
    let mut replies = Vec::new();
    // For each node, the index of the nearest reply at or above it.
    let mut nearest_reply = vec![None; nodes.len()];
    for &node in &episode.index.order {
        let parent = nearest_reply[nodes[node].at.parent];
        nearest_reply[node] = parent;
        if let NodeKind::Reply { request_id, reply } = &nodes[node].kind {
            nearest_reply[node] = Some(replies.len());
            replies.push(ReplyNode {
                node,
                request_id: *request_id,
                reply,
                parent,
            });
        }
    }
    replies
}

fn score_turn(episode: &CompleteEpisode, played: &ReplyNode) -> Attempt<Turn> {
    let state = episode.state;
    let node = &state.tree.nodes[played.node];
    let rule = episode.rule(played.node);
    let scope = episode.scope(played.node);
    let reward = match &rule.reward {
        Some(reward) if state.intervention.is_none() => scope.number(reward)?,
        _ => None,
    };
    // Evaluations, audits, scripts and servers train nothing, and a teacher's prompt may make calls.
    let is_training = state.intervention.is_none()
        && state.scenario.evaluation.is_none()
        && played.reply.figures.is_some();
    let teacher = match &rule.teacher {
        Some(teacher) if is_training => teacher::evaluate(teacher, &scope, state.scenario)?,
        _ => None,
    };
    let has_signal =
        reward.is_some() || teacher.as_ref().is_some_and(|teacher| teacher.distil > 0.0);
    let learn = match &rule.learn {
        Some(learn) if has_signal => scope.condition(learn)?,
        _ => has_signal,
    };
    let clip = match &rule.clip {
        Some(clip) if learn && is_training => clip_range(clip, &scope)?,
        _ => None,
    };
    // The reply and its `let` values, without the `score` values that follow them.
    let parsed = &node.bindings[..=rule.lets.len()];
    let is_unread = |(_, value): &(Name, Value)| value.is_none() || is_missing(value);
    Ok(Turn {
        request_id: played.request_id,
        sample: node.child_index,
        parent: played.parent,
        fork: node.fork.map(|first| episode.index.positions[first]),
        id: rule.id.clone(),
        role: rule.role.clone().unwrap_or_default(),
        messages: state.requests[played.request_id.0].messages.clone(),
        text: played.reply.text.clone(),
        ending: played.reply.ending,
        transcript: played.reply.transcript.clone(),
        given: state.requests[played.request_id.0].is_given,
        undecided: is_undecided(rule, parsed),
        reward,
        unscored: rule.reward.is_some().then_some(reward.is_none()),
        unread: (!rule.lets.is_empty() || rule.choices.is_some())
            .then(|| parsed.iter().any(is_unread)),
        learn,
        teacher: teacher.map(Box::new),
        clip,
        breach: is_breach(state.scenario, node)?,
        advantage_inputs: Vec::new(),
    })
}

fn clip_range(bound: &Bound, scope: &Scope) -> Attempt<Option<[f64; 2]>> {
    let value = scope.evaluate(bound)?;
    if value.is_none() || is_missing(&value) {
        return Ok(None);
    }
    let bounds = match items(&value) {
        Ok(bounds) => Vec::from_iter(bounds),
        Err(_) => vec![value; 2],
    };
    match Vec::from_iter(bounds.into_iter().map(f64::try_from))[..] {
        [Ok(lower @ 0.0..=1.0), Ok(upper @ 0.0..)] => Ok(Some([lower, upper])),
        _ => {
            let cause =
                "it must be a number from 0 to 1, or a lower and an upper one like [0.2, 0.28]";
            Err(scope.fail(bound, cause.to_owned()))
        }
    }
}

/// `None` unless the turn gives a verdict. `parsed` has its reply and then its `let` values.
fn is_undecided(rule: &TurnRule, parsed: &[(Name, Value)]) -> Option<bool> {
    if rule.choices.is_some() {
        return Some(is_missing(&parsed[0].1));
    }
    if rule.reward.is_some() {
        return None;
    }
    // A judge that gives a grade is recognized by a `let` that is exactly `number(ID)`.
    let is_grade = |bound: &Bound| {
        let argument = bound.formula.source.trim().strip_prefix("number(");
        argument.and_then(|rest| rest.strip_suffix(')')) == Some(&rule.id)
    };
    let grade = rule.lets.iter().position(|(_, bound)| is_grade(bound))?;
    Some(parsed[grade + 1].1.is_none())
}

fn is_breach(scenario: &Scenario, node: &TreeNode) -> Result<bool, Error> {
    let Some(binding) = scenario.breach.and_then(|name| node.binding(name)) else {
        return Ok(false);
    };
    to_bool(&View::Answer.value(binding))
        .map_err(|error| scenario.error_at(&["report", "breach"], Failure::from(error).cause))
}
