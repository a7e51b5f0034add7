//! What each scored turn brings to the advantage terms: its value, its group and its weight.
//!
//! The engine compares the turns of each group, and computes the advantages themselves.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use super::complete::CompleteEpisode;
use super::outcome::{AdvantageInput, CriticInput, Turn};
use crate::episode::eval::{Attempt, Scope, attempt_all};
use crate::episode::state::NodeKind;
use crate::expr::is_missing;
use crate::scenario::{AdvantageTerm, GroupBy, Membership};

/// One turn's value in one term.
struct TermValue<'a> {
    /// The turn's index in the outcome.
    turn: usize,
    node: usize,
    membership: &'a Membership,
    value: f64,
    /// As in [`CriticInput`].
    next: Vec<(usize, f64)>,
}

/// The return from a node on: a number, plus a share of that of each of some turns.
#[derive(Clone, Default)]
struct Return {
    known: f64,
    turns: Vec<(usize, f64)>,
}

/// Fills in the advantage inputs of the turns. `nodes` has each turn's node.
pub(super) fn add_advantage_inputs(
    episode: &CompleteEpisode,
    turns: &mut [Turn],
    nodes: &[usize],
) -> Attempt<()> {
    let mut values = term_values(episode, turns, nodes)?;
    apply_discounts(episode, turns, &mut values);
    values.retain(|value| turns[value.turn].learn);
    let inputs = attempt_all(
        values
            .iter()
            .map(|value| advantage_input(episode, &turns[value.turn], value)),
    )?;
    for (value, input) in values.iter().zip(inputs) {
        turns[value.turn].advantage_inputs.push(input);
    }
    Ok(())
}

/// A turn's value in a term is its reward, or the term's `of`. If that is `none`, the turn is left out.
fn term_values<'a>(
    episode: &CompleteEpisode<'a>,
    turns: &[Turn],
    nodes: &[usize],
) -> Attempt<Vec<TermValue<'a>>> {
    let terms = &episode.state.scenario.terms;
    let mut attempts = Vec::new();
    for (turn, &node) in nodes.iter().enumerate() {
        let Turn { reward, learn, .. } = turns[turn];
        if reward.is_none() {
            continue;
        }
        for membership in &episode.rule(node).memberships {
            // A turn that is not trained still adds to the returns of the turns before it.
            if learn || terms[membership.term].discount > 0.0 {
                let value = match &membership.of {
                    Some(of) => episode.scope(node).number(of),
                    None => Ok(reward),
                };
                attempts.push(value.map(|value| {
                    Some(TermValue {
                        turn,
                        node,
                        membership,
                        value: value?,
                        next: Vec::new(),
                    })
                }));
            }
        }
    }
    Ok(attempt_all(attempts)?.into_iter().flatten().collect())
}

/// Replaces the values by discounted returns, separately for each term and each role.
fn apply_discounts(episode: &CompleteEpisode, turns: &[Turn], values: &mut [TermValue]) {
    let terms = &episode.state.scenario.terms;
    if !terms.iter().any(|term| term.discount > 0.0) {
        return;
    }
    let mut by_term_and_role: HashMap<_, HashMap<_, _>> = HashMap::new();
    for value in values {
        by_term_and_role
            .entry((value.membership.term, &turns[value.turn].role))
            .or_default()
            .insert(value.node, value);
    }
    for ((term, _), values) in by_term_and_role {
        discount_returns(episode, &terms[term], turns, values);
    }
}

/// Turns one role's values, given by node, into returns. Each gains `discount` times the return of the
/// role's next turn, averaged over the branches that go on from it. A critic estimates the returns of
/// trained turns, so for it those are only listed.
fn discount_returns(
    episode: &CompleteEpisode,
    term: &AdvantageTerm,
    turns: &[Turn],
    mut values: HashMap<usize, &mut TermValue>,
) {
    let tree = &episode.state.tree;
    let mut returns = vec![Return::default(); tree.nodes.len()];
    for &node in episode.index.order.iter().rev() {
        let mut successors = tree.nodes[node].children.clone();
        successors.retain(|&child| !tree.nodes[child].dropped);
        match tree.nodes[node].kind {
            // A split's last child is its join, which is reached through the passes instead.
            NodeKind::Split { .. } if successors.len() > 1 => drop(successors.pop()),
            _ if successors.is_empty() => successors.extend(tree.next_join(node)),
            _ => {}
        }
        let branches = successors.len().max(1) as f64;
        let total: f64 = successors.iter().map(|&next| returns[next].known).sum();
        let later = successors.iter().flat_map(|&next| &returns[next].turns);
        // The passes of a parallel block all lead to the same turns.
        let mut shares = BTreeMap::<_, f64>::new();
        for &(turn, share) in later {
            *shares.entry(turn).or_default() += share / branches;
        }
        returns[node] = Return {
            known: total / branches,
            turns: shares.into_iter().collect(),
        };
        if let Some(value) = values.get_mut(&node) {
            let own = &mut returns[node];
            value.value += term.discount * own.known;
            own.known = value.value;
            own.turns
                .iter_mut()
                .for_each(|(_, share)| *share *= term.discount);
            if term.critic.is_some() && turns[value.turn].learn {
                let estimated = Return {
                    known: 0.0,
                    turns: vec![(value.turn, 1.0)],
                };
                value.next = std::mem::replace(own, estimated).turns;
            }
        }
    }
}

fn advantage_input(
    episode: &CompleteEpisode,
    turn: &Turn,
    value: &TermValue,
) -> Attempt<AdvantageInput> {
    let membership = value.membership;
    let scope = episode.scope(value.node);
    Ok(AdvantageInput {
        term: membership.term,
        group: group_key(episode, turn, value.node, &membership.by)?,
        value: value.value,
        among: match &membership.among {
            Some(among) => scope.condition(among)?,
            None => true,
        },
        weight: match &membership.weight {
            Some(weight) => scope.number(weight)?.unwrap_or(0.0),
            None => 1.0,
        },
        critic: critic_input(episode, value)?,
    })
}

fn critic_input(episode: &CompleteEpisode, value: &TermValue) -> Attempt<Option<CriticInput>> {
    let Some(bound) = &value.membership.lambda else {
        return Ok(None);
    };
    let scope = episode.scope(value.node);
    let lambda = match &episode.state.tree.nodes[value.node].kind {
        // A script's or a server's reply has no tokens to count, and is not trained.
        NodeKind::Reply { reply, .. } if reply.figures.is_none() => 1.0,
        _ => scope.number(bound)?.unwrap_or(1.0),
    };
    if !(0.0..=1.0).contains(&lambda) {
        return Err(scope.fail(bound, format!("it is {lambda}, and must be from 0 to 1")));
    }
    // The turn's own node has its reply, and a seed that differs from sample to sample.
    let tree = &episode.state.tree;
    let parent = tree.nodes[value.node].at.parent;
    let before = Scope::during_play(episode.state, parent, &tree.nodes[parent].key);
    let sees = value
        .membership
        .sees
        .as_ref()
        .map(|sees| before.evaluate(sees));
    Ok(Some(CriticInput {
        lambda,
        sees: sees
            .transpose()?
            .filter(|text| !is_missing(text))
            .map(|text| text.to_string()),
        next: value.next.clone(),
    }))
}

/// A text that is equal for turns that agree on every one of `keys`. Checkpoints store moving
/// baselines under it, so its format must not change.
fn group_key(
    episode: &CompleteEpisode,
    turn: &Turn,
    node: usize,
    keys: &[GroupBy],
) -> Attempt<String> {
    let tree = &episode.state.tree;
    let mut group = String::new();
    for key in keys {
        // `Debug` quotes texts, so that different lists of values never give the same group.
        let _ = match key {
            GroupBy::Fork => write!(
                group,
                "{:?} ",
                turn.fork.map(|fork| (episode.state.number, fork))
            ),
            GroupBy::Episode => write!(group, "{} ", episode.state.number),
            GroupBy::Task => write!(group, "{:?} ", episode.state.task.fields),
            GroupBy::State => write!(group, "{:?} ", turn.messages),
            GroupBy::Turn => {
                let passes = tree.enclosing_passes(tree.nodes[node].at);
                let passes: Vec<_> = passes.map(|pass| pass.index).collect();
                write!(group, "{:?} {passes:?} ", turn.id)
            }
            GroupBy::Fixed(name) => write!(group, "{name:?} "),
            GroupBy::Value(bound) => write!(group, "{:?} ", episode.scope(node).evaluate(bound)?),
        };
    }
    Ok(group)
}
