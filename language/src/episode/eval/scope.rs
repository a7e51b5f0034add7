//! The values of a formula's variables at one node of the tree.

use std::sync::atomic::Ordering;

use minijinja::Value;

use super::batch::StepBindings;
use super::interrupt::{Attempt, Interrupt};
use crate::address::Key;
use crate::episode::state::{EpisodeState, NodeKind, TreeIndex, View, this_binding};
use crate::expr::{Failure, Operand, is_missing, missing, score, to_bool};
use crate::scenario::names::{Bound, Name, Prefix, Reference};

/// A node of an episode's tree, as a place to evaluate formulas.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    state: &'a EpisodeState<'a>,
    node: usize,
    seed: &'a Key,
    /// The value of `sample` in a script.
    sample: usize,
    /// `None` until the tree is complete. A formula of play that looks down is refused at load time.
    index: Option<&'a TreeIndex>,
    /// `None` until every tree of the step is complete.
    step: Option<&'a StepBindings<'a>>,
}

impl<'a> Scope<'a> {
    pub(crate) fn during_play(state: &'a EpisodeState, node: usize, seed: &'a Key) -> Self {
        Scope {
            state,
            node,
            seed,
            sample: 0,
            index: None,
            step: None,
        }
    }

    pub(crate) fn after_play(
        state: &'a EpisodeState,
        node: usize,
        index: &'a TreeIndex,
        step: Option<&'a StepBindings<'a>>,
    ) -> Self {
        Scope {
            index: Some(index),
            step,
            ..Scope::during_play(state, node, &state.tree.nodes[node].key)
        }
    }

    /// The scope in which a script writes one of its turn's samples.
    pub(crate) fn for_sample(self, sample: usize, seed: &'a Key) -> Self {
        Scope {
            sample,
            seed,
            ..self
        }
    }

    /// The formula's value, which may be missing.
    pub(crate) fn evaluate(&self, bound: &Bound) -> Attempt<Value> {
        let is_batch =
            |reference: &Reference| matches!(reference, Reference::Lists(Prefix::Batch, _));
        if self.step.is_none() && bound.references.iter().any(is_batch) {
            return Err(Interrupt::Pending);
        }
        if let Some(stop) = &self.state.stop
            && stop.load(Ordering::Relaxed)
        {
            return Err(self.fail(bound, "the run was stopped".to_owned()));
        }
        let is_function = |reference: &Reference| matches!(reference, Reference::Function(_));
        let result = if bound.references.iter().any(is_function) {
            self.evaluate_with_calls(bound).ok_or(Interrupt::Pending)?
        } else {
            let values = (0..bound.references.len()).map(|index| self.variable(bound, index));
            bound.formula.evaluate(values.collect(), Some(self.seed))
        };
        result.map_err(|failure| self.fail(bound, failure))
    }

    /// The formula's value, for work that cannot go on if it is missing.
    pub(crate) fn require(&self, bound: &Bound) -> Attempt<Value> {
        let value = self.evaluate(bound)?;
        if is_missing(&value) {
            let error = self.state.formula_error(bound, Failure::missing());
            return Err(Interrupt::Missing(error));
        }
        Ok(value)
    }

    /// The formula's value as a number, or `None` if it is `none` or missing.
    pub(crate) fn number(&self, bound: &Bound) -> Attempt<Option<f64>> {
        score(&self.evaluate(bound)?).map_err(|failure| self.fail(bound, failure))
    }

    /// Whether a condition holds. One that is missing does not.
    pub(crate) fn condition(&self, bound: &Bound) -> Attempt<bool> {
        to_bool(&self.evaluate(bound)?).map_err(|error| self.fail(bound, error))
    }

    /// Whether a condition holds, for work that cannot go on if it is missing.
    pub(crate) fn require_condition(&self, bound: &Bound) -> Attempt<bool> {
        to_bool(&self.require(bound)?).map_err(|error| self.fail(bound, error))
    }

    pub(crate) fn fail(&self, bound: &Bound, failure: impl Into<Failure>) -> Interrupt {
        Interrupt::Failed(self.state.formula_error(bound, failure))
    }

    /// `None` while the formula waits for a call.
    fn evaluate_with_calls(&self, bound: &Bound) -> Option<Result<Value, Failure>> {
        let operands =
            bound
                .references
                .iter()
                .enumerate()
                .map(|(index, reference)| match reference {
                    Reference::Function(function) => Operand::Function(*function),
                    _ => Operand::Value(self.variable(bound, index)),
                });
        let branch = || self.state.branch(self.node);
        self.state
            .calls
            .evaluate(&bound.formula, self.node, self.seed, branch, operands)
    }

    /// The value of the formula's reference with this index.
    fn variable(&self, bound: &Bound, index: usize) -> Value {
        let usage = &bound.formula.usage;
        let view = if usage.mentions_reasoning_tag {
            View::FullText
        } else {
            View::Answer
        };
        let value = self.resolve(&bound.references[index], view);
        // A formula that handles `none` for a variable gets that in place of a missing value.
        if is_missing(&value)
            && let Some((name, _)) = usage.variables.get_index(index)
            && usage.handles_none.contains(name)
        {
            return Value::from(());
        }
        value
    }

    fn resolve(&self, reference: &Reference, view: View) -> Value {
        let state = self.state;
        match reference {
            Reference::Task => state.task.fields.clone(),
            Reference::Step => state.step.into(),
            Reference::Pools => state.pools.clone(),
            Reference::This => match &state.tree.nodes[self.node].kind {
                // The scenario's formulas cannot be expected to handle a reply that an audit wrote.
                NodeKind::Reply { reply, .. } if state.intervention.is_some() => {
                    this_binding(reply, missing())
                }
                NodeKind::Reply { reply, .. } => this_binding(reply, Value::from(())),
                _ => Value::UNDEFINED,
            },
            Reference::Sample => self.sample.into(),
            Reference::Constant(value) => value.clone(),
            Reference::Up(name) => view.value(&state.tree.nearest(self.node, *name)),
            Reference::Down(name) => self.list(Prefix::Below, *name, view),
            Reference::Lists(Prefix::Batch, _) => {
                self.step.map_or(Value::UNDEFINED, |step| step.batch(view))
            }
            Reference::Lists(prefix, names) => Value::from_pairs(
                names
                    .iter()
                    .map(|(word, name)| (word, self.list(*prefix, *name, view))),
            ),
            Reference::Reasoning(replies) => Value::from_pairs(
                replies
                    .iter()
                    .map(|(word, reply)| (word, self.resolve(reply, View::Reasoning))),
            ),
            Reference::Game(fact) => {
                let built_in = state.scenario.game.as_ref().and_then(|game| game.built_in);
                state.game.variable(*fact, built_in)
            }
            Reference::Local | Reference::Function(_) => Value::UNDEFINED,
        }
    }

    /// `path.NAME`, `final.NAME` or `below.NAME`.
    fn list(&self, prefix: Prefix, name: Name, view: View) -> Value {
        let tree = &self.state.tree;
        match (prefix, self.index) {
            (Prefix::Path, _) => view.list(tree.on_path(self.node, name)),
            (Prefix::Final, Some(index)) => view.list(&index.final_values(tree, self.node, name)),
            (_, Some(index)) => view.list(index.below(tree, self.node, name)),
            (_, None) => Value::UNDEFINED,
        }
    }
}
