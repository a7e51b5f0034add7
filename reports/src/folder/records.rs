//! The lines of `metrics.jsonl`, `notes.jsonl` and the two logs of turns.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::statistics::{Interval, RunningStats};

/// One step's metrics, written as one flat JSON object with `step` first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepMetrics {
    /// Counts from 1; step 0 holds the evaluations made before training.
    pub step: u64,
    /// Whole numbers are written as JSON integers. Values that are not finite, which JSON cannot
    /// hold, are left out.
    pub values: IndexMap<String, f64>,
}

impl Serialize for StepMetrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const LARGEST_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("step", &self.step)?;
        for (key, &value) in &self.values {
            if key == "step" || !value.is_finite() {
                continue;
            }
            if value.fract() == 0.0 && value.abs() <= LARGEST_EXACT {
                object.serialize_entry(key, &(value as i64))?;
            } else {
                object.serialize_entry(key, &value)?;
            }
        }
        object.end()
    }
}

/// One reply by one role in an episode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnRecord<'a> {
    // `step` must stay the first field, because the report skips a line after reading only that.
    /// The training step, or the step after which the evaluation was played.
    pub step: u64,
    /// The evaluation's name; omitted in training.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluation: Option<Cow<'a, str>>,
    /// Unique in the step, or in that play of the evaluation.
    pub episode: usize,
    /// Unique in the episode.
    pub node: usize,
    /// The `node` of the nearest logged turn above.
    pub parent: Option<usize>,
    /// The turn's id in the scenario.
    pub id: Cow<'a, str>,
    /// Who played it.
    pub role: Cow<'a, str>,
    /// `None` for a scripted role.
    pub policy: Option<Cow<'a, str>>,
    /// The step after which the weights were published; `None` for a scripted role.
    pub version: Option<u64>,
    /// The chat that the role saw.
    pub messages: Vec<MessageRecord<'a>>,
    /// With `tools` or an `agent`, the messages between that chat and the reply; omitted when empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transcript: Vec<MessageRecord<'a>>,
    /// The reply.
    pub text: Cow<'a, str>,
    /// `cut_off`, `refused`, `withheld` or `failed`; omitted for a reply that came to its own end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Cow<'a, str>>,
    /// Why an agent's turn could not go on; omitted when `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Cow<'a, str>>,
    /// Whether the role was given the reply and did not sample it; omitted when false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub given: bool,
    /// The turn's `let` and `score` values; omitted when there are none.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub values: Map<String, Value>,
    /// The episode's task. Only its first turn has this and the next two fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Value>,
    /// The episode's metrics.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metrics: Map<String, Value>,
    /// The `let` and `score` values of turns without a role, each as a list in tree order.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub other_values: IndexMap<String, Vec<Value>>,
    /// `None` where the turn was not scored.
    pub reward: Option<f64>,
    /// `None` where the turn was not trained.
    pub advantage: Option<f64>,
    /// Each token's own, if a teacher or a critic gave it one; omitted when `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_advantages: Option<Cow<'a, [f64]>>,
    /// What the advantage would be if every scored turn were trained; omitted when `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_advantage: Option<f64>,
    /// The encoded chat; omitted when `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_ids: Option<Cow<'a, [u32]>>,
    /// The sampled ids; omitted when `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_ids: Option<Cow<'a, [u32]>>,
    /// One per sampled id, at the sampling temperature; omitted when `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Cow<'a, [f32]>>,
    /// With `tools` or an `agent`, the last three fields for each call of the model; omitted when empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<CallRecord<'a>>,
    /// Whether an attack got through to a snapshot or a fixed opponent in this turn; omitted when false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub past_breach: bool,
    // `breach` must stay the last field, because the report looks for it at the end of the line.
    /// Whether an attack got through to the latest weights in this turn; omitted when false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub breach: bool,
}

/// The tokens of one call that an agent made of its model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallRecord<'a> {
    /// The encoded chat.
    pub prompt_ids: Cow<'a, [u32]>,
    /// The sampled ids.
    pub token_ids: Cow<'a, [u32]>,
    /// One per sampled id.
    pub logprobs: Cow<'a, [f32]>,
}

/// One chat message of a prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageRecord<'a> {
    /// The chat role: `system`, `user`, `assistant` or `tool`.
    pub role: Cow<'a, str>,
    /// The rendered text.
    pub content: Cow<'a, str>,
    /// Its other fields, such as `tool_calls`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// A line of `notes.jsonl`: something about a step that is not a single number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// The step after which it was made.
    pub step: u64,
    /// Written as one key beside `step`.
    #[serde(flatten)]
    pub kind: NoteKind,
}

/// What a [`Note`] holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    /// Something that looks wrong with the training, in words.
    Warning(String),
    /// An evaluation's results.
    Evaluation {
        /// The evaluation's name.
        name: String,
        /// Each metric's mean and interval.
        estimates: IndexMap<String, Interval>,
    },
    /// The statistics behind each metric of a training step and each `ROLE/reward`, by key.
    Tallies(IndexMap<String, RunningStats>),
}
