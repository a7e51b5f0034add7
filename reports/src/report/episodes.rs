//! The data of the "Episodes" and "One task, two steps" sections, which `episodes.js` shows.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::episode_tree::{Node, prune};
use super::render::embed_json;
use crate::charts::{Colour, Palette};
use crate::folder::MessageRecord;
use crate::load::episodes::{Episode, EpisodeSample};
use crate::text::{excerpt, number, plural};

/// The episodes of a page end with the one that takes them past this size.
const MAX_BYTES: usize = 3_000_000;
const MAX_PROMPT_MESSAGES: usize = 8;
const MAX_TRANSCRIPT_MESSAGES: usize = 24;
const MAX_CALLS: usize = 8;

/// An index into `texts`, which holds each text once.
type Text = usize;

#[derive(Default, Serialize)]
struct Data<'a> {
    roles: Vec<(&'a str, Colour)>,
    sources: Vec<SourceView<'a>>,
    texts: IndexSet<String>,
    /// The size of the texts and the episodes so far.
    #[serde(skip)]
    bytes: usize,
}

/// Training or one evaluation, of one group of runs.
#[derive(Serialize)]
struct SourceView<'a> {
    group: usize,
    /// The run's label, if the report has several runs.
    run: Option<&'a str>,
    evaluation: Option<&'a str>,
    logged_steps: usize,
    logged_episodes: usize,
    /// How many episodes were logged at each step that is shown.
    steps: BTreeMap<u64, usize>,
    episodes: Vec<Value>,
}

/// One group's episodes, with the label of their run if it needs one.
pub type Labelled<'a> = (Option<&'a str>, &'a EpisodeSample);

/// Returns `None` if there are no episodes.
pub fn episodes_json(samples: &[Labelled], palette: &Palette) -> Option<String> {
    let mut data = Data {
        roles: palette.roles().collect(),
        ..Data::default()
    };
    for (group, &(run, sample)) in samples.iter().enumerate() {
        let first_source = data.sources.len();
        data.sources
            .extend(sample.sources.iter().map(|source| SourceView {
                group,
                run,
                evaluation: source.evaluation.as_deref(),
                logged_steps: source.steps.len(),
                logged_episodes: source.steps.iter().map(|step| step.episodes).sum(),
                steps: BTreeMap::new(),
                episodes: Vec::new(),
            }));
        let limit = data.bytes + MAX_BYTES / samples.len();
        for episode in &sample.episodes {
            if data.bytes > limit {
                break;
            }
            let shown = data.episode(episode);
            data.bytes += embedded_size(&shown.to_string());
            let source = &mut data.sources[first_source + episode.source];
            source.episodes.push(shown);
            source.steps.entry(episode.step).or_insert_with(|| {
                let mut steps = sample.sources[episode.source].steps.iter();
                steps
                    .find(|step| step.step == episode.step)
                    .map_or(0, |step| step.episodes)
            });
        }
    }
    data.sources.retain(|source| !source.episodes.is_empty());
    (!data.sources.is_empty()).then(|| json!(data).to_string())
}

fn embedded_size(json: &str) -> usize {
    embed_json(json).len()
}

impl Data<'_> {
    fn text(&mut self, text: &str) -> Text {
        let (index, is_new) = self.texts.insert_full(excerpt(text));
        if is_new {
            self.bytes += embedded_size(&json!(self.texts[index]).to_string());
        }
        index
    }

    fn episode(&mut self, episode: &Episode) -> Value {
        let first = &episode.turns[0];
        let task = first.task.as_ref().and_then(Value::as_object);
        without_empty_fields(json!({
            "step": episode.step,
            "number": episode.number,
            "task": episode.task,
            "fields": task.and_then(|fields| self.fields(fields)),
            "metrics": self.fields(&first.metrics),
            "logged_turns": episode.total_turns,
            "turns": Vec::from_iter(prune(&episode.turns).iter().map(|node| self.turn(node))),
        }))
    }

    fn turn(&mut self, node: &Node) -> Value {
        let turn = node.turn;
        let mut player = match &turn.policy {
            Some(policy) => format!("policy {policy}"),
            None => "scripted".to_owned(),
        };
        player.extend(turn.version.map(|version| format!(", version {version}")));
        // An agent's transcript can start with its prompt and end with its reply.
        let mut transcript = turn
            .transcript
            .strip_prefix(&turn.messages[..])
            .unwrap_or(&turn.transcript);
        if let [before @ .., last] = transcript
            && last.role == "assistant"
            && last.content == turn.text
            && last.extra.is_empty()
        {
            transcript = before;
        }
        without_empty_fields(json!({
            "parent": node.parent,
            "id": self.text(&turn.id),
            "role": self.text(&turn.role),
            "player": self.text(&player),
            "prompt": self.chat(&turn.messages, MAX_PROMPT_MESSAGES),
            "transcript": self.chat(transcript, MAX_TRANSCRIPT_MESSAGES),
            "text": self.text(&turn.text),
            "error": turn.error.as_ref().map(|error| self.text(error)),
            "values": self.fields(&turn.values),
            "reward": turn.reward,
            // The page shows three digits, and the other fourteen would be much of its size.
            "advantage": turn.advantage.map(number),
            "ending": turn.ending.as_ref().map(|ending| self.text(&ending.replace('_', " "))),
            "given": turn.given,
            "breach": node.breach,
            "omitted": (node.omitted_siblings > 0).then_some(node.omitted_siblings),
        }))
    }

    /// The system prompt and the last messages, each as its speaker and its text.
    fn chat(&mut self, messages: &[MessageRecord], max: usize) -> Vec<[Text; 2]> {
        let has_system = messages.first().is_some_and(|first| first.role == "system");
        let (system, rest) = messages.split_at(usize::from(has_system));
        let omitted = rest.len().saturating_sub(max);
        let mut lines = Vec::from_iter(system.iter().flat_map(message_lines));
        if omitted > 0 {
            let count = plural(omitted, "earlier message");
            lines.push(("…", format!("{count} left out")));
        }
        lines.extend(rest[omitted..].iter().flat_map(message_lines));
        let lines = lines.iter();
        lines
            .map(|(speaker, text)| [self.text(speaker), self.text(text)])
            .collect()
    }

    fn fields(&mut self, fields: &Map<String, Value>) -> Option<Text> {
        let mut fields = fields.clone();
        fields.retain(|_, value| !value.is_null());
        for value in fields.values_mut().filter(|value| value.is_f64()) {
            *value = value.as_f64().map(number).into();
        }
        (!fields.is_empty()).then(|| self.text(&describe_fields(&fields, " · ")))
    }
}

/// A message's text, and then each of its tool calls and other fields.
fn message_lines<'a>(message: &'a MessageRecord) -> Vec<(&'a str, String)> {
    let mut lines = Vec::new();
    for (name, value) in &message.extra {
        match (name.as_str(), value) {
            ("tool_call_id", _) | (_, Value::Null) => {}
            ("name", _) if message.role == "tool" => {}
            ("tool_calls", Value::Array(calls)) => {
                lines.extend(
                    calls
                        .iter()
                        .take(MAX_CALLS)
                        .map(|call| ("call", describe_call(call))),
                );
                if calls.len() > MAX_CALLS {
                    let count = plural(calls.len() - MAX_CALLS, "more call");
                    lines.push(("…", format!("{count} left out")));
                }
            }
            _ => lines.push((name.as_str(), plain(value))),
        }
    }
    if lines.is_empty() || !message.content.is_empty() {
        lines.insert(0, (&message.role, message.content.to_string()));
    }
    lines
}

/// Such as `add(a: 1, b: 2)`. A string is not quoted, so that code keeps its lines.
fn describe_call(call: &Value) -> String {
    let Some(name) = call["function"]["name"].as_str() else {
        return call.to_string();
    };
    let arguments = &call["function"]["arguments"];
    let parsed = arguments
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    match parsed.as_ref().unwrap_or(arguments) {
        Value::Object(fields) => format!("{name}({})", describe_fields(fields, ", ")),
        Value::Null => format!("{name}()"),
        other => format!("{name}({})", plain(other)),
    }
}

fn describe_fields(fields: &Map<String, Value>, separator: &str) -> String {
    let fields = fields
        .iter()
        .map(|(name, value)| format!("{name}: {}", plain(value)));
    Vec::from_iter(fields).join(separator)
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn without_empty_fields(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| ![json!(null), json!(false), json!([])].contains(value));
    }
    object
}
