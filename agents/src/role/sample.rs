//! A reply as its tokens were sampled.

use std::sync::Arc;

use coevo_backbone::{Loss, Sequence};

use super::chat::Encoded;
use crate::Sampling;

/// All that is needed to train on a reply. The tokens are trained exactly as they were sampled and
/// are never encoded again from the text, which could give other tokens.
pub struct Sample {
    /// The step after which the weights that sampled it were published.
    pub version: u64,
    pub prompt: Encoded,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// Summed over the tokens.
    pub entropy: f64,
    /// For each token, the candidates that `top_k` and `top_p` left. It is empty without those.
    pub(super) kept: Vec<Arc<[u32]>>,
    pub(crate) sampling: Arc<Sampling>,
}

impl Sample {
    pub(crate) fn to_sequence(&self, advantage: f64) -> Sequence {
        Sequence {
            kept: self.kept.clone(),
            loss: Loss {
                advantage: advantage as f32,
                old: Some(self.logprobs.clone()),
                ..Loss::default()
            },
            ..self.prompt.with_reply(&self.tokens, &self.sampling)
        }
    }
}
