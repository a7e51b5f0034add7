//! How much each turn and each example weighs in a policy's loss.

use coevo_backbone::{ImportanceLimit, ImportanceSampling, Loss, Sequence};

use super::batch::RoleBatch;

/// The settings of one step's updates.
#[derive(Clone, Copy)]
pub struct Objective {
    pub lr: f64,
    pub betas: [f64; 2],
    pub entropy: f64,
    pub kl: f64,
    pub epochs: usize,
    pub minibatches: usize,
    /// How far below and above 1 the probability ratio may go.
    pub clip: [f64; 2],
    /// In place of clipping, a token counts only while its ratio to the sampler is between these.
    pub importance_band: Option<[f64; 2]>,
    /// Whether a whole turn has one ratio, as in GSPO, or each token has its own, as in PPO.
    pub sequence_ratio: bool,
    pub normalization: Normalization,
}

/// What a token's loss is divided by.
#[derive(Clone, Copy)]
pub enum Normalization {
    /// Its role's tokens times the number of roles, so that a talkative role cannot dominate a
    /// shared policy.
    Roles,
    /// All the tokens.
    Tokens,
    /// Its turn's tokens times the number of turns.
    Turns,
    /// The sum of `max_tokens` over the turns.
    MaxTokens,
}

/// One role's part of a minibatch, with the weights of its losses set.
pub(super) struct RoleMinibatch<'a> {
    pub role: &'a str,
    /// The turns, followed by the examples.
    pub sequences: Vec<Sequence>,
    pub turns: usize,
    /// The turns' log-probabilities before the step's first update, if the update needs them.
    pub start_logprobs: Vec<Vec<f32>>,
}

/// Slice `index` of `count` nearly equal slices. Slicing keeps the samples of a prompt together.
fn slice<T>(all: &[T], index: usize, count: usize) -> &[T] {
    &all[(all.len() * index).div_ceil(count)..(all.len() * (index + 1)).div_ceil(count)]
}

fn count_tokens(sequences: &[Sequence]) -> usize {
    sequences.iter().map(|sequence| sequence.tokens.len()).sum()
}

/// A given text was not sampled, so it keeps its weight of 1.
fn use_band(loss: &mut Loss, band: [f64; 2]) {
    let stale = loss
        .importance_sampling
        .take()
        .map(|stale| stale.sampled_logprobs);
    loss.importance_sampling =
        stale
            .or(loss.old_logprobs.take())
            .map(|sampled_logprobs| ImportanceSampling {
                sampled_logprobs,
                start_logprobs: None,
                limit: ImportanceLimit::Band(band.map(|bound| bound as f32)),
            });
}

impl Objective {
    /// A single update, with no entropy or KL term.
    pub fn single_update(lr: f64) -> Self {
        Self {
            lr,
            betas: coevo_backbone::Optimizer::BETAS,
            entropy: 0.0,
            kl: 0.0,
            epochs: 1,
            minibatches: 1,
            clip: [0.2; 2],
            importance_band: None,
            sequence_ratio: false,
            normalization: Normalization::Roles,
        }
    }

    /// Minibatch `index`, role by role. A role that adds nothing to the loss is left out.
    pub(super) fn minibatch<'a>(
        &self,
        batches: &'a [RoleBatch],
        index: usize,
    ) -> Vec<RoleMinibatch<'a>> {
        let turns_of =
            |batch: &'a RoleBatch| slice(&batch.turns.sequences, index, self.minibatches);
        let total = batches.iter().map(|batch| {
            let turns = turns_of(batch);
            match self.normalization {
                Normalization::Roles => usize::from(!turns.is_empty()),
                Normalization::Tokens => count_tokens(turns),
                Normalization::Turns => turns.len(),
                Normalization::MaxTokens => turns.len() * batch.turns.max_tokens,
            }
        });
        let total = total.sum();
        let parts = batches.iter().map(|batch| {
            let mut sequences = self.weigh_turns(turns_of(batch), total);
            let turns = sequences.len();
            let examples = slice(&batch.examples, index, self.minibatches);
            sequences.extend(examples.iter().map(|example| example.0.clone()));
            // With a ratio of 1 and a constant advantage, the policy loss is the supervised loss.
            let weight = batch.example_weight / count_tokens(&sequences[turns..]) as f64;
            for example in &mut sequences[turns..] {
                example.loss.advantage = weight as f32;
            }
            RoleMinibatch {
                role: &batch.role,
                sequences,
                turns,
                start_logprobs: Vec::new(),
            }
        });
        parts.filter(|part| !part.sequences.is_empty()).collect()
    }

    /// A turn whose loss is zero counts in the divisors, but it needs no computing and is left out.
    fn weigh_turns(&self, turns: &[Sequence], total: usize) -> Vec<Sequence> {
        let role_tokens = count_tokens(turns);
        let has_loss =
            |turn: &&Sequence| turn.loss.advantage != 0.0 || self.entropy != 0.0 || self.kl != 0.0;
        let weigh = |turn: &Sequence| {
            let divisor = match self.normalization {
                Normalization::Roles => total * role_tokens,
                Normalization::Turns => total * turn.tokens.len(),
                Normalization::Tokens | Normalization::MaxTokens => total,
            };
            let normalize = |weight: f64| (weight / divisor as f64) as f32;
            let mut turn = turn.clone();
            turn.loss.advantage = normalize(turn.loss.advantage.into());
            turn.loss.entropy_coef = normalize(self.entropy);
            // The KL estimate holds for sampled tokens. On a given text that the policy has come to
            // avoid, its gradient would grow exponentially.
            if turn.loss.old_logprobs.is_some() || turn.loss.importance_sampling.is_some() {
                turn.loss.kl_coef = normalize(self.kl);
            }
            turn.loss
                .clip
                .get_or_insert(self.clip.map(|bound| bound as f32));
            if let Some(band) = self.importance_band {
                use_band(&mut turn.loss, band);
            }
            turn
        };
        turns.iter().filter(has_loss).map(weigh).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TurnBatch;

    fn batch(lengths: &[usize], max_tokens: usize) -> RoleBatch {
        let turn = |&length: &usize| Sequence {
            prompt: [0].into(),
            tokens: vec![0; length],
            temperature: 1.0,
            min_tokens: 0,
            choices: None,
            candidates: Vec::new(),
            loss: Loss {
                advantage: if length == 3 { 0.0 } else { 1.0 },
                ..Loss::default()
            },
        };
        let turns = TurnBatch {
            sequences: lengths.iter().map(turn).collect(),
            max_tokens,
        };
        RoleBatch {
            role: String::new(),
            turns,
            examples: Vec::new(),
            example_weight: 0.0,
        }
    }

    #[test]
    fn divisors_by_hand() {
        // The turn of 3 tokens has no advantage: it counts, and is left out.
        let batches = [batch(&[1, 3, 4], 5), batch(&[2], 10)];
        for (normalization, minibatches, expected) in [
            (Normalization::Roles, 1, &[16.0, 16.0, 4.0][..]),
            (Normalization::Tokens, 1, &[10.0; 3]),
            (Normalization::Turns, 1, &[4.0, 16.0, 8.0]),
            (Normalization::MaxTokens, 1, &[25.0; 3]),
            (Normalization::Tokens, 2, &[6.0, 6.0]),
        ] {
            let parts = Objective {
                normalization,
                minibatches,
                ..Objective::single_update(0.0)
            }
            .minibatch(&batches, 0);
            let sequences = parts.iter().flat_map(|part| &part.sequences);
            assert_eq!(
                sequences
                    .map(|turn| turn.loss.advantage.recip().round())
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }
}
