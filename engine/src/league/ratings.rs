//! Bradley-Terry ratings on the Elo scale, fitted to a whole payoff table at once.
//!
//! The players are numbered with the table's rows first and its columns after them. Ratings are in
//! logits until they are reported.

use coevo_reports::{Estimate, Z_95};

use super::payoffs::Payoffs;

const ELO_PER_LOGIT: f64 = 400.0 / std::f64::consts::LN_10;
/// A weak normal prior keeps the rating of a player that never loses finite. Its standard deviation is
/// 4 logits, or about 700 Elo.
const PRIOR_PRECISION: f64 = 1.0 / 16.0;
const MAX_ITERATIONS: usize = 100;

type Matrix = Vec<Vec<f64>>;

/// The rows' ratings and the columns', given constant-sum results. The first row is rated 0. Each
/// interval is for the difference from that row, and comes from the curvature of the likelihood.
pub(crate) fn elo_ratings(table: &[Vec<Payoffs>]) -> [Vec<Estimate>; 2] {
    let episodes = episodes_by_player(table);
    let (ratings, covariance) = fit(table, episodes.len());
    let mut estimates = Vec::new();
    for (i, episodes) in episodes.into_iter().enumerate() {
        let variance = covariance[i][i] + covariance[0][0] - 2.0 * covariance[i][0];
        let mean = (ratings[i] - ratings[0]) * ELO_PER_LOGIT;
        let margin = Z_95 * variance.max(0.0).sqrt() * ELO_PER_LOGIT;
        estimates.push(Estimate {
            mean,
            low: mean - margin,
            high: mean + margin,
            episodes,
            distinct: None,
        });
    }
    let columns = estimates.split_off(table.len());
    [estimates, columns]
}

fn episodes_by_player(table: &[Vec<Payoffs>]) -> Vec<usize> {
    let mut episodes = vec![0; table.len() + table.first().map_or(0, Vec::len)];
    for (i, row) in table.iter().enumerate() {
        for (j, [first, ..]) in (table.len()..).zip(row) {
            episodes[i] += first.count;
            episodes[j] += first.count;
        }
    }
    episodes
}

/// Finds the most probable ratings by Newton's method, and returns them with their covariance.
fn fit(table: &[Vec<Payoffs>], players: usize) -> (Vec<f64>, Matrix) {
    let mut ratings = vec![0.0; players];
    let mut covariance = Matrix::new();
    for _ in 0..MAX_ITERATIONS {
        let (gradient, precision) = derivatives(table, &ratings);
        covariance = invert(precision);
        let steps: Vec<f64> = covariance
            .iter()
            .map(|row| row.iter().zip(&gradient).map(|(a, b)| a * b).sum())
            .collect();
        // No rating moves by more than one logit at a time, or a lopsided table would overshoot.
        let largest_step = steps.iter().map(|step| step.abs()).fold(0.0, f64::max);
        for (rating, step) in ratings.iter_mut().zip(steps) {
            *rating += step / largest_step.max(1.0);
        }
        if largest_step < 1e-8 {
            break;
        }
    }
    (ratings, covariance)
}

/// The gradient of the log posterior, and the precision matrix, which is its negated Hessian.
fn derivatives(table: &[Vec<Payoffs>], ratings: &[f64]) -> (Vec<f64>, Matrix) {
    let mut gradient: Vec<f64> = ratings
        .iter()
        .map(|rating| -PRIOR_PRECISION * rating)
        .collect();
    let mut precision = vec![vec![0.0; ratings.len()]; ratings.len()];
    for (i, row) in precision.iter_mut().enumerate() {
        row[i] = PRIOR_PRECISION;
    }
    for (i, row) in table.iter().enumerate() {
        for (j, [first, second, _]) in (table.len()..).zip(row) {
            // Equal payoffs are an even result, whatever they add up to.
            let result = 0.5 + (first.mean().unwrap_or(0.0) - second.mean().unwrap_or(0.0)) / 2.0;
            let expected = 1.0 / (1.0 + f64::exp(ratings[j] - ratings[i]));
            let residual = first.count as f64 * (result - expected);
            let information = first.count as f64 * expected * (1.0 - expected);
            for (player, opponent, sign) in [(i, j, 1.0), (j, i, -1.0)] {
                gradient[player] += sign * residual;
                precision[player][player] += information;
                precision[player][opponent] -= information;
            }
        }
    }
    (gradient, precision)
}

/// Gauss-Jordan elimination in place. A positive definite matrix needs no exchange of rows.
fn invert(mut matrix: Matrix) -> Matrix {
    for k in 0..matrix.len() {
        // Taking the row out leaves an empty one, which the loop below skips.
        let mut pivot_row = std::mem::take(&mut matrix[k]);
        let scale = 1.0 / pivot_row[k];
        pivot_row[k] = 1.0;
        for entry in &mut pivot_row {
            *entry *= scale;
        }
        for row in matrix.iter_mut().filter(|row| !row.is_empty()) {
            let factor = std::mem::take(&mut row[k]);
            for (entry, pivot_entry) in row.iter_mut().zip(&pivot_row) {
                *entry -= factor * pivot_entry;
            }
        }
        matrix[k] = pivot_row;
    }
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wins(wins: usize, games: usize) -> Payoffs {
        let first: coevo_reports::RunningStats =
            (0..games).map(|game| f64::from(game < wins)).collect();
        crate::league::payoffs::complementary(first)
    }

    #[test]
    fn ratings_by_hand() {
        // Odds of 3 are 190.8 Elo. The second row has 3 times the first's odds against anyone.
        let table = [
            vec![wins(5000, 10_000), wins(2500, 10_000)],
            vec![wins(7500, 10_000), wins(5000, 10_000)],
        ];
        let ratings = elo_ratings(&table).concat();
        for (rating, expected) in ratings.iter().zip([0.0, 190.85, 0.0, 190.85]) {
            assert!((rating.mean - expected).abs() < 0.05, "{rating}");
        }
        // One even cell of 400 games: the logit's standard error is 1 / √(400 / 4).
        let even = elo_ratings(&[vec![wins(200, 400)]])[1][0];
        assert!(
            (even.high - 1.96 * 0.1 * ELO_PER_LOGIT).abs() < 0.05,
            "{even}"
        );
        let beaten = elo_ratings(&[vec![wins(50, 50)]])[1][0];
        assert!(beaten.high < 0.0 && beaten.low.is_finite(), "{beaten}");
    }
}
