//! What the sampler is asked for, and what it returns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use crate::kernels::Truncation;
use crate::weights::VersionId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SamplingParams {
    /// At 0, the likeliest token is always taken.
    pub temperature: f32,
    /// Until a reply is this long, no EOS token can be drawn and no stop string counts.
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// Texts that end a reply.
    pub stop: Vec<String>,
    pub truncation: Option<Truncation>,
}

/// Asks for one reply to a prompt for each seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleRequest {
    pub version: VersionId,
    /// The prompt's tokens.
    pub ids: Arc<[u32]>,
    pub sampling: Arc<SamplingParams>,
    /// With choices, only `temperature` and `truncation` of the sampling settings apply.
    pub choices: Option<Arc<Choices>>,
    pub seeds: Vec<[u8; 32]>,
    /// If this is not empty, it has each reply's tokens. Nothing is then drawn: the tokens are only
    /// scored, and the replies have no text.
    pub given: Vec<Arc<[u32]>>,
    /// Whether this version will be trained on the replies, so that their activations are worth keeping.
    pub is_trained: bool,
    pub streaming: Option<Streaming>,
}

/// Asks for only the next few tokens of each reply. The KV cache keeps a paused reply's tokens, so going
/// on with it costs nothing more, and gives the reply that one request would have given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Streaming {
    /// For each seed, the reply so far.
    pub started: Vec<Reply>,
    /// How many more tokens each may get.
    pub tokens: usize,
    /// How many of the likeliest tokens to list beside each new one.
    pub top_logprobs: usize,
}

impl SampleRequest {
    /// The most tokens that one reply can have.
    pub fn max_tokens(&self) -> usize {
        let longest_given = self.given.iter().map(|tokens| tokens.len()).max();
        longest_given.unwrap_or_else(|| match &self.choices {
            Some(choices) => choices.longest(),
            None => self.sampling.max_tokens,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// Every token that was drawn, including the EOS token or the stop string.
    pub tokens: Vec<u32>,
    /// Each token's log-probability in the distribution it was drawn from. A greedy reply is
    /// scored at temperature 1.
    pub logprobs: Vec<f32>,
    /// The sum of the entropies of those distributions, in nats.
    pub entropy: f64,
    /// With top-k or top-p, the candidates for each token. Training uses the same candidates.
    pub candidates: Vec<Arc<[u32]>>,
    /// If [`Streaming`] asks for them, each token's likeliest alternatives with their log-probabilities.
    pub top_logprobs: Vec<Vec<(u32, f32)>>,
    /// Whether it has not ended, and is to be passed back in [`Streaming::started`].
    pub is_paused: bool,
    /// Whether the reply ended because it reached `max_tokens`.
    pub cut_off: bool,
    /// The text without the EOS token, and up to the stop string.
    pub text: String,
}
