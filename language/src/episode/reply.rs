//! What a role gives back.

use std::sync::Arc;

use serde_json::Value;

use crate::scenario::Message;

/// One sample's reply to a [`Request`](crate::Request).
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The whole text, with any reasoning.
    pub text: String,
    /// Why it ended.
    pub ending: Ending,
    /// `None` unless local weights sampled or scored it.
    pub figures: Option<TokenFigures>,
    /// How it came about, if its turn has `tools` or an `agent`.
    pub transcript: Option<Arc<Transcript>>,
}

/// What happened between a turn's prompt and its reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    /// How many times the model was called.
    pub calls: usize,
    /// What the model said and was shown, each message once.
    pub messages: Vec<Message>,
    /// The model's calls of tools, in order.
    pub tool_calls: Vec<ToolUse>,
    /// Why an outside agent failed.
    pub error: Option<String>,
}

/// One call of a tool by a model.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ToolUse {
    /// `None` if the call was malformed.
    pub name: Option<String>,
    /// An object, or null if the call was malformed.
    pub arguments: Value,
    /// Null if the model was shown none.
    pub result: Value,
}

/// What `this` says about a reply's tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenFigures {
    /// Their number, with any end token.
    pub tokens: usize,
    /// The sum of their log-probabilities.
    pub logprob: f64,
    /// The mean entropy of their distributions, in nats.
    pub entropy: f64,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The player had finished.
    Complete,
    /// It reached its limit on tokens, or its turn's limit on calls.
    CutOff,
    /// A server marked it as a refusal. The text is that refusal.
    Refused,
    /// A server withheld it, in whole or in part.
    Withheld,
    /// An outside agent crashed or ran out of time.
    Failed,
}

impl Ending {
    /// Whether the reply's text is unknown to formulas.
    pub(crate) fn is_missing(self) -> bool {
        matches!(self, Ending::Withheld | Ending::Failed)
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Reply {
        Reply {
            text,
            ending: Ending::Complete,
            figures: None,
            transcript: None,
        }
    }
}
