//! Which of the scenario's `[[turns]]` comes next: conditions, blocks and joins.

use std::iter::once;
use std::sync::Arc;

use minijinja::Value;

use super::prompt::request_replies;
use super::samples::{Job, add_samples, check_tree_size, sample_seeds};
use crate::address::{Key, child_key};
use crate::episode::eval::{Attempt, Interrupt, Scope};
use crate::episode::state::{EpisodeState, NodeKind, Pass, TreePosition};
use crate::error::Error;
use crate::expr::{items, missing};
use crate::scenario::names::Bound;
use crate::scenario::rules::Block;

/// Moves one branch on from `at` until it starts a turn or a pass, reaches a join, or ends.
pub(super) fn advance(state: &mut EpisodeState, mut at: TreePosition) -> Attempt<Vec<Job>> {
    let scenario = state.scenario;
    let turns = &scenario.rules.turns;
    loop {
        // At the end of a pass, play goes to the join, to the next pass, or out of the block.
        if let Some(pass) = at.pass.map(|pass| &state.tree.passes[pass])
            && at.turn == turns[pass.block].end
            && let Some(block) = &turns[pass.block].block
        {
            if block.parallel
                && let Some(split) = pass.split
            {
                return Ok(Vec::from_iter(end_branch(state, split, Some(at.parent))));
            }
            let block_start = TreePosition {
                turn: pass.block,
                pass: pass.outer,
                ..at
            };
            let next = pass.index + 1;
            if next < pass.items.len() && !until_holds(state, block, block_start)? {
                let items = pass.items.clone();
                let split = state.tree.enclosing_split(block_start);
                return Ok(vec![start_pass(state, block_start, items, next, split)?]);
            }
            at.pass = block_start.pass;
            continue;
        }

        let Some(rule) = turns.get(at.turn) else {
            state.tree.nodes[at.parent].is_final = true;
            return Ok(Vec::new());
        };
        let key = child_key(&state.tree.nodes[at.parent].key, &rule.id, 0);
        if state
            .intervention
            .as_ref()
            .is_some_and(|intervention| at.turn >= intervention.end)
        {
            return Ok(vec![leave_unplayed(state, at, key)?]);
        }
        match start_turn(state, at, key) {
            Ok(Some(jobs)) => return Ok(jobs),
            Ok(None) => at.turn = rule.end,
            Err(Interrupt::Missing(_)) => return Ok(vec![leave_unplayed(state, at, key)?]),
            Err(other) => return Err(other),
        }
    }
}

/// Starts the turn or the block at `at`. Returns `None` if its `when` skips it.
fn start_turn(state: &mut EpisodeState, at: TreePosition, key: Key) -> Attempt<Option<Vec<Job>>> {
    let scenario = state.scenario;
    let rule = &scenario.rules.turns[at.turn];
    if let Some(when) = &rule.when
        && !condition_holds(state, when, at)?
    {
        return Ok(None);
    }
    if let Some(block) = &rule.block {
        return start_block(state, at, block, key).map(Some);
    }
    if rule.role.is_some() {
        request_replies(state, at, &key)?;
        return Ok(Some(Vec::new()));
    }
    // A turn without a role needs no reply. Its text is its prompt.
    let text = match &rule.chat_formulas.prompt {
        Some(prompt) => Scope::during_play(state, at.parent, &key).require(prompt)?,
        None => Value::from(""),
    };
    let seeds = sample_seeds(state, at, &key)?;
    let samples = seeds
        .into_iter()
        .map(|seed| (NodeKind::Roleless, seed, text.clone()));
    Ok(Some(vec![add_samples(state, at, samples)]))
}

/// Goes past the turn or the block at `at`, and makes each of its names missing.
fn leave_unplayed(state: &mut EpisodeState, at: TreePosition, key: Key) -> Result<Job, Error> {
    check_tree_size(state, at, 1)?;
    let rules = &state.scenario.rules;
    let end = rules.turns[at.turn].end;
    let names = rules.names.within(at.turn..end, false);
    let bindings = names.into_iter().map(|name| (name, missing())).collect();
    let parent = state.tree.add(at, NodeKind::Unplayed, key, bindings);
    Ok(Job::Advance(TreePosition {
        parent,
        turn: end,
        ..at
    }))
}

fn condition_holds(state: &EpisodeState, condition: &Bound, at: TreePosition) -> Attempt<bool> {
    // Several conditions can be tested at one node, even for turns that share an id. The seed therefore
    // comes from the turn's index.
    let seed = child_key(
        &state.tree.nodes[at.parent].key,
        "$condition",
        at.turn as u64,
    );
    Scope::during_play(state, at.parent, &seed).require_condition(condition)
}

/// Whether the block's `until` ends it. One that is missing does not.
fn until_holds(state: &EpisodeState, block: &Block, at: TreePosition) -> Attempt<bool> {
    let Some(until) = &block.until else {
        return Ok(false);
    };
    match condition_holds(state, until, at) {
        Err(Interrupt::Missing(_)) => Ok(false),
        holds => holds,
    }
}

fn start_block(
    state: &mut EpisodeState,
    at: TreePosition,
    block: &Block,
    key: Key,
) -> Attempt<Vec<Job>> {
    let items: Arc<[Value]> = match &block.each {
        Some(each) => {
            let scope = Scope::during_play(state, at.parent, &key);
            let list = scope.require(each)?;
            items(&list)
                .map_err(|failure| scope.fail(each, failure))?
                .into()
        }
        None => [0.into()].into(),
    };
    if block.parallel {
        return Ok(start_parallel_passes(state, at, items, key)?);
    }
    if items.is_empty() {
        let turn = state.scenario.rules.turns[at.turn].end;
        return Ok(vec![Job::Advance(TreePosition { turn, ..at })]);
    }
    let split = state.tree.enclosing_split(at);
    Ok(vec![start_pass(state, at, items, 0, split)?])
}

fn start_parallel_passes(
    state: &mut EpisodeState,
    at: TreePosition,
    items: Arc<[Value]>,
    key: Key,
) -> Result<Vec<Job>, Error> {
    // This function counts as one more branch, so that a block without passes gets its join too.
    let kind = NodeKind::Split {
        running: items.len() + 1,
        branch_ends: Vec::new(),
    };
    let split = state.tree.add(at, kind, key, Vec::new());
    let at = TreePosition {
        parent: split,
        ..at
    };
    let mut jobs = Vec::new();
    for index in 0..items.len() {
        jobs.push(start_pass(state, at, items.clone(), index, Some(split))?);
    }
    jobs.extend(end_branch(state, split, None));
    Ok(jobs)
}

/// Starts the pass for `items[index]`. `at` points to the block itself, from outside it.
fn start_pass(
    state: &mut EpisodeState,
    at: TreePosition,
    items: Arc<[Value]>,
    index: usize,
    split: Option<usize>,
) -> Result<Job, Error> {
    check_tree_size(state, at, 1)?;
    let key = child_key(&state.tree.nodes[at.parent].key, "$pass", index as u64);
    let item = items[index].clone();
    let pass = Some(state.tree.passes.len());
    state.tree.passes.push(Pass {
        block: at.turn,
        items,
        index,
        outer: at.pass,
        split,
    });
    Ok(add_samples(
        state,
        TreePosition { pass, ..at },
        once((NodeKind::Roleless, key, item)),
    ))
}

/// Records that a branch of a parallel block has ended at `last_node`. Once no branch is running, it
/// adds the join, which has the values of them all, and play goes on from there.
fn end_branch(state: &mut EpisodeState, split: usize, last_node: Option<usize>) -> Option<Job> {
    let tree = &mut state.tree;
    let NodeKind::Split {
        running,
        branch_ends,
    } = &mut tree.nodes[split].kind
    else {
        return None;
    };
    branch_ends.extend(last_node);
    *running -= 1;
    if *running > 0 {
        return None;
    }
    // Branches end in the order of their replies, which must not show in the join's lists.
    let mut branch_ends = std::mem::take(branch_ends);
    branch_ends.sort_by_cached_key(|&node| tree.sort_key(node));
    tree.nodes[split].kind = NodeKind::Split {
        running: 0,
        branch_ends,
    };

    let at = TreePosition {
        parent: split,
        ..tree.nodes[split].at
    };
    let rules = &state.scenario.rules;
    let end = rules.turns[at.turn].end;
    let names = rules.names.within(at.turn..end, false);
    let bindings = names
        .into_iter()
        .map(|name| (name, tree.joined(split, name)))
        .collect();
    let key = child_key(&tree.nodes[split].key, "$join", 0);
    let parent = tree.add(at, NodeKind::Join, key, bindings);
    Some(Job::Advance(TreePosition {
        parent,
        turn: end,
        ..at
    }))
}
