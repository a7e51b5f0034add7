//! Bradley-Terry ratings on the Elo scale, fitted to a whole payoff table at once.

use coevo_reports::{Estimate, Z};

use super::payoffs::Payoffs;

const ELO_PER_LOGIT: f64 = 400.0 / std::f64::consts::LN_10;
/// The precision of a weak prior (a deviation of 4 logits, about 700 Elo), which keeps the rating
/// of a member that never loses finite.
const PRIOR: f64 = 1.0 / 16.0;

/// The rows' ratings and the columns', given constant-sum results. The first row is rated 0, and the
/// intervals, from the curvature of the likelihood, are of the differences from it.
pub(crate) fn rate(table: &[Vec<Payoffs>]) -> [Vec<Estimate>; 2] {
    let (rows, size) = (table.len(), table.len() + table.first().map_or(0, Vec::len));
    let (mut ratings, mut episodes) = (vec![0.0; size], vec![0; size]);
    let mut covariance = Vec::new();
    // Newton's method, with steps short enough not to overshoot a lopsided table.
    for _ in 0..100 {
        let mut slope: Vec<f64> = ratings.iter().map(|rating| -PRIOR * rating).collect();
        let mut curvature: Vec<Vec<f64>> = (0..size)
            .map(|i| {
                (0..size)
                    .map(|j| if i == j { PRIOR } else { 0.0 })
                    .collect()
            })
            .collect();
        episodes.fill(0);
        for (i, row) in table.iter().enumerate() {
            for (j, [cell, other, _]) in (rows..).zip(row) {
                // Whatever the payoffs add up to, equal ones are an even result.
                let result = 0.5 + (cell.mean().unwrap_or(0.0) - other.mean().unwrap_or(0.0)) / 2.0;
                let expected = 1.0 / (1.0 + f64::exp(ratings[j] - ratings[i]));
                let surprise = cell.count as f64 * (result - expected);
                let information = cell.count as f64 * expected * (1.0 - expected);
                for (own, other, sign) in [(i, j, 1.0), (j, i, -1.0)] {
                    slope[own] += sign * surprise;
                    curvature[own][own] += information;
                    curvature[own][other] -= information;
                    episodes[own] += cell.count;
                }
            }
        }
        covariance = invert(curvature);
        let step: Vec<f64> = covariance
            .iter()
            .map(|row| row.iter().zip(&slope).map(|(a, b)| a * b).sum())
            .collect();
        let longest = step
            .iter()
            .fold(0.0, |longest: f64, step| longest.max(step.abs()));
        ratings
            .iter_mut()
            .zip(step)
            .for_each(|(rating, step)| *rating += step / longest.max(1.0));
        if longest < 1e-8 {
            break;
        }
    }
    let mut estimates = (0..size).map(|i| {
        let variance = covariance[i][i] + covariance[0][0] - 2.0 * covariance[i][0];
        let [mean, margin] =
            [ratings[i] - ratings[0], Z * variance.max(0.0).sqrt()].map(|x| x * ELO_PER_LOGIT);
        Estimate {
            mean,
            low: mean - margin,
            high: mean + margin,
            episodes: episodes[i],
            distinct: None,
        }
    });
    [estimates.by_ref().take(rows).collect(), estimates.collect()]
}

/// Gauss-Jordan in place. A positive definite matrix needs no pivoting.
fn invert(mut matrix: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for k in 0..matrix.len() {
        let mut pivot = std::mem::take(&mut matrix[k]);
        let scale = 1.0 / std::mem::replace(&mut pivot[k], 1.0);
        pivot.iter_mut().for_each(|x| *x *= scale);
        for row in matrix.iter_mut().filter(|row| !row.is_empty()) {
            let factor = std::mem::take(&mut row[k]);
            row.iter_mut()
                .zip(&pivot)
                .for_each(|(x, pivot)| *x -= factor * pivot);
        }
        matrix[k] = pivot;
    }
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wins(wins: usize, games: usize) -> Payoffs {
        let first: coevo_reports::Tally = (0..games).map(|game| f64::from(game < wins)).collect();
        crate::league::payoffs::complementary(first)
    }

    #[test]
    fn ratings_by_hand() {
        // Odds of 3 are 190.8 Elo. The second row has 3 times the first's odds against anyone.
        let table = [
            vec![wins(5000, 10_000), wins(2500, 10_000)],
            vec![wins(7500, 10_000), wins(5000, 10_000)],
        ];
        let ratings = rate(&table).concat();
        for (rating, expected) in ratings.iter().zip([0.0, 190.85, 0.0, 190.85]) {
            assert!((rating.mean - expected).abs() < 0.05, "{rating}");
        }
        // One even cell of 400 games: the logit's standard error is 1 / √(400 / 4).
        let even = rate(&[vec![wins(200, 400)]])[1][0];
        assert!(
            (even.high - 1.96 * 0.1 * ELO_PER_LOGIT).abs() < 0.05,
            "{even}"
        );
        let beaten = rate(&[vec![wins(50, 50)]])[1][0];
        assert!(beaten.high < 0.0 && beaten.low.is_finite(), "{beaten}");
    }
}
