//! What a request has been given so far, whichever form of the API it came in.

use serde_json::{Value, json};
use tokio::sync::watch;

use super::error::ApiError;
use super::request::ChatRequest;
use crate::{Completion, FinishReason, Model, ToolCall};

/// A request, and the place for its answer.
pub(super) struct ApiCall {
    pub request: ChatRequest,
    /// A client that reads slowly skips the states in between. This closes if the client leaves.
    pub answer: watch::Sender<Result<Answer, ApiError>>,
}

impl ApiCall {
    pub fn fail(&self, error: ApiError) {
        let _ = self.answer.send(Err(error));
    }
}

#[derive(Default)]
pub(super) struct Answer {
    pub prompt_tokens: usize,
    pub choices: Vec<Choice>,
}

#[derive(Clone, Default)]
pub(super) struct Choice {
    /// It only ever grows.
    pub content: String,
    /// Each with its id. They come when the reply has ended.
    pub tool_calls: Vec<(String, ToolCall)>,
    pub finish_reason: Option<&'static str>,
    pub tokens: usize,
    /// An entry for each token but the end token, if the request asks for them.
    pub logprobs: Vec<Value>,
}

impl Answer {
    pub fn is_complete(&self) -> bool {
        self.choices
            .iter()
            .all(|choice| choice.finish_reason.is_some())
    }

    pub fn completion_tokens(&self) -> usize {
        self.choices.iter().map(|choice| choice.tokens).sum()
    }
}

impl Choice {
    /// A call that cannot be read reaches the client as text.
    pub fn finish(&mut self, completion: &Completion, ids: impl IntoIterator<Item = String>) {
        self.content.clone_from(&completion.text);
        let calls = completion.tool_calls.iter().flatten().cloned();
        self.tool_calls = calls.zip(ids).map(|(call, id)| (id, call)).collect();
        self.finish_reason = Some(match completion.finish_reason {
            FinishReason::Length => "length",
            FinishReason::Withheld => "content_filter",
            _ if !self.tool_calls.is_empty() => "tool_calls",
            _ => "stop",
        });
    }
}

pub(super) fn token_logprob(model: &Model, token: u32, logprob: f32, top: &[(u32, f32)]) -> Value {
    let entry = |token, logprob: f32| {
        let text = model.token_text(token);
        // A token that is only part of a character has no text to take its bytes from.
        let bytes = (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(text.as_bytes());
        json!({"token": text, "logprob": logprob, "bytes": bytes})
    };
    let mut own = entry(token, logprob);
    own["top_logprobs"] = top
        .iter()
        .map(|&(token, logprob)| entry(token, logprob))
        .collect();
    own
}

/// Writes an [`Answer`] in one form of the API.
pub(super) trait AnswerFormat: Send {
    fn whole(&self, answer: &Answer) -> Value;
    /// The server-sent events for all that is new since the last call.
    fn events(&mut self, answer: &Answer) -> String;
    fn error_event(&mut self, error: &ApiError) -> String;
}

/// What `content` has beyond the `sent` bytes, which then count it too.
pub(super) fn unsent<'a>(content: &'a str, sent: &mut usize) -> &'a str {
    let new = content.get(*sent..).unwrap_or_default();
    *sent += new.len();
    new
}

pub(super) fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

/// Up to 64 random hexadecimal digits.
pub(super) fn random_id(digits: usize) -> String {
    let pairs = random_bytes().map(|byte| format!("{byte:02x}"));
    pairs.concat()[..digits].to_owned()
}
