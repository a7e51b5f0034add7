//! How far the weights before a step's first update are from those that drew its tokens.

use coevo_backbone::Loss;

#[derive(Default)]
pub(crate) struct Drift {
    tokens: f64,
    gap: f64,
    /// `None` while no token is stale.
    truncated: Option<f64>,
}

impl Drift {
    /// `now` are the turn's log-probabilities under those weights, if its update took them. A fresh
    /// turn that has none counts as having no gap.
    pub fn add(&mut self, loss: &Loss, now: Option<&Vec<f32>>) {
        let stale = loss.stale.as_ref();
        let Some(sampled) = stale.map(|stale| &stale.sampled).or(loss.old.as_ref()) else {
            return;
        };
        let now = now
            .or(stale.and_then(|stale| stale.start.as_ref()))
            .unwrap_or(sampled);
        for gap in now.iter().zip(sampled).map(|(now, then)| now - then) {
            self.tokens += 1.0;
            self.gap += f64::from(gap.abs());
            if let Some(stale) = stale {
                *self.truncated.get_or_insert(0.0) += f64::from(gap.exp() > stale.cap);
            }
        }
    }

    pub fn figures(self, policy: &str) -> impl Iterator<Item = (String, f64)> {
        let totals = [
            ("logprob_gap", Some(self.gap).filter(|_| self.tokens > 0.0)),
            ("truncated", self.truncated),
        ];
        totals.into_iter().filter_map(move |(name, total)| {
            Some((format!("{policy}/{name}"), total? / self.tokens))
        })
    }
}
