//! A reply as tokens, whether a policy sampled it or was given it.

use std::sync::Arc;

use coevo_backbone::{ImportanceLimit, ImportanceSampling, Loss, Sequence};

use super::chat::Encoded;
use crate::SamplingParams;

/// All that is needed to train on a reply. The tokens are trained exactly as they were sampled and
/// are never encoded again from the text, which could give other tokens.
pub struct Sample {
    /// The step after which the weights that sampled or scored it were published.
    pub version: u64,
    pub prompt: Encoded,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// Summed over the tokens.
    pub entropy: f64,
    /// For each token, the candidates that `top_k` and `top_p` left. It is empty without those.
    pub(super) candidates: Vec<Arc<[u32]>>,
    pub(crate) sampling: Arc<SamplingParams>,
    pub(super) origin: Origin,
}

/// Where a reply's tokens came from.
#[derive(Clone)]
pub(super) enum Origin {
    Sampled,
    /// They encode a given text.
    Text,
    /// Another turn sampled them, with these log-probabilities.
    OtherTurn(Vec<f32>),
}

/// A reply that a policy scores instead of sampling its own.
#[derive(Clone)]
pub struct GivenReply {
    pub(super) text: String,
    pub(super) cut_off: bool,
    /// `None` if the text is still to be encoded.
    pub(super) tokens: Option<Arc<[u32]>>,
    pub(super) origin: Origin,
}

impl GivenReply {
    /// A text. Without an end token it counts as cut off.
    pub fn text(text: String, end_token: bool) -> Self {
        Self {
            text,
            cut_off: !end_token,
            tokens: None,
            origin: Origin::Text,
        }
    }

    /// Another turn's reply, token for token. Both models must have the same tokenizer.
    pub fn tokens_of(sample: &Sample, text: String, cut_off: bool) -> Self {
        Self {
            text,
            cut_off,
            tokens: Some(sample.tokens[..].into()),
            origin: match &sample.origin {
                Origin::Sampled => Origin::OtherTurn(sample.logprobs.clone()),
                origin => origin.clone(),
            },
        }
    }
}

impl Sample {
    pub fn is_given(&self) -> bool {
        !matches!(self.origin, Origin::Sampled)
    }

    /// A greedy reply was not drawn from a distribution, so it has no policy gradient.
    pub fn is_greedy(&self) -> bool {
        self.sampling.temperature == 0.0
    }

    /// `cap` truncates the importance weights of tokens that another turn sampled.
    pub(crate) fn to_sequence(&self, advantage: f64, cap: f64) -> Sequence {
        let mut loss = Loss {
            advantage: advantage as f32,
            ..Loss::default()
        };
        match &self.origin {
            Origin::Sampled => loss.old_logprobs = Some(self.logprobs.clone()),
            Origin::Text => {}
            Origin::OtherTurn(sampled) => {
                loss.importance_sampling = Some(ImportanceSampling {
                    sampled_logprobs: sampled.clone(),
                    start_logprobs: None,
                    limit: ImportanceLimit::Cap(cap as f32),
                });
            }
        }
        Sequence {
            loss,
            ..self.to_scored()
        }
    }

    /// With no loss, for other weights to score.
    pub fn to_scored(&self) -> Sequence {
        Sequence {
            candidates: self.candidates.clone(),
            ..self.prompt.with_reply(&self.tokens, &self.sampling)
        }
    }
}
