//! Scoring a complete tree: rewards, metrics and the payoff.

use std::sync::Arc;

use minijinja::Value;

use super::layout::Layout;
use super::tree::{Kind, ROOT};
use super::{Claim, Episode, Halt, Message, Ticket, ready};
use crate::error::Error;
use crate::formula::not_yet_known;
use crate::names::{Bound, Name, Prefix};
use crate::rules::TurnRule;
use crate::scenario::Payoff;

/// A complete, scored episode.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The turns that roles played, depth first. A turn's index is its node number.
    pub turns: Vec<Turn>,
    /// In the order of [`Scenario::metric_names`](crate::Scenario::metric_names).
    pub metrics: Vec<Option<f64>>,
    /// The first side's result, within the league's range and not scaled to it.
    pub payoff: Option<f64>,
    /// Values for the pools, each with its pool's index, in tree order.
    pub additions: Vec<(usize, serde_json::Value)>,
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
    /// Equal for the episode's turns that have the same nearest fork, at or above them.
    pub fork: Option<usize>,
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
    /// If it has a `reward`, whether that was `none`.
    pub unscored: Option<bool>,
    /// If it has `let` values or choices, whether any of them could not be read from the reply.
    pub unread: Option<bool>,
    /// Whether the name in `report.breach` holds in it.
    pub breach: bool,
    /// Whether it has a reward and its `learn` holds.
    pub learn: bool,
    /// Its place in each advantage term, if it has `learn`.
    pub claims: Vec<Claim>,
}

/// A complete episode among those of its step.
pub(super) struct Scoring<'a, 's> {
    pub(super) episode: &'a Episode<'s>,
    /// Its place in the step.
    pub(super) index: usize,
    pub(super) layout: &'a Layout,
    /// By name, its bindings in the whole step.
    batch: &'a [Value],
}

impl<'s> Episode<'s> {
    /// Scores the trees of one step, which must be complete and of one scenario. `None` if they
    /// have made calls: resolve those, and try again.
    pub fn finish(episodes: &mut [Self]) -> Result<Option<Vec<Outcome>>, Error> {
        Self::score(episodes, true)
    }

    /// Makes the calls that scoring this complete tree will need, as far as they do not depend on the rest
    /// of its step. Any error is left for [`Episode::finish`].
    pub fn score_ahead(&mut self) {
        let _ = Self::score(std::slice::from_mut(self), false);
    }

    fn score(episodes: &mut [Self], whole_step: bool) -> Result<Option<Vec<Outcome>>, Error> {
        let Some(scenario) = episodes.first().map(|episode| episode.scenario) else {
            return Ok(Some(Vec::new()));
        };
        let rules = &scenario.rules;
        if episodes.iter().any(|episode| !episode.stalled.is_empty()) {
            return Ok(None);
        }
        if let Some(playing) = episodes
            .iter()
            .flat_map(|e| &e.tree.playings)
            .find(|p| !p.seeds.is_empty())
        {
            let key = ["turns", &rules.turns[playing.at.turn].id];
            return Err(scenario.error_at(&key, "the episode ended before this turn's replies"));
        }
        let mut layouts: Vec<_> = episodes
            .iter()
            .map(|e| Layout::new(&e.tree, rules.names.len()))
            .collect();
        let listed = |layouts: &[Layout], name: usize| -> Value {
            if !whole_step {
                return not_yet_known();
            }
            let bindings = layouts.iter().flat_map(|layout| &layout.bindings[name]);
            bindings.map(|(_, value)| value.clone()).collect()
        };
        let mut batch: Vec<_> = (0..rules.names.len())
            .map(|name| listed(&layouts, name))
            .collect();
        for &name in &rules.scores {
            let Some(scores) =
                all(Scoring::each(episodes, &layouts, &batch).map(|s| s.scores(name)))?
            else {
                return Ok(None);
            };
            for ((episode, layout), scores) in episodes.iter_mut().zip(&mut layouts).zip(scores) {
                episode.bind_scores(name, layout, scores);
            }
            batch[name.0] = listed(&layouts, name.0);
        }
        all(Scoring::each(episodes, &layouts, &batch).map(|scoring| scoring.outcome()))
    }

    /// `scores` are by number. Inner joins come first in the order, as the outer ones need.
    fn bind_scores(&mut self, name: Name, layout: &mut Layout, scores: Vec<(usize, Value)>) {
        let rules = &self.scenario.rules;
        let mut next = scores.iter().peekable();
        for (number, &index) in layout.order.iter().enumerate() {
            let node = &self.tree.nodes[index];
            let gathers = || {
                rules
                    .names
                    .within(node.at.turn..rules.turns[node.at.turn].end, true)
                    .contains(&name)
            };
            let value = match node.kind {
                Kind::Join if gathers() => Some(self.tree.gathered(node.at.node, name)),
                _ => next
                    .next_if(|(at, _)| *at == number)
                    .map(|(_, value)| value.clone()),
            };
            if let Some(value) = value.filter(|_| node.value(name).is_none()) {
                self.tree.nodes[index].bindings.push((name, value));
            }
        }
        layout.bindings[name.0] = scores;
    }
}

/// Every value, or `None` if any has to wait. All are tried, so that their calls go out together.
pub(super) fn all<T>(
    attempts: impl Iterator<Item = Result<T, Halt>>,
) -> Result<Option<Vec<T>>, Error> {
    Ok(attempts
        .map(ready)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .collect())
}

impl<'a, 's> Scoring<'a, 's> {
    fn each(
        episodes: &'a [Episode<'s>],
        layouts: &'a [Layout],
        batch: &'a [Value],
    ) -> impl Iterator<Item = Self> {
        let pairs = episodes.iter().zip(layouts).enumerate();
        pairs.map(move |(index, (episode, layout))| Self {
            episode,
            index,
            layout,
            batch,
        })
    }

    pub(super) fn value(&self, bound: &Bound, node: usize) -> Result<Value, Halt> {
        let tree = &self.episode.tree;
        self.episode.evaluate(
            bound,
            node,
            &tree.nodes[node].key,
            0,
            |prefix, name| match prefix {
                Prefix::Batch => self.batch[name.0].clone(),
                Prefix::Final => self.layout.finals(tree, node, name),
                _ => self.layout.below(tree, node, name),
            },
        )
    }

    pub(super) fn number(&self, bound: &Bound, node: usize) -> Result<Option<f64>, Halt> {
        Ok(self.episode.number(bound, &self.value(bound, node)?)?)
    }

    /// The number, the node and the rule of each turn and pass that was played.
    fn played(&self) -> impl Iterator<Item = (usize, usize, &'s TurnRule)> {
        self.layout
            .order
            .iter()
            .enumerate()
            .filter_map(|(number, &index)| {
                let node = &self.episode.tree.nodes[index];
                let played = matches!(node.kind, Kind::Reply { .. } | Kind::Plain);
                played.then(|| {
                    (
                        number,
                        index,
                        &self.episode.scenario.rules.turns[node.at.turn],
                    )
                })
            })
    }

    fn scores(&self, name: Name) -> Result<Vec<(usize, Value)>, Halt> {
        let scores = self.played().filter_map(|(number, node, rule)| {
            let (_, bound) = rule.scores.iter().find(|(own, _)| *own == name)?;
            // Bound already, if an earlier try got this far.
            let known = self.episode.tree.nodes[node].value(name).cloned();
            Some(
                known
                    .map_or_else(|| self.value(bound, node), Ok)
                    .map(|value| (number, value)),
            )
        });
        all(scores)?.ok_or(Halt::Wait)
    }

    fn outcome(&self) -> Result<Outcome, Halt> {
        let scenario = self.episode.scenario;
        let turns = ready(self.turns())?;
        let additions = self.played().flat_map(|(_, node, rule)| {
            rule.additions.iter().map(move |(pool, bound)| {
                let value = serde_json::to_value(self.value(bound, node)?);
                Ok((
                    *pool,
                    value.map_err(|error| self.episode.error(bound, error.to_string().into()))?,
                ))
            })
        });
        let additions = all(additions)?;
        let metrics = all(scenario
            .rules
            .metrics
            .values()
            .map(|bound| self.number(bound, ROOT)))?;
        let payoff = match scenario.payoff.as_ref().map(|payoff| self.payoff(payoff)) {
            // The payoff was written for training's tasks and turns; an evaluation need not fit it.
            Some(Err(Halt::Fail(_))) if scenario.evaluation.is_some() => None,
            payoff => payoff.transpose()?.flatten(),
        };
        let ((turns, mut additions), metrics) =
            turns.zip(additions).zip(metrics).ok_or(Halt::Wait)?;
        additions.retain(|(_, value)| !value.is_null());
        Ok(Outcome {
            turns,
            metrics,
            payoff,
            additions,
        })
    }

    fn payoff(&self, payoff: &Payoff) -> Result<Option<f64>, Halt> {
        let Some(value) = self.number(&payoff.bound, ROOT)? else {
            return Ok(None);
        };
        let [least, greatest] = payoff.range;
        let nearest = value.max(least).min(greatest);
        // The mean of three payoffs of 0.1 is a hair above 0.1.
        if (value - nearest).abs() > 1e-9 * (greatest - least) {
            let cause = format!("{value} is outside the league's range [{least}, {greatest}]");
            return Err(self.episode.error(&payoff.bound, cause.into()).into());
        }
        Ok(Some(nearest))
    }

    fn turns(&self) -> Result<Vec<Turn>, Halt> {
        let tree = &self.episode.tree;
        // By node, the nearest reply at or above it.
        let (mut logged, mut replies) = (vec![None; tree.nodes.len()], Vec::new());
        for &index in &self.layout.order {
            let node = &tree.nodes[index];
            logged[index] = logged[node.at.node];
            if let Kind::Reply { ticket, text } = &node.kind {
                replies.push((index, *ticket, text, logged[index].replace(replies.len())));
            }
        }
        let turns = replies.iter().map(|&(index, ticket, text, parent)| {
            let node = &tree.nodes[index];
            let rule = &self.episode.scenario.rules.turns[node.at.turn];
            let reward = rule
                .reward
                .as_ref()
                .map(|bound| self.number(bound, index))
                .transpose()?;
            let learn = rule.learn.as_ref().filter(|_| reward.flatten().is_some());
            let learn = learn.map(|bound| self.value(bound, index)).transpose()?;
            let read = &node.bindings[..=rule.lets.len()];
            Ok(Turn {
                ticket,
                sample: node.place,
                parent,
                fork: node.fork.map(|first| self.layout.numbers[first]),
                id: rule.id.clone(),
                role: rule.role.clone().unwrap_or_default(),
                messages: tree.playings[ticket.0].messages.clone(),
                text: text.clone(),
                reward: reward.flatten(),
                unscored: reward.map(|reward| reward.is_none()),
                unread: (read.len() > 1 || rule.choices.is_some())
                    .then(|| read.iter().any(|(_, value)| value.is_none())),
                learn: reward.flatten().is_some() && learn.is_none_or(|learn| learn.is_true()),
                breach: self
                    .episode
                    .scenario
                    .breach
                    .and_then(|name| node.value(name))
                    .is_some_and(Value::is_true),
                claims: Vec::new(),
            })
        });
        let mut turns = all(turns)?.ok_or(Halt::Wait)?;
        self.claim(
            &mut turns,
            &replies.iter().map(|reply| reply.0).collect::<Vec<_>>(),
        )?;
        Ok(turns)
    }
}
