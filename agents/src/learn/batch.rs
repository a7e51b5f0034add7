//! What a policy is trained on: sampled turns with their advantages, and supervised examples.

use coevo_backbone::{ImportanceLimit, ImportanceSampling, Loss, Sequence};
use serde::{Deserialize, Serialize};

use crate::{Chat, Model, Result, Sample};

/// What one role adds to one step of its policy.
pub struct RoleBatch {
    pub role: String,
    pub turns: TurnBatch,
    pub examples: Vec<Example>,
    /// The weight of the examples' mean loss per token.
    pub example_weight: f64,
}

/// The trainable turns that one policy played in one role. Checkpoints hold these as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TurnBatch {
    pub(super) sequences: Vec<Sequence>,
    /// The role's limit on the length of a reply.
    pub(super) max_tokens: usize,
}

/// How one sample is to be trained.
#[derive(Clone, Copy)]
pub struct TurnLoss<'a> {
    pub advantage: f64,
    /// These take the place of `advantage`.
    pub token_advantages: Option<&'a [f64]>,
    /// This takes the place of the policy's.
    pub clip: Option<[f64; 2]>,
    /// It truncates the importance weights of tokens that another turn sampled.
    pub cap: f64,
}

impl TurnBatch {
    pub fn push(&mut self, sample: &Sample, settings: TurnLoss) {
        // JSON has no infinity.
        let cap = settings.cap.min(f32::MAX.into());
        let mut sequence = sample.to_sequence(settings.advantage, cap);
        let loss = &mut sequence.loss;
        if let Some(advantages) = settings.token_advantages {
            loss.advantage = advantages.iter().any(|&each| each != 0.0).into();
            loss.token_factors = Some(advantages.iter().map(|&each| each as f32).collect());
        }
        loss.clip = settings
            .clip
            .map(|bounds| bounds.map(|bound| f32::MAX.min(bound as f32)));
        self.sequences.push(sequence);
        self.max_tokens = self.max_tokens.max(sample.sampling.max_tokens);
    }

    /// A critic is to give `target` before each of the sequence's tokens.
    pub fn push_for_critic(&mut self, mut sequence: Sequence, target: f64) {
        sequence.loss.advantage = 1.0;
        sequence.loss.value_target = Some(target as f32);
        self.sequences.push(sequence);
    }

    pub fn append(&mut self, other: TurnBatch) {
        self.sequences.extend(other.sequences);
        self.max_tokens = self.max_tokens.max(other.max_tokens);
    }

    /// Marks the turns as sampled by older weights than the ones that will train on them. Their tokens
    /// then get importance weights, which are truncated at `cap`.
    pub fn mark_stale(&mut self, cap: f64) {
        for Sequence { loss, .. } in &mut self.sequences {
            if let Some(sampled) = loss.old_logprobs.take() {
                loss.importance_sampling = Some(ImportanceSampling {
                    sampled_logprobs: sampled,
                    start_logprobs: None,
                    limit: ImportanceLimit::Cap(cap as f32),
                });
            }
        }
    }

    pub fn turns(&self) -> usize {
        self.sequences.len()
    }
}

/// A reply that a policy is trained to give, with no reward.
pub struct Example(pub(super) Sequence);

impl Example {
    pub fn new(model: &Model, chat: &Chat, reply: &str) -> Result<Self> {
        let tokens = model.encode_reply(reply)?;
        Ok(Self(Sequence {
            prompt: chat.encode(model, tokens.len())?.ids,
            tokens,
            temperature: 1.0,
            min_tokens: 0,
            choices: None,
            candidates: Vec::new(),
            loss: Loss::default(),
        }))
    }
}
