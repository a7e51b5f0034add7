//! A chat, and its encoding as tokens for one model.

use std::collections::HashMap;
use std::sync::Arc;

use coevo_backbone::{Choices, Loss, Message, Sequence};

use crate::{Model, Result, SamplingParams, Tools};

/// What a role is shown, and the replies that it is limited to, if any.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Chat {
    pub messages: Vec<ChatMessage>,
    pub choices: Option<Vec<String>>,
    pub tools: Option<Arc<Tools>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChatMessage {
    pub role: &'static str,
    pub content: String,
    /// Its other fields, such as `tool_calls`.
    pub extra: Option<Arc<serde_json::Map<String, serde_json::Value>>>,
}

impl ChatMessage {
    pub fn new(role: &'static str, content: String) -> Self {
        Self {
            role,
            content,
            extra: None,
        }
    }
}

/// A chat as a model reads it.
#[derive(Clone)]
pub struct Encoded {
    pub ids: Arc<[u32]>,
    pub(crate) choices: Option<Arc<Choices>>,
}

impl Chat {
    /// Fails if the chat and the longest possible reply do not fit in the model's context.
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
        let longest_reply = choices.as_ref().map_or(max_tokens, Choices::longest);
        Ok(Encoded {
            ids: model
                .encode(
                    &messages.collect::<Vec<_>>(),
                    self.tools.as_deref(),
                    longest_reply,
                )?
                .into(),
            choices: choices.map(Arc::new),
        })
    }
}

impl Encoded {
    /// This prompt followed by a reply, to be scored under the settings that replies are sampled with.
    pub(super) fn with_reply(&self, tokens: &[u32], sampling: &SamplingParams) -> Sequence {
        Sequence {
            prompt: self.ids.clone(),
            tokens: tokens.to_vec(),
            temperature: sampling.temperature,
            min_tokens: sampling.min_tokens,
            choices: self.choices.clone(),
            candidates: Vec::new(),
            loss: Loss::default(),
        }
    }
}

/// The chats that a role has lately encoded, by policy and room for the reply. In a small game nearly every chat is a repeat.
#[derive(Default)]
pub(super) struct EncodingCache {
    entries: HashMap<(Arc<str>, Chat, usize), Encoded>,
    size: usize,
}

impl EncodingCache {
    /// The cache is emptied when it holds this many tokens, which is a few megabytes.
    const CAPACITY: usize = 1 << 18;
    /// What a prompt or a choice costs besides its tokens, counted in tokens.
    const OVERHEAD: usize = 16;

    pub fn encode(
        &mut self,
        policy: Arc<str>,
        chat: Chat,
        model: &Model,
        max_tokens: usize,
    ) -> Result<Encoded> {
        let key = (policy, chat, max_tokens);
        if let Some(encoded) = self.entries.get(&key) {
            return Ok(encoded.clone());
        }
        let encoded = key.1.encode(model, max_tokens)?;
        if self.size > Self::CAPACITY {
            *self = Self::default();
        }
        let choices = encoded.choices.iter().flat_map(|choices| choices.tokens());
        let choices: usize = choices.map(|tokens| tokens.len() + Self::OVERHEAD).sum();
        self.size += encoded.ids.len() + Self::OVERHEAD + choices;
        self.entries.insert(key, encoded.clone());
        Ok(encoded)
    }
}
