//! What scoring gives.

use std::sync::Arc;

use crate::data::Task;
use crate::episode::reply::Ending;
use crate::episode::request::RequestId;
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
    /// Each league side's result, scaled so that the league's range runs from 0 to 1.
    pub payoffs: Option<[f64; 2]>,
    /// Each seat's return, if this was a game and it came to an end.
    pub returns: Vec<f64>,
    /// The name and the JSON of each `let` and `score` value, in depth-first order. It is empty unless
    /// every turn was held to one sample, as when a person plays.
    pub values: Vec<(String, String)>,
    /// The values to add to the pools, each with its pool's index, in depth-first order.
    pub pool_additions: Vec<(usize, serde_json::Value)>,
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
    /// Whether it has a reward and its `learn` holds.
    pub learn: bool,
    /// Its input to each advantage term that it is in. It is empty unless `learn` is set.
    pub advantage_inputs: Vec<AdvantageInput>,
}

/// What one turn brings to one advantage [`AdvantageTerm`](crate::Term).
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
}
