//! Scoring a complete tree: rewards, metrics and the payoff.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::tree::{Point, Tree};
use super::{Episode, Message, Ticket};
use crate::error::Error;
use crate::formula::score;
use crate::names::{Bound, Name};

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
    /// Scores the tree, which must be complete.
    pub fn finish(mut self) -> Result<Outcome, Error> {
        let scenario = self.scenario;
        let rules = &scenario.rules;
        if let Some(playing) = self.tree.unanswered() {
            let key = ["turns", &rules.turns[playing.turn].id];
            return Err(scenario.error_at(&key, "the episode ended before this turn's replies"));
        }
        let layout = Layout::new(&self.tree, rules.names.len());
        let mut turns = Vec::with_capacity(layout.order.len());
        for (number, &node) in layout.order.iter().enumerate() {
            let text = std::mem::take(&mut self.tree.nodes[node].text);
            let playing = self.tree.playing_of(node);
            let rule = &rules.turns[playing.turn];
            turns.push(Turn {
                ticket: self.tree.nodes[node].ticket,
                sample: self.tree.nodes[node].sample,
                parent: layout.parents[number],
                fork: playing.fork,
                id: rule.id.clone(),
                role: rule.role.clone(),
                messages: playing.messages.clone(),
                text,
                reward: match &rule.reward {
                    Some(reward) => self.score(reward, &layout, Some(number))?,
                    None => None,
                },
            });
        }
        let metrics = rules.metrics.values();
        let metrics = metrics.map(|metric| self.score(metric, &layout, None));
        Ok(Outcome {
            turns,
            metrics: metrics.collect::<Result<_, _>>()?,
            payoff: self.payoff(&layout)?,
        })
    }

    fn payoff(&self, layout: &Layout) -> Result<Option<f64>, Error> {
        let (Some(bound), Some(league)) = (&self.scenario.payoff, &self.scenario.league) else {
            return Ok(None);
        };
        let Some(payoff) = self.score(bound, layout, None)? else {
            return Ok(None);
        };
        let [least, greatest] = league.range;
        let nearest = payoff.max(least).min(greatest);
        // The mean of three payoffs of 0.1 is a hair above 0.1.
        if (payoff - nearest).abs() > 1e-9 * (greatest - least) {
            let cause = format!("{payoff} is outside the league's range [{least}, {greatest}]");
            return Err(self.error(bound, cause.into()));
        }
        Ok(Some(nearest))
    }

    fn score(
        &self,
        bound: &Bound,
        layout: &Layout,
        number: Option<usize>,
    ) -> Result<Option<f64>, Error> {
        let (point, under) = layout.locate(number);
        let down = |name| layout.values(name, &under);
        let value = self.evaluate(bound, point, self.tree.key(point), down)?;
        score(&value).map_err(|failure| self.error(bound, failure))
    }
}
