//! A chat, and its encoding for one model.

use std::sync::Arc;

use coevo_backbone::{Choices, Loss, Sequence};

use crate::{Message, Model, Result};

/// What a role is shown, and what it may reply.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Chat {
    pub messages: Vec<ChatMessage>,
    pub choices: Option<Vec<String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChatMessage {
    pub role: &'static str,
    pub content: String,
    /// Its other fields, such as `tool_calls`.
    pub extra: Option<Arc<serde_json::Map<String, serde_json::Value>>>,
}

/// A chat as a model reads it.
#[derive(Clone)]
pub struct Encoded {
    pub ids: Arc<[u32]>,
    pub(crate) choices: Option<Arc<Choices>>,
}

impl Chat {
    /// Fails if the chat and the longest reply do not fit the model's context.
    pub fn encode(&self, model: &Model, max_tokens: usize) -> Result<Encoded> {
        let choices = self
            .choices
            .as_ref()
            .map(|texts| model.choices(texts))
            .transpose()?;
        let messages = self.messages.iter().map(|message| Message {
            role: message.role,
            content: &message.content,
            extra: message.extra.as_deref(),
        });
        let room = choices.as_ref().map_or(max_tokens, Choices::longest);
        let ids = model.encode(&messages.collect::<Vec<_>>(), room)?.into();
        Ok(Encoded {
            ids,
            choices: choices.map(Arc::new),
        })
    }
}

/// A reply that a policy is trained to give.
pub struct Example(pub(crate) Sequence);

impl Example {
    pub fn new(model: &Model, chat: &Chat, reply: &str) -> Result<Self> {
        let tokens = model.encode_reply(reply)?;
        Ok(Self(Sequence {
            prompt: chat.encode(model, tokens.len())?.ids,
            tokens,
            temperature: 1.0,
            min_tokens: 0,
            choices: None,
            kept: Vec::new(),
            loss: Loss::default(),
        }))
    }
}
