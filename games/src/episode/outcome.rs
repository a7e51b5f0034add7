//! Scoring a complete tree: rewards, metrics and the payoff.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::tree::{Point, Tree};
use super::{Claim, Episode, Message, Ticket};
use crate::error::Error;
use crate::formula::score;
use crate::names::{Bound, Name};
use crate::rules::Rules;
use crate::scenario::Payoff;

/// A complete, scored episode.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The turns that were played, depth first. A turn's index is its node number.
    pub turns: Vec<Turn>,
    /// In the order of [`Scenario::metric_names`](crate::Scenario::metric_names).
    pub metrics: Vec<Option<f64>>,
    /// The first side's result, within the league's range and not scaled to it.
    pub payoff: Option<f64>,
}

/// One reply by one role.
#[derive(Clone, Debug)]
pub struct Turn {
    /// The request that it answered.
    pub ticket: Ticket,
    /// Its index among that request's replies.
    pub sample: usize,
    /// The node number of the turn above.
    pub parent: Option<usize>,
    /// The nearest playing with more than one sample, at or above this turn.
    pub fork: Option<Ticket>,
    /// The turn's id.
    pub id: String,
    /// The role that played it.
    pub role: String,
    /// What the role saw.
    pub messages: Arc<[Message]>,
    /// The reply.
    pub text: String,
    /// A finite number, or `None` if it is not scored.
    pub reward: Option<f64>,
    /// Whether it has a reward and its `learn` holds.
    pub learn: bool,
    /// Its place in each advantage term, if it has `learn`.
    pub claims: Vec<Claim>,
}

/// A complete tree in depth-first order, where the turns under any one are a range of numbers.
struct Layout {
    /// The node with each number.
    order: Vec<usize>,
    /// By number, the parent's number.
    parents: Vec<Option<usize>>,
    /// By number, the first number past the turns under it.
    ends: Vec<usize>,
    /// By name, its bindings and their numbers, in order.
    bindings: Vec<Vec<(usize, Value)>>,
}

impl Layout {
    fn new(tree: &Tree, names: usize) -> Layout {
        let order = tree.depth_first();
        let mut numbers = vec![0; order.len()];
        let mut parents = Vec::with_capacity(order.len());
        let mut bindings = vec![Vec::new(); names];
        for (number, &node) in order.iter().enumerate() {
            numbers[node] = number;
            parents.push(tree.playing_of(node).parent.map(|parent| numbers[parent]));
            for (name, value) in &tree.nodes[node].bindings {
                bindings[name.0].push((number, value.clone()));
            }
        }
        let mut ends: Vec<_> = (1..=order.len()).collect();
        for (number, parent) in parents.iter().enumerate().rev() {
            if let Some(parent) = *parent {
                ends[parent] = ends[parent].max(ends[number]);
            }
        }
        Layout {
            order,
            parents,
            ends,
            bindings,
        }
    }

    /// The node with a number, or the root, and the numbers under it.
    fn locate(&self, number: Option<usize>) -> (Point, Range<usize>) {
        match number {
            Some(number) => (Some(self.order[number]), number + 1..self.ends[number]),
            None => (None, 0..self.order.len()),
        }
    }

    fn values(&self, name: Name, numbers: &Range<usize>) -> Value {
        let all = &self.bindings[name.0];
        let first_from = |limit| all.partition_point(|&(number, _)| number < limit);
        let within = &all[first_from(numbers.start)..first_from(numbers.end)];
        let values: Vec<_> = within.iter().map(|(_, value)| value.clone()).collect();
        values.into()
    }
}

impl Episode<'_> {
    /// Scores the trees of one step, which must be complete and of one scenario.
    pub fn finish(episodes: Vec<Self>) -> Result<Vec<Outcome>, Error> {
        let Some(scenario) = episodes.first().map(|episode| episode.scenario) else {
            return Ok(Vec::new());
        };
        let Rules { names, turns, .. } = &scenario.rules;
        if let Some(playing) = episodes.iter().find_map(|e| e.tree.unanswered()) {
            let key = ["turns", &turns[playing.turn].id];
            return Err(scenario.error_at(&key, "the episode ended before this turn's replies"));
        }
        let layouts: Vec<_> = episodes
            .iter()
            .map(|e| Layout::new(&e.tree, names.len()))
            .collect();
        let batch = Value::from_pairs(names.words().enumerate().map(|(name, word)| {
            let bindings = layouts.iter().flat_map(|layout| &layout.bindings[name]);
            (
                word,
                bindings.map(|(_, value)| value.clone()).collect::<Value>(),
            )
        }));
        let outcomes = episodes.into_iter().zip(&layouts).enumerate();
        let outcomes = outcomes.map(|(index, (mut episode, layout))| {
            episode.batch = batch.clone();
            episode.outcome(index, layout)
        });
        outcomes.collect()
    }

    fn outcome(mut self, index: usize, layout: &Layout) -> Result<Outcome, Error> {
        let rules = &self.scenario.rules;
        let mut turns = Vec::with_capacity(layout.order.len());
        for (number, &node) in layout.order.iter().enumerate() {
            let text = std::mem::take(&mut self.tree.nodes[node].text);
            let playing = self.tree.playing_of(node);
            let rule = &rules.turns[playing.turn];
            let value = |bound: &Bound| self.look_around(bound, layout, Some(number));
            let reward = rule
                .reward
                .as_ref()
                .map_or(Ok(None), |bound| self.number(bound, &value(bound)?))?;
            let mut turn = Turn {
                ticket: self.tree.nodes[node].ticket,
                sample: self.tree.nodes[node].sample,
                parent: layout.parents[number],
                fork: playing.fork,
                id: rule.id.clone(),
                role: rule.role.clone(),
                messages: playing.messages.clone(),
                text,
                reward,
                learn: reward.is_some()
                    && rule
                        .learn
                        .as_ref()
                        .map(value)
                        .transpose()?
                        .is_none_or(|v| v.is_true()),
                claims: Vec::new(),
            };
            for membership in &rule.memberships {
                if turn.learn {
                    turn.claims
                        .extend(self.claim(index, &turn, membership, value)?);
                }
            }
            turns.push(turn);
        }
        let from_root = |bound| self.number(bound, &self.look_around(bound, layout, None)?);
        let payoff = self.scenario.payoff.as_ref().map_or(Ok(None), |payoff| {
            from_root(&payoff.bound)?
                .map(|value| self.within_range(payoff, value))
                .transpose()
        });
        Ok(Outcome {
            turns,
            metrics: rules
                .metrics
                .values()
                .map(from_root)
                .collect::<Result<_, _>>()?,
            // The payoff was written for training's tasks and turns; an evaluation need not fit it.
            payoff: payoff.or_else(|error| {
                self.scenario
                    .evaluation
                    .as_ref()
                    .map_or(Err(error), |_| Ok(None))
            })?,
        })
    }

    fn within_range(&self, payoff: &Payoff, value: f64) -> Result<f64, Error> {
        let [least, greatest] = payoff.range;
        let nearest = value.max(least).min(greatest);
        // The mean of three payoffs of 0.1 is a hair above 0.1.
        if (value - nearest).abs() > 1e-9 * (greatest - least) {
            let cause = format!("{value} is outside the league's range [{least}, {greatest}]");
            return Err(self.error(&payoff.bound, cause.into()));
        }
        Ok(nearest)
    }

    /// Evaluates a formula at the turn with this number, or at the root.
    fn look_around(
        &self,
        bound: &Bound,
        layout: &Layout,
        number: Option<usize>,
    ) -> Result<Value, Error> {
        let (point, under) = layout.locate(number);
        let down = |name| layout.values(name, &under);
        self.evaluate(bound, point, self.tree.key(point), down)
    }

    pub(super) fn number(&self, bound: &Bound, value: &Value) -> Result<Option<f64>, Error> {
        score(value).map_err(|failure| self.error(bound, failure))
    }
}
