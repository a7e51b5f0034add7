//! A reply as its tokens were sampled.

use std::sync::Arc;

use coevo_backbone::{Loss, Sequence};

use super::chat::Encoded;
use crate::SamplingParams;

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
    pub(super) candidates: Vec<Arc<[u32]>>,
    pub(crate) sampling: Arc<SamplingParams>,
}

impl Sample {
    pub(crate) fn to_sequence(&self, advantage: f64) -> Sequence {
        Sequence {
            candidates: self.candidates.clone(),
            loss: Loss {
                advantage: advantage as f32,
                old_logprobs: Some(self.logprobs.clone()),
                ..Loss::default()
            },
            ..self.prompt.with_reply(&self.tokens, &self.sampling)
        }
    }
}
