//! The samples of a turn: how many there are, adding them to the tree, and choosing which go on.

use std::ops::Range;

use minijinja::Value;

use crate::address::{Key, child_key};
use crate::episode::eval::{Attempt, Scope, attempt_all};
use crate::episode::reply::Reply;
use crate::episode::request::RequestId;
use crate::episode::state::{EpisodeState, NodeKind, TreePosition, reply_binding};
use crate::error::Error;
use crate::expr::describe;
use crate::scenario::rules::{MAX_PATH_LENGTH, MAX_TURNS_PER_EPISODE, TurnRule};

/// A piece of play. A job that has to wait for a call is done again from its start, so until then it
/// must change nothing that it would change a second time.
#[derive(Clone)]
pub(crate) enum Job {
    /// Finds and starts the next turn.
    Advance(TreePosition),
    /// Evaluates `let` and `keep` for these nodes, which are the samples of one turn.
    BindValues(Range<usize>),
}

/// A random seed for each sample of the turn at `at`, whose own seed is `key`.
pub(super) fn sample_seeds(state: &EpisodeState, at: TreePosition, key: &Key) -> Attempt<Vec<Key>> {
    let count = match &state.scenario.rules.turns[at.turn].samples {
        Some(samples) if !state.single_sample => {
            let scope = Scope::during_play(state, at.parent, key);
            let value = scope.require(samples)?;
            let allowed = |&count: &usize| (1..=MAX_TURNS_PER_EPISODE).contains(&(count as u64));
            value.as_usize().filter(allowed).ok_or_else(|| {
                let found = describe(&value);
                let cause = format!(
                    "expected a whole number from 1 to {MAX_TURNS_PER_EPISODE}, not {found}"
                );
                scope.fail(samples, cause)
            })?
        }
        _ => 1,
    };
    check_tree_size(state, at, count)?;
    Ok((0..count as u64)
        .map(|sample| child_key(key, "", sample))
        .collect())
}

/// Checks that the tree has room for `new_nodes` at `at`, besides the replies that it waits for.
pub(super) fn check_tree_size(
    state: &EpisodeState,
    at: TreePosition,
    new_nodes: usize,
) -> Result<(), Error> {
    // The root is not a turn.
    let turns = state.tree.nodes.len() - 1 + state.pending_replies + new_nodes;
    let cause = if turns as u64 > MAX_TURNS_PER_EPISODE {
        format!("the episode has reached the limit of {MAX_TURNS_PER_EPISODE} turns")
    } else if state.tree.nodes[at.parent].depth >= MAX_PATH_LENGTH {
        format!("a path has reached the limit of {MAX_PATH_LENGTH} turns")
    } else {
        return Ok(());
    };
    Err(state.with_context(state.scenario.rules.turns[at.turn].place.error(cause)))
}

/// Adds the replies to a request to the tree.
pub(crate) fn add_replies(
    state: &mut EpisodeState,
    request_id: RequestId,
    replies: Vec<impl Into<Reply>>,
) -> Result<Job, Error> {
    let scenario = state.scenario;
    let Some(request) = state
        .requests
        .get_mut(request_id.0)
        .filter(|request| request.is_pending())
    else {
        return Err(scenario.error_at(&["turns"], "no turn waits for this answer"));
    };
    let at = request.at;
    if replies.len() != request.seeds.len() {
        let cause = format!(
            "expected {} replies, not {}",
            request.seeds.len(),
            replies.len()
        );
        let id = &scenario.rules.turns[at.turn].id;
        return Err(scenario.error_at(&["turns", id, "samples"], cause));
    }
    let seeds = std::mem::take(&mut request.seeds);
    let choices = request.choices.take();
    state.pending_replies -= replies.len();
    let samples = replies.into_iter().zip(seeds).map(|(reply, key)| {
        let reply = reply.into();
        let value = reply_binding(&reply, choices.as_deref());
        (NodeKind::Reply { request_id, reply }, key, value)
    });
    Ok(add_samples(state, at, samples))
}

/// Adds a node for each sample of the turn at `at`. Each comes with its seed, and with the value that
/// the turn's id is bound to.
pub(super) fn add_samples(
    state: &mut EpisodeState,
    at: TreePosition,
    samples: impl ExactSizeIterator<Item = (NodeKind, Key, Value)>,
) -> Job {
    let name = state.scenario.rules.turns[at.turn].name;
    let first = state.tree.nodes.len();
    let nodes = first..first + samples.len();
    for (kind, key, value) in samples {
        let bindings = Vec::from_iter(name.map(|name| (name, value)));
        let node = state.tree.add(at, kind, key, bindings);
        if nodes.len() > 1 {
            state.tree.nodes[node].fork = Some(first);
        }
    }
    Job::BindValues(nodes)
}

/// Binds each sample's `let` values. Then every sample goes on to the next turn, or, if the turn has a
/// `keep`, only the first of those for which that is greatest.
pub(super) fn bind_values(state: &mut EpisodeState, nodes: Range<usize>) -> Attempt<Vec<Job>> {
    let scenario = state.scenario;
    let at = state.tree.nodes[nodes.start].at;
    let rule = &scenario.rules.turns[at.turn];
    let keep_values = attempt_all(nodes.clone().map(|node| bind_sample(state, node, rule)))?;
    let mut kept = nodes.clone();
    if rule.keep.is_some() {
        let better = |best, index| {
            if keep_values[index] > keep_values[best] {
                index
            } else {
                best
            }
        };
        let best = nodes.start + (0..nodes.len()).fold(0, better);
        for node in nodes {
            state.tree.nodes[node].dropped = node != best;
        }
        kept = best..best + 1;
    }
    // One branch of a parallel block has become several, and its join must wait for them all.
    if let Some(split) = state.tree.enclosing_split(at)
        && let NodeKind::Split { running, .. } = &mut state.tree.nodes[split].kind
    {
        *running += kept.len() - 1;
    }
    let turn = at.turn + 1;
    Ok(kept
        .map(|parent| Job::Advance(TreePosition { parent, turn, ..at }))
        .collect())
}

/// Binds one sample's `let` values, and returns the value of its `keep`.
fn bind_sample(state: &mut EpisodeState, node: usize, rule: &TurnRule) -> Attempt<Option<f64>> {
    let key = state.tree.nodes[node].key;
    for (name, bound) in &rule.lets {
        // An earlier attempt may have bound it already.
        if state.tree.nodes[node].binding(*name).is_none() {
            let value = Scope::during_play(state, node, &key).evaluate(bound)?;
            state.tree.nodes[node].bindings.push((*name, value));
        }
    }
    match &rule.keep {
        Some(keep) => Scope::during_play(state, node, &key).number(keep),
        None => Ok(None),
    }
}
