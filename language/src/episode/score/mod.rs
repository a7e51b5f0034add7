//! Scoring the complete trees of a step.
//!
//! [`score`] first binds the scenario's `score` values, and then makes each episode's [`Outcome`]:
//! `turns` gives every reply its reward, `advantage` says which groups it is compared in, and `summary`
//! adds what belongs to the whole episode.

mod advantage;
mod complete;
mod outcome;
mod summary;
mod teacher;
mod turns;

use minijinja::Value;

use super::eval::{Attempt, StepBindings, attempt_all};
use super::state::{EpisodeState, NodeKind, TreeIndex};
use crate::scenario::names::Name;
use complete::CompleteEpisode;

pub use outcome::{AdvantageInput, CriticInput, NamedValue, Outcome, Turn};
pub use teacher::Teacher;

/// Scores episodes of one scenario. Unless they are the `whole_step`, every formula that reads `batch`
/// stays pending.
pub(super) fn score(states: &mut [&mut EpisodeState], whole_step: bool) -> Attempt<Vec<Outcome>> {
    let Some(scenario) = states.first().map(|state| state.scenario) else {
        return Ok(Vec::new());
    };
    let rules = &scenario.rules;
    let mut requests = states.iter().flat_map(|state| &state.requests);
    if let Some(request) = requests.find(|request| request.is_pending()) {
        let key = ["turns", &rules.turns[request.at.turn].id];
        return Err(scenario
            .error_at(&key, "the episode ended before this turn's replies")
            .into());
    }
    let mut indexes: Vec<_> = states
        .iter()
        .map(|state| TreeIndex::new(&state.tree, rules.names.len()))
        .collect();

    // A `score` can read an earlier one through `batch`, so each is bound in every episode before the
    // next is evaluated.
    for &name in &rules.scores {
        let step = whole_step.then(|| StepBindings::new(&rules.names, &indexes));
        let episodes = CompleteEpisode::all(states, &indexes, step.as_ref());
        let values = attempt_all(episodes.map(|episode| evaluate_score(&episode, name)))?;
        for ((state, index), values) in states.iter_mut().zip(&mut indexes).zip(values) {
            bind_score(state, index, name, values);
        }
    }

    let step = whole_step.then(|| StepBindings::new(&rules.names, &indexes));
    let episodes = CompleteEpisode::all(states, &indexes, step.as_ref());
    attempt_all(episodes.map(|episode| summary::outcome(&episode)))
}

/// The position and the value of each node whose turn has the `score` called `name`.
fn evaluate_score(episode: &CompleteEpisode, name: Name) -> Attempt<Vec<(usize, Value)>> {
    attempt_all(episode.played().filter_map(|(node, rule)| {
        let (_, bound) = rule.scores.iter().find(|(other, _)| *other == name)?;
        // An earlier attempt may have bound it already.
        let value = match episode.state.tree.nodes[node].binding(name) {
            Some(value) => Ok(value.clone()),
            None => episode.scope(node).evaluate(bound),
        };
        Some(value.map(|value| (episode.index.positions[node], value)))
    }))
}

/// Binds a `score` at its nodes, and as a list at the joins of the blocks that have it.
fn bind_score(
    state: &mut EpisodeState,
    index: &mut TreeIndex,
    name: Name,
    values: Vec<(usize, Value)>,
) {
    let rules = &state.scenario.rules;
    let tree = &mut state.tree;
    let block_has_score = |block: usize| {
        rules
            .names
            .within(block..rules.turns[block].end, true)
            .contains(&name)
    };
    let mut remaining = values.iter().peekable();
    // Depth-first order reaches a join after all that it gathers, including the joins of inner blocks.
    for (position, &node) in index.order.iter().enumerate() {
        let at = tree.nodes[node].at;
        let value = match tree.nodes[node].kind {
            NodeKind::Join if block_has_score(at.turn) => Some(tree.joined(at.parent, name)),
            _ => remaining
                .next_if(|(next, _)| *next == position)
                .map(|(_, value)| value.clone()),
        };
        if let Some(value) = value
            && tree.nodes[node].binding(name).is_none()
        {
            tree.nodes[node].bindings.push((name, value));
        }
    }
    index.bindings[name.0] = values;
}
