//! An answer as `/v1/chat/completions` gives it.

use serde_json::{Value, json};

use super::answer::{Answer, AnswerFormat, Choice, random_id, unsent};
use super::error::ApiError;
use super::request::ChatRequest;

pub(super) struct ChatCompletions {
    /// The fields that the answer and each of its chunks have.
    head: Value,
    has_logprobs: bool,
    streams_usage: bool,
    /// By choice.
    sent: Vec<Sent>,
}

#[derive(Clone, Default)]
struct Sent {
    role: bool,
    bytes: usize,
    logprobs: usize,
    end: bool,
}

impl ChatCompletions {
    pub fn new(request: &ChatRequest) -> Self {
        Self {
            head: json!({
                "id": format!("chatcmpl-{}", random_id(24)),
                "created": jiff::Timestamp::now().as_second(),
                "model": request.model,
            }),
            has_logprobs: request.logprobs.is_some(),
            streams_usage: request.streams_usage,
            sent: vec![Sent::default(); request.n],
        }
    }

    fn body(&self, object: &str, choices: Vec<Value>, usage: Option<&Answer>) -> Value {
        let mut body = self.head.clone();
        body["object"] = object.into();
        body["choices"] = choices.into();
        if let Some(answer) = usage {
            body["usage"] = json!({
                "prompt_tokens": answer.prompt_tokens,
                "completion_tokens": answer.completion_tokens(),
                "total_tokens": answer.prompt_tokens + answer.completion_tokens(),
            });
        }
        body
    }

    fn chunk(&self, choices: Vec<Value>, usage: Option<&Answer>) -> String {
        format!(
            "data: {}\n\n",
            self.body("chat.completion.chunk", choices, usage)
        )
    }

    /// What is new of one choice, as the `choices` of successive chunks.
    fn deltas(&mut self, index: usize, choice: &Choice) -> Vec<Value> {
        let sent = &mut self.sent[index];
        let mut deltas = Vec::new();
        let mut push = |delta: Value, entries: &[Value], finish_reason: Option<&str>| {
            let logprobs = (!entries.is_empty()).then(|| json!({"content": entries}));
            deltas.push(json!({"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}));
        };
        if !std::mem::replace(&mut sent.role, true) {
            push(json!({"role": "assistant", "content": ""}), &[], None);
        }
        let text = unsent(&choice.content, &mut sent.bytes);
        let entries = &choice.logprobs[sent.logprobs..];
        sent.logprobs = choice.logprobs.len();
        if !text.is_empty() || !entries.is_empty() {
            push(json!({"content": text}), entries, None);
        }
        if choice.finish_reason.is_some() && !std::mem::replace(&mut sent.end, true) {
            for (position, mut call) in tool_calls(choice).enumerate() {
                call["index"] = position.into();
                push(json!({"tool_calls": [call]}), &[], None);
            }
            push(json!({}), &[], choice.finish_reason);
        }
        deltas
    }
}

fn tool_calls(choice: &Choice) -> impl Iterator<Item = Value> {
    choice.tool_calls.iter().map(|(id, call)| {
        let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
        json!({"id": id, "type": "function", "function": function})
    })
}

impl AnswerFormat for ChatCompletions {
    fn whole(&self, answer: &Answer) -> Value {
        let choice = |(index, choice): (usize, &Choice)| {
            let mut message =
                json!({"role": "assistant", "content": choice.content, "refusal": null});
            if !choice.tool_calls.is_empty() {
                message["tool_calls"] = tool_calls(choice).collect();
                if choice.content.is_empty() {
                    message["content"] = Value::Null;
                }
            }
            let logprobs = self
                .has_logprobs
                .then(|| json!({"content": choice.logprobs}));
            json!({"index": index, "message": message, "logprobs": logprobs, "finish_reason": choice.finish_reason})
        };
        let choices = answer.choices.iter().enumerate().map(choice).collect();
        self.body("chat.completion", choices, Some(answer))
    }

    fn events(&mut self, answer: &Answer) -> String {
        let mut events = String::new();
        for (index, choice) in answer.choices.iter().enumerate() {
            for delta in self.deltas(index, choice) {
                events += &self.chunk(vec![delta], None);
            }
        }
        if answer.is_complete() {
            if self.streams_usage {
                events += &self.chunk(Vec::new(), Some(answer));
            }
            events += "data: [DONE]\n\n";
        }
        events
    }

    fn error_event(&mut self, error: &ApiError) -> String {
        format!("data: {}\n\n", error.to_json())
    }
}
