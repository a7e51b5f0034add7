//! What scoring gives.

use std::sync::Arc;

use minijinja::Value;

use super::teacher::Teacher;
use crate::data::Task;
use crate::episode::reply::{Ending, Transcript};
use crate::episode::request::RequestId;
use crate::expr::is_missing;
use crate::scenario::Message;

/// A complete, scored episode.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The task that it was played on.
    pub task: Task,
    /// The turns that roles played, in depth-first order. A turn's index is its node number.
    pub turns: Vec<Turn>,
    /// In the order of [`Scenario::metric_names`](crate::Scenario::metric_names).
    pub metrics: Vec<Option<f64>>,
    /// The result of each team of the league, scaled so that the league's range runs from 0 to 1.
    pub payoffs: Option<Vec<f64>>,
    /// Each seat's return, if this was a game and it came to an end.
    pub returns: Vec<f64>,
    /// Each `let` and `score` value, in depth-first order.
    pub values: Vec<NamedValue>,
    /// The values to add to the pools, each with its pool's index, in depth-first order.
    pub pool_additions: Vec<(usize, serde_json::Value)>,
}

/// The value that a `let` or a `score` had at one node of the tree.
#[derive(Clone, Debug)]
pub struct NamedValue {
    /// The node number of its turn, or `None` if that turn has no role.
    pub turn: Option<usize>,
    /// Its index in [`Scenario::value_names`](crate::Scenario::value_names).
    pub name: usize,
    pub(super) value: Value,
}

impl NamedValue {
    /// `None` if it is missing.
    pub fn to_json(&self) -> Option<serde_json::Value> {
        (!is_missing(&self.value)).then(|| serde_json::to_value(&self.value).unwrap_or_default())
    }
}

/// One reply by one role.
#[derive(Clone, Debug)]
pub struct Turn {
    /// The request that it answered.
    pub request_id: RequestId,
    /// Its index among that request's replies.
    pub sample: usize,
    /// The node number of the turn above it.
    pub parent: Option<usize>,
    /// Identifies the nearest fork at or above it, within its episode.
    pub fork: Option<usize>,
    /// The turn's id.
    pub id: String,
    /// The role that played it.
    pub role: String,
    /// What the role saw.
    pub messages: Arc<[Message]>,
    /// The reply, with any reasoning.
    pub text: String,
    /// Why the reply ended.
    pub ending: Ending,
    /// How the reply came about, if the turn has `tools` or an `agent`.
    pub transcript: Option<Arc<Transcript>>,
    /// Whether the reply was given to the role, by `reply`, `reply_of` or an audit.
    pub given: bool,
    /// Whether no verdict could be read from it. `None` unless the turn gives a verdict, which means
    /// that it has choices, or has no reward and is read as a number.
    pub undecided: Option<bool>,
    /// A finite number, or `None` if it is not scored.
    pub reward: Option<f64>,
    /// Whether its reward came out as `none`. `None` if the turn has no `reward`.
    pub unscored: Option<bool>,
    /// Whether its choice or any of its `let` values is `none` or missing. `None` if it has neither.
    pub unread: Option<bool>,
    /// Whether the name in `report.breach` is true at this turn.
    pub breach: bool,
    /// Whether it has a reward or is distilled, and its `learn` holds.
    pub learn: bool,
    /// Who is to score its tokens.
    pub teacher: Option<Box<Teacher>>,
    /// Its own bounds on the probability ratio, in place of its policy's.
    pub clip: Option<[f64; 2]>,
    /// Its input to each advantage term that it is in. It is empty unless `learn` is set.
    pub advantage_inputs: Vec<AdvantageInput>,
}

/// What one turn brings to one advantage [`AdvantageTerm`](crate::AdvantageTerm).
#[derive(Clone, Debug, PartialEq)]
pub struct AdvantageInput {
    /// The term's index in the scenario.
    pub term: usize,
    /// Equal for the turns of a step that agree on the term's `by` keys.
    pub group: String,
    /// The reward or the term's `of`, with any discounted later values added.
    pub value: f64,
    /// Whether it counts towards the group's mean and deviation.
    pub among: bool,
    /// The term's weight for this turn.
    pub weight: f64,
    /// For a term with a critic. `value` then has only the later values of turns that are not trained.
    pub critic: Option<CriticInput>,
}

/// What a critic's term needs to know of a turn.
#[derive(Clone, Debug, PartialEq)]
pub struct CriticInput {
    /// The λ of generalized advantage estimation.
    pub lambda: f64,
    /// What the critic is shown in place of the role's prompt.
    pub sees: Option<String>,
    /// The node number of the role's next trained turn on each branch, with the discount times the
    /// branch's share.
    pub next: Vec<(usize, f64)>,
}
