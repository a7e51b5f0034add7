//! How far the weights before a step's first update are from those that drew its tokens.

use coevo_backbone::Loss;

#[derive(Default)]
pub(crate) struct Drift {
    tokens: f64,
    gap: f64,
    /// Fresh tokens of later minibatches, which those weights never scored.
    unmeasured: f64,
    /// `None` while no token is stale.
    truncated: Option<f64>,
}

impl Drift {
    /// `now` are the turn's log-probabilities under those weights, if its update took them.
    pub fn add(&mut self, loss: &Loss, now: Option<&Vec<f32>>) {
        let stale = loss.stale.as_ref();
        let Some(sampled) = stale.map(|stale| &stale.sampled).or(loss.old.as_ref()) else {
            return;
        };
        let Some(now) = now.or(stale.and_then(|stale| stale.start.as_ref())) else {
            self.unmeasured += sampled.len() as f64;
            return;
        };
        for gap in now.iter().zip(sampled).map(|(now, then)| now - then) {
            self.tokens += 1.0;
            self.gap += f64::from(gap.abs());
            if let Some(stale) = stale {
                *self.truncated.get_or_insert(0.0) += f64::from(gap.exp() > stale.cap);
            }
        }
    }

    pub fn figures(self, policy: &str) -> impl Iterator<Item = (String, f64)> {
        // Beside stale tokens, a fresh one's gap is as good as 0, and leaving it out would raise the mean.
        let tokens = self.tokens + self.truncated.map_or(0.0, |_| self.unmeasured);
        let totals = [
            ("logprob_gap", Some(self.gap).filter(|_| self.tokens > 0.0)),
            ("truncated", self.truncated),
        ];
        totals
            .into_iter()
            .filter_map(move |(name, total)| Some((format!("{policy}/{name}"), total? / tokens)))
    }
}
