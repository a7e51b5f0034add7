//! A training example, and its loss: PPO's clipped surrogate with entropy and KL terms.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::kernels::{Distribution, Support};
use crate::sample::{Choices, next_token_support};

/// A reply exactly as it was sampled, and what it adds to the loss.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    pub prompt: Arc<[u32]>,
    pub tokens: Vec<u32>,
    pub temperature: f32,
    pub min_tokens: usize,
    pub choices: Option<Arc<Choices>>,
    /// The candidates that top-k or top-p left for each token, as the sampler returned them.
    pub candidates: Vec<Arc<[u32]>>,
    pub loss: Loss,
}

impl Sequence {
    /// Whether the sampler could have produced this, and the loss has a value for every token.
    pub(super) fn is_valid(&self) -> bool {
        let Loss {
            old_logprobs: old,
            ref_logprobs: reference,
            importance_sampling: stale,
            token_factors,
            ..
        } = &self.loss;
        let per_token = [
            old.as_ref(),
            token_factors.as_ref(),
            reference.as_ref(),
            stale.as_ref().map(|stale| &stale.sampled_logprobs),
            stale
                .as_ref()
                .and_then(|stale| stale.start_logprobs.as_ref()),
        ];
        let mismatched = per_token
            .into_iter()
            .flatten()
            .any(|logprobs| logprobs.len() != self.tokens.len());
        !(self.prompt.is_empty() || self.tokens.is_empty() || mismatched || self.temperature <= 0.0)
    }

    /// The tokens that the model has to read. The last token that it predicts is not among them,
    /// and neither is the rest of a choice that is already certain.
    pub(super) fn input_ids(&self) -> Vec<u32> {
        let is_certain_after = |&length: &usize| {
            let choices = self.choices.as_ref();
            choices.is_some_and(|choices| choices.unique_match(&self.tokens[..length]).is_some())
        };
        let predicted = (1..self.tokens.len())
            .find(is_certain_after)
            .unwrap_or(self.tokens.len());
        [&self.prompt, &self.tokens[..predicted - 1]].concat()
    }

    /// The distribution that the token at `position` of the reply was drawn from.
    pub(super) fn distribution(&self, position: usize) -> Distribution {
        let support = match self.candidates.get(position) {
            Some(candidates) => Support::Only(candidates.clone()),
            None => next_token_support(
                &self.tokens[..position],
                self.min_tokens,
                self.choices.as_deref(),
            ),
        };
        Distribution {
            temperature: self.temperature,
            support,
        }
    }
}

/// Each token adds `-min(ratio * advantage, clip(ratio) * advantage) - entropy * H + kl * K`.
///
/// `H` is the entropy of the token's distribution. `K = e^d - d - 1` estimates the KL divergence,
/// where `d` is the reference's log-probability minus the policy's. The three coefficients already
/// include the token's share of the whole loss.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loss {
    pub advantage: f32,
    /// What `advantage` is multiplied by at each token, if the tokens' advantages differ.
    pub token_factors: Option<Vec<f32>>,
    /// For a critic, each token adds `advantage * (value - target)²` and nothing else.
    pub value_target: Option<f32>,
    pub entropy_coef: f32,
    pub kl_coef: f32,
    /// The log-probabilities in the ratio's denominator. `None` means that these same weights drew
    /// the tokens. The ratio is then exactly 1, even if a GPU rounds differently in another batch.
    pub old_logprobs: Option<Vec<f32>>,
    /// How far the ratio may fall below 1, and rise above 1, before it is clipped.
    pub clip: Option<[f32; 2]>,
    /// The reference policy's log-probabilities, for the KL term.
    pub ref_logprobs: Option<Vec<f32>>,
    pub importance_sampling: Option<ImportanceSampling>,
}

/// Truncated importance sampling, which corrects for tokens that older weights drew.
///
/// A token's loss is multiplied by its probability now over its probability then, within `limit`. That
/// weight counts as a constant. The entropy term is not weighted, as it does not depend on the
/// draw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportanceSampling {
    /// The log-probabilities under the weights that drew the tokens.
    pub sampled_logprobs: Vec<f32>,
    /// The log-probabilities before the step's first update, or `None` if it has only one update.
    pub start_logprobs: Option<Vec<f32>>,
    pub limit: ImportanceLimit,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ImportanceLimit {
    /// A larger weight is lowered to this.
    Cap(f32),
    /// A weight that is not strictly between these becomes 0.
    Band([f32; 2]),
}

impl ImportanceLimit {
    pub fn apply(self, ratio: f32) -> f32 {
        match self {
            Self::Cap(cap) => ratio.min(cap),
            Self::Band([low, high]) if low < ratio && ratio < high => ratio,
            Self::Band(_) => 0.0,
        }
    }
}

impl ImportanceSampling {
    fn weight(&self, position: usize, logprob: f32) -> f32 {
        let now = self
            .start_logprobs
            .as_ref()
            .map_or(logprob, |start| start[position]);
        self.limit
            .apply((now - self.sampled_logprobs[position]).exp())
    }
}

impl Loss {
    fn advantage_at(&self, position: usize) -> f32 {
        let factor = self
            .token_factors
            .as_ref()
            .map_or(1.0, |factors| factors[position]);
        self.advantage * factor
    }

    pub(super) fn value_derivative(&self, value: f32) -> f32 {
        self.value_target
            .map_or(0.0, |target| 2.0 * self.advantage * (value - target))
    }

    /// Whether the ratio has moved so far in the advantage's direction that it is clipped.
    pub fn clips(&self, position: usize, ratio: f32) -> bool {
        let [below, above] = self.clip.unwrap_or([f32::INFINITY; 2]);
        if self.advantage_at(position) > 0.0 {
            ratio > 1.0 + above
        } else {
            ratio < 1.0 - below
        }
    }

    /// The derivative with respect to the log-probability of the token at `position`.
    pub(super) fn derivative(&self, position: usize, logprob: f32) -> f32 {
        let ratio = match &self.old_logprobs {
            Some(old) => (logprob - old[position]).exp(),
            None => 1.0,
        };
        let dsurrogate = if self.clips(position, ratio) {
            0.0
        } else {
            self.advantage_at(position) * ratio
        };
        let dkl = match &self.ref_logprobs {
            Some(reference) => 1.0 - (reference[position] - logprob).exp(),
            None => 0.0,
        };
        let weight = match &self.importance_sampling {
            Some(stale) => stale.weight(position, logprob),
            None => 1.0,
        };
        weight * (self.kl_coef * dkl - dsurrogate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_masks_either_sign_of_advantage() {
        let loss = Loss {
            advantage: 1.0,
            token_factors: Some(vec![3.0, -3.0]),
            importance_sampling: Some(ImportanceSampling {
                sampled_logprobs: vec![-4.0; 2],
                start_logprobs: None,
                limit: ImportanceLimit::Band([0.7, 6.0]),
            }),
            ..Loss::default()
        };
        for (ratio, weight) in [(0.5f32, 0.0), (2.0, 2.0), (7.0, 0.0)] {
            let [up, down] = [0, 1].map(|position| loss.derivative(position, ratio.ln() - 4.0));
            assert!((up + 3.0 * weight).abs() < 1e-5 && (down - 3.0 * weight).abs() < 1e-5);
        }
    }
}
