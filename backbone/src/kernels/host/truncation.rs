//! Top-k and top-p: drawing among only the likeliest tokens.

use std::sync::Arc;

use crate::kernels::arguments::Truncation;

/// The tokens that remain after truncation, and their distribution.
pub(super) struct Candidates {
    /// In ascending order.
    pub tokens: Arc<[u32]>,
    /// They add up to 1.
    pub probs: Vec<f32>,
    pub entropy: f64,
}

impl Truncation {
    pub(super) fn apply(self, logprobs: &[f32]) -> Candidates {
        let all = (0..).zip(logprobs.iter().map(|logprob| f64::from(logprob.exp())));
        let mut ranked: Vec<(u32, f64)> = all.filter(|&(_, prob)| prob > 0.0).collect();
        ranked.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        ranked.truncate(self.top_k);
        let threshold = self.top_p * ranked.iter().map(|(_, prob)| prob).sum::<f64>();
        let mut total = 0.0;
        let enough = ranked.iter().position(|(_, prob)| {
            total += prob;
            total >= threshold
        });
        ranked.truncate(enough.map_or(usize::MAX, |last| last + 1));
        ranked.sort_unstable_by_key(|&(token, _)| token);
        let probs = ranked.iter().map(|(_, prob)| prob / total);
        Candidates {
            tokens: ranked.iter().map(|&(token, _)| token).collect(),
            entropy: probs.clone().map(|prob| -prob * prob.ln()).sum(),
            probs: probs.map(|prob| prob as f32).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_likeliest_are_kept_and_share_all_the_probability() {
        let logprobs = [0.1f32, 0.4, 0.0, 0.3, 0.2].map(f32::ln);
        for (top_k, top_p, tokens, probs) in [
            (2, 1.0, &[1, 3][..], &[4.0 / 7.0, 3.0 / 7.0][..]),
            (9, 0.75, &[1, 3, 4], &[4.0 / 9.0, 3.0 / 9.0, 2.0 / 9.0]),
            // 0.75 of the 0.9 that three tokens have.
            (3, 0.75, &[1, 3], &[4.0 / 7.0, 3.0 / 7.0]),
            (9, 0.0, &[1], &[1.0]),
        ] {
            let candidates = Truncation { top_k, top_p }.apply(&logprobs);
            assert_eq!(&candidates.tokens[..], tokens);
            assert!(
                candidates
                    .probs
                    .iter()
                    .zip(probs)
                    .all(|(a, b)| (a - b).abs() < 1e-6)
            );
        }
    }
}
