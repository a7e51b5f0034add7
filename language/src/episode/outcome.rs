//! Scoring a complete tree: rewards, metrics and the payoff.

use std::cell::OnceCell;
use std::sync::Arc;

use minijinja::Value;

use super::layout::Layout;
use super::reply::View;
use super::tree::{Kind, Node, ROOT};
use super::{AdvantageInput, Ending, Episode, Halt, Message, Ticket, ready};
use crate::error::Error;
use crate::expr::{Batch, holds, is_missing};
use crate::names::{Bound, Name, Names, Prefix, Reference};
use crate::rules::TurnRule;
use crate::scenario::Payoff;
use crate::tasks::Task;

/// A complete, scored episode.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What it was played on.
    pub task: Task,
    /// The turns that roles played, depth first. A turn's index is its node number.
    pub turns: Vec<Turn>,
    /// In the order of [`Scenario::metric_names`](crate::Scenario::metric_names).
    pub metrics: Vec<Option<f64>>,
    /// Each side's result, scaled to the league's range: from 0 to 1.
    pub payoffs: Option<[f64; 2]>,
    /// Each seat's, if this was a game and it came to an end.
    pub returns: Vec<f64>,
    /// Each `let` and `score` value in tree order, as its name and its JSON. Only where every turn has
    /// one sample, as when a person plays.
    pub values: Vec<(String, String)>,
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
    /// The reply, with any reasoning.
    pub text: String,
    /// Why it ended.
    pub ending: Ending,
    /// If it is a verdict, which has choices or is read as a number, whether none could be read.
    pub undecided: Option<bool>,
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
    pub claims: Vec<AdvantageInput>,
}

/// A complete episode among those of its step.
pub(super) struct Scoring<'a, 's> {
    pub(super) episode: &'a Episode<'s>,
    /// Its place in the step.
    pub(super) index: usize,
    pub(super) layout: &'a Layout,
    /// `None` while the rest of the step is still being played.
    step: Option<&'a Step<'a>>,
}

/// The bindings of a whole step.
struct Step<'a> {
    names: &'a Names,
    layouts: &'a [Layout],
    /// What `batch` is, with the replies' answers and with the whole of them.
    batches: [OnceCell<Value>; 2],
}

impl<'a> Step<'a> {
    fn new(names: &'a Names, layouts: &'a [Layout]) -> Self {
        let batches = Default::default();
        Step {
            names,
            layouts,
            batches,
        }
    }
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
        for &name in &rules.scores {
            let step = whole_step.then(|| Step::new(&rules.names, &layouts));
            let scorings = Scoring::each(episodes, &layouts, step.as_ref());
            let Some(scores) = all(scorings.map(|scoring| scoring.scores(name)))? else {
                return Ok(None);
            };
            for ((episode, layout), scores) in episodes.iter_mut().zip(&mut layouts).zip(scores) {
                episode.bind_scores(name, layout, scores);
            }
        }
        let step = whole_step.then(|| Step::new(&rules.names, &layouts));
        all(Scoring::each(episodes, &layouts, step.as_ref()).map(|scoring| scoring.outcome()))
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

/// `read` is what the turn has bound: its reply, and its `let` values.
fn undecided(rule: &TurnRule, read: &[(Name, Value)]) -> Option<bool> {
    if rule.choices.is_some() {
        return Some(is_missing(&read[0].1));
    }
    let is_mark = |bound: &Bound| {
        let argument = bound.formula.source.trim().strip_prefix("number(");
        argument.and_then(|rest| rest.strip_suffix(')')) == Some(&rule.id)
    };
    let mark = rule
        .lets
        .iter()
        .position(|(_, bound)| rule.reward.is_none() && is_mark(bound))?;
    Some(read[mark + 1].1.is_none())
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
        step: Option<&'a Step<'a>>,
    ) -> impl Iterator<Item = Self> {
        let pairs = episodes.iter().zip(layouts).enumerate();
        pairs.map(move |(index, (episode, layout))| Self {
            episode,
            index,
            layout,
            step,
        })
    }

    pub(super) fn value(&self, bound: &Bound, node: usize) -> Result<Value, Halt> {
        let reads_batch =
            |reference: &Reference| matches!(reference, Reference::Lists(Prefix::Batch, _));
        if self.step.is_none() && bound.references.iter().any(reads_batch) {
            return Err(Halt::Wait);
        }
        let key = &self.episode.tree.nodes[node].key;
        self.episode.evaluate(bound, node, key, 0, Some(self))
    }

    pub(super) fn batch(&self, view: View) -> Value {
        let Some(step) = self.step else {
            return Value::UNDEFINED;
        };
        let batch = step.batches[usize::from(view == View::Whole)].get_or_init(|| {
            let lists = step.names.words().enumerate().map(|(name, word)| {
                let bindings = step
                    .layouts
                    .iter()
                    .flat_map(|layout| &layout.bindings[name]);
                (
                    word.to_owned(),
                    view.of_all(bindings.map(|(_, value)| value)),
                )
            });
            Batch::value(lists.collect())
        });
        batch.clone()
    }

    pub(super) fn holds(&self, bound: &Bound, node: usize) -> Result<bool, Halt> {
        Ok(self.episode.truth(bound, &self.value(bound, node)?)?)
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
                let value = self.value(bound, node)?;
                let value = serde_json::to_value((!is_missing(&value)).then_some(value));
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
        let payoffs = match scenario.payoff.as_ref().map(|payoff| self.payoffs(payoff)) {
            // The payoff was written for training's tasks and turns; an evaluation need not fit it.
            Some(Err(Halt::Fail(_))) if scenario.evaluation.is_some() => None,
            payoffs => payoffs.transpose()?.flatten(),
        };
        let ((turns, mut additions), metrics) =
            turns.zip(additions).zip(metrics).ok_or(Halt::Wait)?;
        additions.retain(|(_, value)| !value.is_null());
        Ok(Outcome {
            task: self.episode.task.clone(),
            turns,
            metrics,
            payoffs,
            returns: self.episode.sitting.returns.clone(),
            values: if self.episode.single {
                self.values()
            } else {
                Vec::new()
            },
            additions,
        })
    }

    fn values(&self) -> Vec<(String, String)> {
        let words: Vec<_> = self.episode.scenario.rules.names.words().collect();
        let named = self.played().flat_map(|(_, index, rule)| {
            let node = &self.episode.tree.nodes[index];
            let names = rule.lets.iter().chain(&rule.scores);
            names.filter_map(move |(name, _)| Some((name, node.value(*name)?)))
        });
        let shown = |value: &Value| match is_missing(value) {
            true => "missing".to_owned(),
            false => serde_json::to_string(value).unwrap_or_default(),
        };
        named
            .map(|(name, value)| (words[name.0].to_owned(), shown(value)))
            .collect()
    }

    fn payoffs(&self, payoff: &Payoff) -> Result<Option<[f64; 2]>, Halt> {
        let first = self.scaled(&payoff.first, payoff.range)?;
        let second = match &payoff.second {
            Some(second) => self.scaled(second, payoff.range)?,
            None => first.map(|first| 1.0 - first),
        };
        Ok(first.zip(second).map(Into::into))
    }

    fn scaled(&self, bound: &Bound, [least, greatest]: [f64; 2]) -> Result<Option<f64>, Halt> {
        let Some(value) = self.number(bound, ROOT)? else {
            return Ok(None);
        };
        let nearest = value.max(least).min(greatest);
        // The mean of three payoffs of 0.1 is a hair above 0.1.
        if (value - nearest).abs() > 1e-9 * (greatest - least) {
            let cause = format!("{value} is outside the league's range [{least}, {greatest}]");
            return Err(self.episode.error(bound, cause.into()).into());
        }
        Ok(Some((nearest - least) / (greatest - least)))
    }

    fn breaches(&self, node: &Node) -> Result<bool, Error> {
        let scenario = self.episode.scenario;
        let value = scenario.breach.and_then(|name| node.value(name));
        value.map_or(Ok(false), |value| {
            holds(&View::Answer.of(value))
                .map_err(|failure| scenario.error_at(&["report", "breach"], failure.cause))
        })
    }

    fn turns(&self) -> Result<Vec<Turn>, Halt> {
        let tree = &self.episode.tree;
        // By node, the nearest reply at or above it.
        let (mut logged, mut replies) = (vec![None; tree.nodes.len()], Vec::new());
        for &index in &self.layout.order {
            let node = &tree.nodes[index];
            logged[index] = logged[node.at.node];
            if let Kind::Reply { ticket, reply } = &node.kind {
                replies.push((index, *ticket, reply, logged[index].replace(replies.len())));
            }
        }
        let turns = replies.iter().map(|&(index, ticket, reply, parent)| {
            let node = &tree.nodes[index];
            let rule = &self.episode.scenario.rules.turns[node.at.turn];
            let reward = rule
                .reward
                .as_ref()
                .map(|bound| self.number(bound, index))
                .transpose()?;
            let learn = rule.learn.as_ref().filter(|_| reward.flatten().is_some());
            let learn = learn.map(|bound| self.holds(bound, index)).transpose()?;
            let read = &node.bindings[..=rule.lets.len()];
            Ok(Turn {
                ticket,
                sample: node.place,
                parent,
                fork: node.fork.map(|first| self.layout.numbers[first]),
                id: rule.id.clone(),
                role: rule.role.clone().unwrap_or_default(),
                messages: tree.playings[ticket.0].messages.clone(),
                text: reply.text.clone(),
                ending: reply.ending,
                undecided: undecided(rule, read),
                reward: reward.flatten(),
                unscored: reward.map(|reward| reward.is_none()),
                unread: (read.len() > 1 || rule.choices.is_some()).then(|| {
                    read.iter()
                        .any(|(_, value)| value.is_none() || is_missing(value))
                }),
                learn: reward.flatten().is_some() && learn.unwrap_or(true),
                breach: self.breaches(node)?,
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
