//! Bradley-Terry ratings on the Elo scale, fitted to a whole payoff table at once.
//!
//! A team's strength is the sum of its members' ratings, and an episode compares every two teams. The
//! players are numbered side by side. Ratings are in logits until they are reported.

use coevo_language::LeagueSettings;
use coevo_reports::{Estimate, Z_95};

use super::grid::{Grid, pairs};
use super::normal_form::dot;
use super::payoffs::Payoffs;

const ELO_PER_LOGIT: f64 = 400.0 / std::f64::consts::LN_10;
/// A weak normal prior keeps the rating of a player that never loses finite. Its standard deviation is
/// 4 logits, or about 700 Elo.
const PRIOR_PRECISION: f64 = 1.0 / 16.0;
const MAX_ITERATIONS: usize = 100;

type Matrix = Vec<Vec<f64>>;

/// The episodes of one cell, as a contest between two of its teams.
struct Comparison {
    /// The players of the first team with 1, and those of the second with -1.
    players: Vec<(usize, f64)>,
    /// The first team's mean result, from 0 to 1.
    result: f64,
    /// How many independent episodes it is worth.
    weight: f64,
}

/// Each side's ratings, given constant-sum results. The first members of the first side's team are
/// rated 0. The intervals come from the curvature of the likelihood.
pub(crate) fn elo_ratings(league: &LeagueSettings, table: &Grid<Payoffs>) -> Vec<Vec<Estimate>> {
    let first_player = |side: usize| table.shape[..side].iter().sum::<usize>();
    let first_players = Vec::from_iter((0..table.shape.len()).map(first_player));
    let players = first_player(table.shape.len());
    let mut episodes = vec![0; players];
    for (position, payoffs) in table.iter() {
        for (first, member) in first_players.iter().zip(position) {
            episodes[first + member] += payoffs.episodes();
        }
    }
    let (ratings, covariance) = fit(&comparisons(league, table, &first_players), players);
    let of_side = |side: usize| {
        let origin = origin(league, side, &first_players, players);
        let shared = Vec::from_iter(covariance.iter().map(|row| dot(row, &origin)));
        let estimate = |i: usize| {
            let variance = covariance[i][i] + dot(&shared, &origin) - 2.0 * shared[i];
            let mean = (ratings[i] - dot(&ratings, &origin)) * ELO_PER_LOGIT;
            let margin = Z_95 * variance.max(0.0).sqrt() * ELO_PER_LOGIT;
            Estimate {
                mean,
                low: mean - margin,
                high: mean + margin,
                episodes: episodes[i],
                distinct: None,
            }
        };
        (first_player(side)..first_player(side + 1))
            .map(estimate)
            .collect()
    };
    (0..table.shape.len()).map(of_side).collect()
}

/// What a side's ratings are measured from, as a weight for each player's rating.
///
/// Teammates always play together, so no result can tell which of two sides carries the other. Their
/// first members therefore get equal shares of what their team leads the first team by.
fn origin(
    league: &LeagueSettings,
    side: usize,
    first_players: &[usize],
    players: usize,
) -> Vec<f64> {
    let team = league.sides[side].team;
    let size = league
        .sides
        .iter()
        .filter(|other| other.team == team)
        .count();
    let mut weights = vec![0.0; players];
    weights[first_players[side]] = 1.0;
    for (other, &player) in league.sides.iter().zip(first_players) {
        let lead = f64::from(other.team == team) - f64::from(other.team == 0);
        weights[player] -= lead / size as f64;
    }
    weights
}

fn comparisons(
    league: &LeagueSettings,
    table: &Grid<Payoffs>,
    first_players: &[usize],
) -> Vec<Comparison> {
    let teams = league.teams.len();
    let mut found = Vec::new();
    for (position, payoffs) in table.iter() {
        for pair in pairs(teams) {
            let players = league.sides.iter().enumerate().filter_map(|(index, side)| {
                let sign = if side.team == pair[0] { 1.0 } else { -1.0 };
                let player = first_players[index] + position[index];
                pair.contains(&side.team).then_some((player, sign))
            });
            let [first, second] = pair.map(|team| payoffs.teams[team].mean().unwrap_or(0.0));
            found.push(Comparison {
                players: players.collect(),
                // Equal payoffs are an even result, whatever they add up to.
                result: 0.5 + (first - second) / 2.0,
                // Of an episode's n (n - 1) / 2 differences between teams, n - 1 are independent.
                weight: payoffs.episodes() as f64 * 2.0 / teams as f64,
            });
        }
    }
    found
}

/// Finds the most probable ratings by Newton's method, and returns them with their covariance.
fn fit(comparisons: &[Comparison], players: usize) -> (Vec<f64>, Matrix) {
    let mut ratings = vec![0.0; players];
    let mut covariance = Matrix::new();
    for _ in 0..MAX_ITERATIONS {
        let (gradient, precision) = derivatives(comparisons, &ratings);
        covariance = invert(precision);
        let steps: Vec<f64> = covariance.iter().map(|row| dot(row, &gradient)).collect();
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
fn derivatives(comparisons: &[Comparison], ratings: &[f64]) -> (Vec<f64>, Matrix) {
    let mut gradient: Vec<f64> = ratings
        .iter()
        .map(|rating| -PRIOR_PRECISION * rating)
        .collect();
    let mut precision = vec![vec![0.0; ratings.len()]; ratings.len()];
    for (i, row) in precision.iter_mut().enumerate() {
        row[i] = PRIOR_PRECISION;
    }
    for Comparison {
        players,
        result,
        weight,
    } in comparisons
    {
        let lead: f64 = players
            .iter()
            .map(|&(player, sign)| sign * ratings[player])
            .sum();
        let expected = 1.0 / (1.0 + f64::exp(-lead));
        let information = weight * expected * (1.0 - expected);
        for &(player, sign) in players {
            gradient[player] += sign * weight * (result - expected);
            for &(other, other_sign) in players {
                precision[player][other] += sign * other_sign * information;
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
