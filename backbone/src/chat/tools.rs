//! The tools that a chat offers, and a model's call of one.

use serde_json::Value;

/// The tools that a model may call in its reply.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tools {
    /// As in OpenAI's API: `{"type": "function", "function": {name, description, parameters}}`.
    pub definitions: Vec<Value>,
    pub choice: ToolChoice,
}

/// Whether the reply must be a call. If so, the prompt ends with the call's first words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ToolChoice {
    Auto,
    Required,
    Named(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub name: String,
    /// A JSON object.
    pub arguments: Value,
}
