//! Who meets whom: pure functions of the league's records and a random stream.

use coevo_games::Opponents;
use rand::{Rng, RngExt};
use serde::Serialize;

/// What each earlier result is worth once a new one comes in, as in AlphaStar.
const DECAY: f64 = 0.99;

/// A learning side's results against one snapshot of the other.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Record {
    wins: f64,
    games: f64,
}

impl Record {
    /// `result` runs from 0, a loss, to 1, a win.
    pub fn add(&mut self, result: f64) {
        self.wins = self.wins * DECAY + result;
        self.games = self.games * DECAY + 1.0;
    }

    fn win_rate(self) -> f64 {
        if self.games > 0.0 {
            self.wins / self.games
        } else {
            0.5
        }
    }
}

/// An index drawn in proportion to `weights`, or uniformly if they add up to nothing.
fn draw(weights: &[f64], random: &mut impl Rng) -> usize {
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

/// The index of the snapshot to play against, or `None` for the latest weights. There is a record
/// for each snapshot, and at least one.
pub(crate) fn opponent(
    mix: &Opponents,
    records: &[Record],
    random: &mut impl Rng,
) -> Option<usize> {
    let total = mix.latest + mix.uniform + mix.pfsp;
    match draw(
        &[mix.latest, mix.uniform, mix.pfsp].map(|weight| weight / total),
        random,
    ) {
        0 => None,
        1 => Some(random.random_range(0..records.len())),
        _ => {
            let hardness: Vec<f64> = records
                .iter()
                .map(|r| (1.0 - r.win_rate()).powi(2))
                .collect();
            Some(draw(&hardness, random))
        }
    }
}

#[cfg(test)]
mod tests {
    use coevo_games::Address;

    use super::*;

    fn record(results: &[f64]) -> Record {
        let mut record = Record::default();
        results.iter().for_each(|&result| record.add(result));
        record
    }

    #[test]
    fn later_results_count_for_more() {
        assert_eq!(record(&[]).win_rate(), 0.5);
        assert_eq!(record(&[0.0, 1.0]).win_rate(), 1.0 / 1.99);
    }

    #[test]
    fn opponents_come_in_the_stated_shares() {
        let mixed = [record(&[0.0]), record(&[]), record(&[1.0])];
        let beaten = [record(&[1.0]); 3];
        let third = 1.0 / 3.0;
        // Latest, then each snapshot. PFSP weighs the mixed records 1, 1/4 and 0.
        for ([latest, uniform, pfsp], records, shares) in [
            ([1.0, 0.0, 0.0], mixed, [1.0, 0.0, 0.0, 0.0]),
            ([0.0, 1.0, 0.0], mixed, [0.0, third, third, third]),
            ([0.0, 0.0, 1.0], mixed, [0.0, 0.8, 0.2, 0.0]),
            ([0.0, 0.0, 1.0], beaten, [0.0, third, third, third]),
            ([2.0, 3.0, 5.0], mixed, [0.2, 0.5, 0.2, 0.1]),
        ] {
            let mut random = Address {
                seed: 0,
                purpose: "test",
                step: 0,
                episode: 0,
            }
            .stream(&[]);
            let mut counts = [0.0; 4];
            for _ in 0..20_000 {
                let drawn = opponent(
                    &Opponents {
                        latest,
                        uniform,
                        pfsp,
                    },
                    &records,
                    &mut random,
                );
                counts[drawn.map_or(0, |index| index + 1)] += 1.0 / 20_000.0;
            }
            for (count, share) in counts.into_iter().zip::<[f64; 4]>(shares) {
                assert!(
                    (count - share).abs() < 0.015 && (share > 0.0 || count == 0.0),
                    "{counts:?}"
                );
            }
        }
    }
}
