//! An approximate Nash equilibrium of three or more sides, by predictive regret matching+ (Farina,
//! Kroer and Sandholm, 2021).
//!
//! With this many sides it need not converge, so the search keeps the least exploitable mixtures that
//! it passes, and the caller reports how exploitable they are.

use super::grid::positions;
use super::normal_form::{Mixtures, NormalForm, dot};

const STARTS: usize = 4;
const ITERATIONS: usize = 1000;
const CHECK_EVERY: usize = 10;
/// A smaller exploitability than this is rounding error.
const TOLERANCE: f64 = 1e-9;
/// An average never quite forgets a member, and the cap on the pool looks for those without weight.
const MIN_WEIGHT: f64 = 1e-3;

pub(super) fn solve(game: &NormalForm) -> Mixtures {
    if let Some(position) = best_pure_equilibrium(game) {
        let only = |(&length, chosen)| (0..length).map(|i| f64::from(i == chosen)).collect();
        return game.shape.iter().zip(position).map(only).collect();
    }
    let mut best = (f64::INFINITY, Mixtures::new());
    for start in 0..STARTS {
        let mut search = Search::new(game, start);
        for iteration in 1..=ITERATIONS {
            search.step(game, iteration);
            if !iteration.is_multiple_of(CHECK_EVERY) {
                continue;
            }
            for weights in [&search.current, &search.totals] {
                let mixtures = Vec::from_iter(weights.iter().map(|own| without_dust(own)));
                let exploitability = game.exploitability(&mixtures);
                if exploitability < best.0 {
                    best = (exploitability, mixtures);
                }
            }
            if best.0 < TOLERANCE {
                return best.1;
            }
        }
    }
    best.1
}

/// Of the cells that no side wants to leave, the one with the highest total payoff. A tie goes to the
/// newest members.
fn best_pure_equilibrium(game: &NormalForm) -> Option<Vec<usize>> {
    let is_stable = |(cell, position): &(usize, Vec<usize>)| {
        game.payoffs.iter().enumerate().all(|(side, payoffs)| {
            let stride: usize = game.shape[side + 1..].iter().product();
            let first = cell - position[side] * stride;
            (0..game.shape[side])
                .all(|member| payoffs[first + member * stride] <= payoffs[*cell] + TOLERANCE)
        })
    };
    let mut best = None;
    let mut best_total = f64::NEG_INFINITY;
    for (cell, position) in positions(&game.shape).enumerate().filter(is_stable) {
        let total: f64 = game.payoffs.iter().map(|payoffs| payoffs[cell]).sum();
        if total > best_total - TOLERANCE {
            best = Some(position);
            best_total = total;
        }
    }
    best
}

/// Each field is by side, and then by member.
struct Search {
    current: Mixtures,
    /// How much more each member would have earned than the mixtures so far, never below 0.
    regrets: Vec<Vec<f64>>,
    /// The sum of the mixtures so far, in which later ones count for more.
    totals: Vec<Vec<f64>>,
}

impl Search {
    /// Start 0 is uniform. The others lean on different members, so that they can reach other equilibria.
    fn new(game: &NormalForm, start: usize) -> Self {
        let leaning = |(side, &length): (usize, &usize)| {
            let weight = |member: usize| 1 + start * (member + side + start) % 5;
            normalized(
                (0..length)
                    .map(|member| weight(member).pow(2) as f64)
                    .collect(),
            )
        };
        let zeros = Vec::from_iter(game.shape.iter().map(|&length| vec![0.0; length]));
        Self {
            current: game.shape.iter().enumerate().map(leaning).collect(),
            regrets: zeros.clone(),
            totals: zeros,
        }
    }

    /// The sides move in turn, and each expects its latest regrets to recur.
    fn step(&mut self, game: &NormalForm, iteration: usize) {
        for side in 0..game.shape.len() {
            let payoffs = game.member_payoffs(side, &self.current);
            let earned = dot(&payoffs, &self.current[side]);
            let mut expected = Vec::new();
            for (regret, payoff) in self.regrets[side].iter_mut().zip(payoffs) {
                *regret = (*regret + payoff - earned).max(0.0);
                expected.push((*regret + payoff - earned).max(0.0));
            }
            if expected.iter().any(|&regret| regret > 0.0) {
                self.current[side] = normalized(expected);
            }
            for (total, weight) in self.totals[side].iter_mut().zip(&self.current[side]) {
                *total += iteration.pow(2) as f64 * weight;
            }
        }
    }
}

fn normalized(weights: Vec<f64>) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

fn without_dust(weights: &[f64]) -> Vec<f64> {
    let least = MIN_WEIGHT * weights.iter().copied().fold(0.0, f64::max);
    let kept = |&weight: &f64| if weight < least { 0.0 } else { weight };
    normalized(weights.iter().map(kept).collect())
}
