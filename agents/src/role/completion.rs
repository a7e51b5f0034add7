//! A model's reply, whether local weights or a server gave it.

use crate::{Model, ToolCall, Tools};

pub struct Completion {
    /// Any reasoning comes first, in `<think>` tags. Tool calls that could be read are not in it.
    pub text: String,
    pub finish_reason: FinishReason,
    /// There are none unless the chat offered tools. The error tells the model why one cannot be read.
    pub tool_calls: Result<Vec<ToolCall>, String>,
}

/// Why a reply ended.
#[derive(Clone, Copy, PartialEq)]
pub enum FinishReason {
    Stop,
    Length,
    /// The text is the model's refusal.
    Refusal,
    /// A filter stopped the reply, or it has no answer in it.
    Withheld,
}

impl Completion {
    /// A local model's reply to a chat that offered `tools`.
    pub(crate) fn of_reply(
        text: String,
        cut_off: bool,
        model: &Model,
        tools: Option<&Tools>,
    ) -> Self {
        let (text, tool_calls) = match tools.map(|tools| model.parse_reply(&text, tools)) {
            Some(parsed) => (parsed.content, parsed.calls),
            None => (text, Ok(Vec::new())),
        };
        Self {
            text,
            finish_reason: if cut_off {
                FinishReason::Length
            } else {
                FinishReason::Stop
            },
            tool_calls,
        }
    }
}
