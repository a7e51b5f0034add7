//! The lines of `metrics.jsonl`, `turns.jsonl` and `notes.jsonl`.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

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

/// One reply by one role in a training episode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnRecord<'a> {
    // `step` must stay the first field, because the report skips a line after reading only that.
    /// The training step, from 1.
    pub step: u64,
    /// Unique in the step.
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
    /// The reply.
    pub text: Cow<'a, str>,
    /// `cut_off`, `refused` or `withheld`; omitted for a reply that came to its own end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Cow<'a, str>>,
    /// `None` where the turn was not scored.
    pub reward: Option<f64>,
    /// `None` where the turn was not trained.
    pub advantage: Option<f64>,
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
    /// Whether an attack got through to a snapshot or a fixed opponent in this turn; omitted when false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub past_breach: bool,
    // `breach` must stay the last field, because the report looks for it at the end of the line.
    /// Whether an attack got through to the latest weights in this turn; omitted when false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub breach: bool,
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
    pub extra: serde_json::Map<String, serde_json::Value>,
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
