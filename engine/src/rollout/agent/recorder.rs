//! What one sample of an agent's turn has said and sampled so far.

use std::sync::Arc;

use coevo_agents::{Chat, ChatMessage, Completion, ReplyLimits, Sample};
use coevo_language::{Ending, Reply, ToolUse, Transcript};
use serde_json::{Map, Value, json};

use crate::setup::{to_figures, to_message};

/// An agent's request for `n` replies to a chat.
pub(in crate::rollout) struct ModelCall {
    pub chat: Chat,
    pub n: usize,
    pub limits: ReplyLimits,
}

/// A turn's reply, and the tokens of every call that led to it.
pub(in crate::rollout) struct Finished {
    pub reply: Reply,
    pub samples: Vec<Sample>,
}

/// What an agent does next.
pub(super) enum Step {
    Call(ModelCall),
    Finish(String, Ending),
}

#[derive(Default)]
pub(super) struct Recorder {
    pub transcript: Transcript,
    pub samples: Vec<Sample>,
}

/// It depends only on the call's number in its turn, because some chat templates show it to the model.
/// Mistral's take only nine letters and digits.
fn call_id(number: usize) -> String {
    format!("call{number:05}")
}

impl Recorder {
    pub fn add_message(&mut self, message: &ChatMessage) {
        self.transcript.messages.push(to_message(message));
    }

    /// Notes a reply's tool calls. Returns the reply as a message, and each call's id.
    pub fn add_calls(&mut self, completion: &Completion) -> (ChatMessage, Vec<String>) {
        let uses = &mut self.transcript.tool_calls;
        let mut message = ChatMessage::new("assistant", completion.text.clone());
        let Ok(calls) = &completion.tool_calls else {
            uses.push(ToolUse {
                name: None,
                arguments: Value::Null,
                result: Value::Null,
            });
            return (message, Vec::new());
        };
        let ids = Vec::from_iter((uses.len()..).take(calls.len()).map(call_id));
        uses.extend(calls.iter().map(|call| ToolUse {
            name: Some(call.name.clone()),
            arguments: call.arguments.clone(),
            result: Value::Null,
        }));
        if !calls.is_empty() {
            let calls = calls.iter().zip(&ids).map(|(call, id)| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                json!({"id": id, "type": "function", "function": function})
            });
            let field = ("tool_calls".to_owned(), calls.collect());
            message.extra = Some(Arc::new(Map::from_iter([field])));
        }
        (message, ids)
    }

    pub fn add_result(&mut self, id: &str, result: Value) {
        let number = id
            .strip_prefix("call")
            .and_then(|digits| digits.parse::<usize>().ok());
        if let Some(call) = number.and_then(|number| self.transcript.tool_calls.get_mut(number)) {
            call.result = result;
        }
    }

    pub fn finish(self, text: String, ending: Ending) -> Finished {
        Finished {
            reply: Reply {
                text,
                ending,
                figures: to_figures(&self.samples),
                transcript: Some(Arc::new(self.transcript)),
            },
            samples: self.samples,
        }
    }
}
