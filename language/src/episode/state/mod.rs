//! An episode's data. Start with [`EpisodeState`] and its [`Tree`].

mod binding;
mod game;
mod index;
mod tree;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use minijinja::Value;

use super::request::{Injection, Intervention, Request};
use crate::address::{Address, Key};
use crate::data::Task;
use crate::error::Error;
use crate::expr::{Calls, Failure};
use crate::scenario::names::Bound;
use crate::scenario::{Message, Pools, Scenario};

pub(super) use binding::{View, reply_binding, this_binding};
pub(super) use game::{GameState, NextToAsk};
pub(super) use index::TreeIndex;
pub(super) use tree::{NodeKind, Pass, ROOT, Tree, TreeNode, TreePosition};

/// What an episode is played with, besides its scenario and its task.
#[derive(Clone)]
pub struct EpisodeOptions<'a> {
    /// The value of `step` in formulas.
    pub step: u64,
    /// Determines every random draw.
    pub address: Address<'a>,
    /// The fixed opponents whose scripts take the place of their roles' players.
    pub fixed_opponents: Vec<String>,
    /// Set if the episode is an audit's.
    pub intervention: Option<Intervention>,
    /// The pools as they were at the start of the step.
    pub pools: &'a Pools,
    /// Whether every turn has one sample, whatever the scenario says.
    pub single_sample: bool,
    /// Once this is set, the episode's next evaluation fails, so that a long step can be interrupted.
    pub stop: Option<&'a Arc<AtomicBool>>,
}

impl<'a> EpisodeOptions<'a> {
    /// The scenario as it is written: its pools' initial contents, its samples and no fixed opponents.
    pub(super) fn new(scenario: &'a Scenario, step: u64, address: Address<'a>) -> Self {
        EpisodeOptions {
            step,
            address,
            fixed_opponents: Vec::new(),
            intervention: None,
            pools: &scenario.pools,
            single_sample: false,
            stop: None,
        }
    }
}

pub(super) struct EpisodeState<'s> {
    pub(super) scenario: &'s Scenario,
    pub(super) task: Task,
    pub(super) step: u64,
    /// Its number among the episodes of the step.
    pub(super) number: u64,
    pub(super) pools: Value,
    pub(super) fixed_opponents: Vec<String>,
    pub(super) intervention: Option<Intervention>,
    pub(super) single_sample: bool,
    pub(super) stop: Option<Arc<AtomicBool>>,

    pub(super) tree: Tree,
    /// Every request made so far, by its id.
    pub(super) requests: Vec<RequestRecord>,
    /// The requests that have not been handed out yet.
    pub(super) new_requests: Vec<Request>,
    /// How many replies have been asked for and not yet given.
    pub(super) pending_replies: usize,
    pub(super) calls: Calls,
    /// Used only if the scenario has a `[game]`.
    pub(super) game: GameState,
}

/// What an episode keeps of a request.
pub(super) struct RequestRecord {
    pub(super) at: TreePosition,
    pub(super) messages: Arc<[Message]>,
    /// Where the turn's own messages start, after the system prompt and the history.
    pub(super) prompt_start: usize,
    pub(super) choices: Option<Vec<String>>,
    pub(super) is_given: bool,
    /// One for each sample. They move into the tree with the replies.
    pub(super) seeds: Vec<Key>,
}

impl RequestRecord {
    pub(super) fn is_pending(&self) -> bool {
        !self.seeds.is_empty()
    }
}

impl<'s> EpisodeState<'s> {
    pub(super) fn new(scenario: &'s Scenario, task: Task, options: EpisodeOptions) -> Self {
        EpisodeState {
            scenario,
            task,
            step: options.step,
            number: options.address.episode,
            pools: options.pools.value(),
            fixed_opponents: options.fixed_opponents,
            single_sample: options.single_sample || options.intervention.is_some(),
            intervention: options.intervention,
            stop: options.stop.cloned(),
            tree: Tree::new(options.address.key(&[])),
            requests: Vec::new(),
            new_requests: Vec::new(),
            pending_replies: 0,
            calls: Calls::default(),
            game: GameState::default(),
        }
    }

    /// The reply that an audit gives to the next turn with this id.
    pub(super) fn injection(&self, turn: &str) -> Option<&Injection> {
        let mut injections = self.intervention.as_ref()?.injections.iter();
        let turns = &self.scenario.rules.turns;
        let is_first = || {
            self.requests
                .iter()
                .all(|request| turns[request.at.turn].id != turn)
        };
        injections.find(|injection| injection.turn == turn && (!injection.once || is_first()))
    }

    /// The branch that `node` is on. Only a function that keeps state needs to know it.
    pub(super) fn branch(&self, node: usize) -> Vec<Key> {
        match self.scenario.keeps_state() {
            true => self.tree.branch(node),
            false => Vec::new(),
        }
    }

    /// Adds the step and the task to an error.
    pub(super) fn with_context(&self, error: Error) -> Error {
        error.during(self.scenario.error_context(&self.task, self.step))
    }

    /// The error of a formula that failed in this episode.
    pub(super) fn formula_error(&self, formula: &Bound, failure: impl Into<Failure>) -> Error {
        self.with_context(self.task.error(formula, failure.into()))
    }
}
