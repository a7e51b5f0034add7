//! The optimizer steps that one policy takes in one training step: a clipped policy gradient, as in PPO.

use std::sync::Arc;

use coevo_backbone::{Gradient, Optimizer, Sequence};

use super::batch::RoleBatch;
use super::logprob_gap::LogprobGap;
use super::objective::{Objective, RoleMinibatch};
use crate::workers::{Version, WorkerGroup};
use crate::{Error, PolicyRef, Registry, Result, Weights, catch_panic};

/// Values by the name of their metric, such as `POLICY/grad_norm`. A name can occur several times, and its
/// metric is then the mean.
pub(super) type MetricValues = Vec<(String, f64)>;

pub(super) struct PolicyUpdate<'a> {
    pub policy: &'a str,
    /// The weights that the KL term pulls toward.
    pub reference: &'a PolicyRef,
    pub registry: &'a Registry,
    pub workers: WorkerGroup,
    pub objective: Objective,
    pub metrics: MetricValues,
}

impl PolicyUpdate<'_> {
    /// Takes an optimizer step for each minibatch of each epoch, and returns the new weights. A
    /// minibatch whose loss is zero is skipped, because momentum alone would move the weights. If all
    /// are skipped, there are no new weights.
    pub async fn run(
        &mut self,
        optimizer: &mut Optimizer,
        batches: &[RoleBatch],
    ) -> Result<Option<Weights>> {
        let policy = self.policy;
        let start = self.registry.resolve(&PolicyRef::latest(policy))?;
        let mut minibatches: Vec<_> = (0..self.objective.minibatches)
            .map(|index| self.objective.minibatch(batches, index))
            .filter(|minibatch| !minibatch.is_empty())
            .collect();
        let updates = self.objective.epochs * minibatches.len();
        for part in minibatches
            .iter_mut()
            .flatten()
            .filter(|part| part.turns > 0)
        {
            self.score_before_updates(part, &start, updates).await?;
        }

        let mut version = start;
        let mut gap = LogprobGap::default();
        for (update, minibatch) in minibatches.iter().cycle().take(updates).enumerate() {
            // The gradient is computed role by role, to report each role's norm. Little is lost by
            // that, since different roles' prompts seldom share a prefix.
            let mut total = Gradient::default();
            for part in minibatch {
                let gradient = self.gradient(part, &version, update == 0).await?;
                if update < minibatches.len() {
                    for (turn, scored) in
                        part.sequences[..part.turns].iter().zip(&gradient.logprobs)
                    {
                        gap.add(&turn.loss, Some(scored).filter(|_| update == 0));
                    }
                }
                self.measure(part, &gradient, update == 0)?;
                total.add(gradient)?;
            }
            let (weights, norm) = catch_panic(|| {
                optimizer.step(
                    &version.weights,
                    &total,
                    self.objective.lr,
                    self.objective.betas,
                )
            })
            .map_err(|error| Error::Failure(format!("policy `{policy}`: {error}")))?;
            self.metrics.push((format!("{policy}/grad_norm"), norm));
            version = self
                .registry
                .new_version(version.step, version.model.clone(), weights);
        }
        self.metrics.extend(gap.metrics(policy));
        Ok((!minibatches.is_empty()).then(|| version.weights.clone()))
    }

    /// Gives the turns the log-probabilities that their losses compare with.
    async fn score_before_updates(
        &self,
        part: &mut RoleMinibatch<'_>,
        start: &Arc<Version>,
        updates: usize,
    ) -> Result<()> {
        let turns = &mut part.sequences[..part.turns];
        if self.objective.kl > 0.0 {
            let reference = self.registry.resolve(self.reference)?;
            let scores = self.workers.score(&reference, turns).await?;
            for (turn, logprobs) in turns.iter_mut().zip(scores) {
                turn.loss.ref_logprobs = (turn.loss.kl_coef > 0.0).then_some(logprobs);
            }
        }
        // Later updates are clipped against the weights before the first one. The sampler's
        // log-probabilities serve for that, with two exceptions: a stale turn was sampled by other
        // weights, and a sequence ratio's clip range is narrower than a bf16 sampler's rounding.
        let stale = turns
            .iter()
            .any(|turn| turn.loss.importance_sampling.is_some());
        let is_clipped = updates > 1 && self.objective.importance_band.is_none();
        if is_clipped && (stale || self.objective.sequence_ratio) {
            part.start_logprobs = self.workers.score(start, turns).await?;
            for (Sequence { loss, .. }, logprobs) in turns.iter_mut().zip(&part.start_logprobs) {
                if let Some(stale) = &mut loss.importance_sampling {
                    stale.start_logprobs = Some(logprobs.clone());
                    loss.old_logprobs = Some(logprobs.clone());
                }
            }
        }
        Ok(())
    }

    async fn gradient(
        &mut self,
        part: &RoleMinibatch<'_>,
        version: &Arc<Version>,
        first: bool,
    ) -> Result<Gradient> {
        let mut sequences = part.sequences.clone();
        if first {
            // The weights have not moved yet, so every ratio is exactly 1.
            for sequence in &mut sequences {
                sequence.loss.old_logprobs = None;
            }
        } else if self.objective.sequence_ratio && part.turns > 0 {
            self.apply_sequence_ratios(&mut sequences[..part.turns], &part.start_logprobs, version)
                .await?;
        }
        self.workers.gradient(version, &sequences).await
    }

    /// Multiplies each turn's advantage by its sequence ratio, the geometric mean of its tokens' ratios.
    /// The ratio must be known before any token's gradient, which costs an extra forward pass.
    async fn apply_sequence_ratios(
        &mut self,
        turns: &mut [Sequence],
        start: &[Vec<f32>],
        version: &Arc<Version>,
    ) -> Result<()> {
        let current = self.workers.score(version, turns).await?;
        for ((turn, current), start) in turns.iter_mut().zip(current).zip(start) {
            let log_ratio = current.iter().sum::<f32>() - start.iter().sum::<f32>();
            let ratio = (log_ratio / current.len() as f32).exp();
            // Tokens whose advantages differ in sign are clipped on different sides.
            let clipped =
                Vec::from_iter((0..current.len()).map(|position| turn.loss.clips(position, ratio)));
            let factors = turn
                .loss
                .token_factors
                .get_or_insert_with(|| vec![1.0; current.len()]);
            for (factor, &clipped) in factors.iter_mut().zip(&clipped) {
                *factor *= if clipped { 0.0 } else { ratio };
            }
            turn.loss.old_logprobs = None;
            let share =
                clipped.iter().filter(|&&clipped| clipped).count() as f64 / clipped.len() as f64;
            self.metrics
                .push((format!("{}/clipped", self.policy), share));
        }
        Ok(())
    }

    /// Records the KL divergence, the share of clipped tokens, a critic's or the examples' loss, and the
    /// gradient's norm.
    fn measure(&mut self, part: &RoleMinibatch, gradient: &Gradient, first: bool) -> Result<()> {
        let has_token_ratios = !first && !self.objective.sequence_ratio;
        let mut kl = Vec::new();
        let mut clipped = Vec::new();
        let mut value_loss = Vec::new();
        for (Sequence { loss, .. }, current) in part.sequences.iter().zip(&gradient.logprobs) {
            for (reference, current) in loss.ref_logprobs.iter().flatten().zip(current) {
                // Schulman's k3 estimator, as in GRPO.
                let log_ratio = f64::from(reference - current);
                kl.push(log_ratio.exp_m1() - log_ratio);
            }
            if has_token_ratios {
                for (position, (old, current)) in
                    loss.old_logprobs.iter().flatten().zip(current).enumerate()
                {
                    clipped.push(f64::from(loss.clips(position, (current - old).exp())));
                }
            }
            if let Some(target) = loss.value_target {
                value_loss.extend(
                    current
                        .iter()
                        .map(|value| f64::from(value - target).powi(2)),
                );
            }
        }
        if value_loss.is_empty() {
            self.metrics
                .push((format!("{}/role_grad_norm", part.role), gradient.norm()?));
        }
        let examples = gradient.logprobs[part.turns..].iter().flatten();
        let example_loss = examples.map(|&logprob| -f64::from(logprob)).collect();
        for (owner, name, values) in [
            (self.policy, "kl", kl),
            (self.policy, "clipped", clipped),
            (self.policy, "value_loss", value_loss),
            (part.role, "example_loss", example_loss),
        ] {
            if !values.is_empty() {
                let mean = values.iter().sum::<f64>() / values.len() as f64;
                self.metrics.push((format!("{owner}/{name}"), mean));
            }
        }
        Ok(())
    }
}
