//! Drawing an opponent: pure functions of win rates and a random stream.

use coevo_language::Weighting;
use rand::{Rng, RngExt};

/// An index drawn in proportion to `weights`, or uniformly if they add up to nothing.
pub(super) fn draw(weights: &[f64], random: &mut impl Rng) -> usize {
    let total: f64 = weights.iter().sum();
    if total < 1e-10 {
        return random.random_range(0..weights.len());
    }
    let mut left = random.random::<f64>() * total;
    let reached = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    reached
        .or(weights.iter().rposition(|&weight| weight > 0.0))
        .unwrap_or(0)
}

/// Prioritised fictitious self-play: an opponent, by the learner's win rate against each.
pub(super) fn pfsp(
    weighting: Weighting,
    win_rates: impl Iterator<Item = f64>,
    random: &mut impl Rng,
) -> usize {
    let weight = |rate: f64| match weighting {
        Weighting::Squared => (1.0 - rate).powi(2),
        Weighting::Variance => rate * (1.0 - rate),
        Weighting::Linear => 1.0 - rate,
        Weighting::Capped => (1.0 - rate).min(0.5),
    };
    draw(&win_rates.map(weight).collect::<Vec<_>>(), random)
}

#[cfg(test)]
mod tests {
    use coevo_language::Address;

    use super::*;

    #[test]
    fn opponents_come_in_the_stated_shares() {
        let (mixed, third) = ([0.0, 0.5, 1.0], 1.0 / 3.0);
        for (weighting, rates, shares) in [
            (Weighting::Squared, mixed, [0.8, 0.2, 0.0]),
            (Weighting::Variance, mixed, [0.0, 1.0, 0.0]),
            (Weighting::Linear, mixed, [2.0 * third, third, 0.0]),
            (Weighting::Capped, mixed, [0.5, 0.5, 0.0]),
            (Weighting::Squared, [1.0; 3], [third; 3]),
        ] {
            let mut random = Address {
                seed: 0,
                purpose: "test",
                step: 0,
                episode: 0,
            }
            .stream(&[]);
            let mut counts = [0f64; 3];
            for _ in 0..20_000 {
                counts[pfsp(weighting, rates.into_iter(), &mut random)] += 1.0 / 20_000.0;
            }
            for (count, share) in counts.into_iter().zip(shares) {
                assert!(
                    (count - share).abs() < 0.015 && (share > 0.0 || count == 0.0),
                    "{weighting:?}: {counts:?}"
                );
            }
        }
    }
}
