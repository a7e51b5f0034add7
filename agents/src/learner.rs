//! A trained policy's optimizer, and its one step per training step.

use std::path::Path;

use coevo_backbone::{Loss, Optimizer};

use crate::backbone::{Differentiate, Score};
use crate::{Batch, Error, Registry, Result, Seat, Weights, ask, guard};

pub struct Learner {
    seat: Seat,
    /// The weights that the KL term pulls toward.
    reference: Seat,
    optimizer: Optimizer,
}

/// The numbers of one step.
#[derive(Clone, Copy)]
pub struct Rates {
    pub lr: f64,
    pub entropy: f64,
    pub kl: f64,
}

/// The outcome of a step, not yet published.
pub struct Update {
    pub weights: Weights,
    /// Before clipping.
    pub grad_norm: f64,
    /// The mean over tokens of the KL estimate, if there was a KL term.
    pub kl: Option<f64>,
}

impl Learner {
    pub fn new(policy: &str, reference: Seat) -> Self {
        Self {
            seat: Seat::latest(policy),
            reference,
            optimizer: Optimizer::default(),
        }
    }

    pub fn policy(&self) -> &str {
        &self.seat.policy
    }

    /// Steps on the mean of the roles' losses, so that a talkative role cannot capture a shared
    /// policy. Does nothing where the whole loss is zero: momentum alone would move the weights.
    pub async fn update(
        &mut self,
        registry: &Registry,
        batches: Vec<Batch>,
        rates: Rates,
    ) -> Result<Option<Update>> {
        let (roles, mut sequences) = (batches.len(), Vec::new());
        for Batch(batch) in batches {
            let tokens: usize = batch.iter().map(|sequence| sequence.tokens.len()).sum();
            let share = |weight: f64| (weight / (tokens * roles) as f64) as f32;
            for mut sequence in batch {
                let Loss {
                    advantage,
                    entropy,
                    kl,
                    ..
                } = &mut sequence.loss;
                (*advantage, *entropy, *kl) = (
                    share((*advantage).into()),
                    share(rates.entropy),
                    share(rates.kl),
                );
                // Tokens that add nothing count in the divisor, but need no computing.
                if [*advantage, *entropy, *kl] != [0.0; 3] {
                    sequences.push(sequence);
                }
            }
        }
        if sequences.is_empty() {
            return Ok(None);
        }
        let backbone = registry.backbone(self.policy())?;
        let mut reference = Vec::new();
        if rates.kl > 0.0 {
            let score = Score {
                version: registry.resolve(&self.reference)?,
                sequences: sequences.clone(),
            };
            reference = ask(&backbone, score).await?;
            for (sequence, logprobs) in sequences.iter_mut().zip(&reference) {
                sequence.loss.reference = Some(logprobs.clone());
            }
        }
        let version = registry.resolve(&self.seat)?;
        let gradient = ask(
            &backbone,
            Differentiate {
                version: version.clone(),
                sequences,
            },
        )
        .await?;
        let (weights, grad_norm) =
            guard(|| self.optimizer.step(&version.weights, &gradient, rates.lr))
                .map_err(|error| Error::Failure(format!("policy `{}`: {error}", self.policy())))?;

        let pairs = reference
            .iter()
            .flatten()
            .zip(gradient.logprobs.iter().flatten());
        let estimates: Vec<_> = pairs
            .map(|(theirs, ours)| f64::from(theirs - ours))
            .map(|d| d.exp_m1() - d)
            .collect();
        let kl =
            (!estimates.is_empty()).then(|| estimates.iter().sum::<f64>() / estimates.len() as f64);
        Ok(Some(Update {
            weights,
            grad_norm,
            kl,
        }))
    }

    /// Goes back to the weights of step 0, with a new optimizer.
    pub fn reset(&mut self, registry: &Registry, step: u64) -> Result<()> {
        self.optimizer = Optimizer::default();
        let first = registry.resolve(&Seat::snapshot(self.policy(), 0))?;
        registry.publish(self.policy(), step, first.weights.clone())
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        self.optimizer.save(path)
    }
}
