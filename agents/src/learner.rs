//! A trained policy's optimizer, and its one step per training step.

use std::path::Path;

use coevo_backbone::Optimizer;

use crate::backbone::Differentiate;
use crate::{Batch, Error, Registry, Result, Seat, Weights, ask, guard};

pub struct Learner {
    policy: String,
    lr: f64,
    optimizer: Optimizer,
}

/// The outcome of a step, not yet published.
pub struct Update {
    pub weights: Weights,
    /// Before clipping.
    pub grad_norm: f64,
}

impl Learner {
    pub fn new(policy: &str, lr: f64) -> Self {
        Self {
            policy: policy.to_owned(),
            lr,
            optimizer: Optimizer::default(),
        }
    }

    pub fn policy(&self) -> &str {
        &self.policy
    }

    /// Steps on the mean of the roles' losses, so that a talkative role cannot capture a shared
    /// policy. Does nothing where every advantage is zero: momentum alone would move the weights.
    pub async fn update(
        &mut self,
        registry: &Registry,
        batches: Vec<Batch>,
    ) -> Result<Option<Update>> {
        let roles = batches.len() as f32;
        let mut sequences: Vec<_> = batches.into_iter().flat_map(|batch| batch.0).collect();
        if sequences.is_empty() {
            return Ok(None);
        }
        for sequence in &mut sequences {
            sequence.weight /= roles;
        }
        let version = registry.resolve(&self.policy, Seat::Latest)?;
        let message = Differentiate {
            version: version.clone(),
            sequences,
        };
        let gradient = ask(&registry.backbone(&self.policy)?, message).await?;
        let (weights, grad_norm) =
            guard(|| self.optimizer.step(&version.weights, &gradient, self.lr))
                .map_err(|error| Error::Failure(format!("policy `{}`: {error}", self.policy)))?;
        Ok(Some(Update { weights, grad_norm }))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        self.optimizer.save(path)
    }
}
