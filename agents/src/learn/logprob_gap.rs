//! How far the trainer's log-probabilities are from the sampler's, before a step's first update.

use coevo_backbone::Loss;

#[derive(Default)]
pub(super) struct LogprobGap {
    tokens: f64,
    /// The sum of the absolute differences.
    gap: f64,
    /// On-policy tokens in later minibatches, which the weights before the first update never scored.
    unmeasured: f64,
    /// The tokens whose importance weight was truncated or masked. It is `None` while no token is stale.
    truncated: Option<f64>,
}

impl LogprobGap {
    /// `scored` holds the turn's log-probabilities if it was part of the first update.
    pub fn add(&mut self, loss: &Loss, scored: Option<&Vec<f32>>) {
        let stale = loss.importance_sampling.as_ref();
        let Some(sampled) = stale
            .map(|stale| &stale.sampled_logprobs)
            .or(loss.old_logprobs.as_ref())
        else {
            return;
        };
        let Some(scored) = scored.or(stale.and_then(|stale| stale.start_logprobs.as_ref())) else {
            self.unmeasured += sampled.len() as f64;
            return;
        };
        for (scored, sampled) in scored.iter().zip(sampled) {
            let gap = scored - sampled;
            self.tokens += 1.0;
            self.gap += f64::from(gap.abs());
            if let Some(stale) = stale {
                *self.truncated.get_or_insert(0.0) +=
                    f64::from(stale.limit.apply(gap.exp()) < gap.exp());
            }
        }
    }

    pub fn metrics(self, policy: &str) -> Vec<(String, f64)> {
        // Next to stale tokens, an on-policy token's gap is as good as 0. Leaving the unmeasured ones
        // out would then raise the mean.
        let tokens = self.tokens + self.truncated.map_or(0.0, |_| self.unmeasured);
        let mut metrics = Vec::new();
        if self.tokens > 0.0 {
            metrics.push((format!("{policy}/logprob_gap"), self.gap / tokens));
        }
        if let Some(truncated) = self.truncated {
            metrics.push((format!("{policy}/truncated"), truncated / tokens));
        }
        metrics
    }
}
