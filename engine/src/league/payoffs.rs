//! Both sides' results in one pairing, and the equilibrium of a table of them.

use coevo_reports::RunningStats;

use super::{bimatrix, zero_sum};
use crate::{Error, Result};

/// The statistics of three values over a pairing's episodes: the first side's payoff, the second side's,
/// and the mean of the two. Payoffs are scaled to run from 0 to 1.
pub(crate) type Payoffs = [RunningStats; 3];

/// The three values that one episode adds to its [`Payoffs`].
pub(crate) fn episode_values([first, second]: [f64; 2]) -> [f64; 3] {
    [first, second, (first + second) / 2.0]
}

/// The payoffs of a pairing in which the second side always gets 1 minus what the first gets.
pub(crate) fn complementary(first: RunningStats) -> Payoffs {
    let mean_of_both = RunningStats::from_iter((first.count > 0).then_some(0.5));
    [first, first.complement(), mean_of_both]
}

/// Whether the two sides' payoffs add up to the same in every episode. If the payoffs themselves never
/// varied, a constant sum is no evidence, so it then counts only if it is 1.
pub(crate) fn are_constant_sum<'a>(cells: impl IntoIterator<Item = &'a Payoffs>) -> bool {
    let mut first = RunningStats::default();
    let mut mean_of_both = RunningStats::default();
    for cell in cells {
        first.merge(cell[0]);
        mean_of_both.merge(cell[2]);
    }
    let sum_is_one = mean_of_both
        .mean()
        .is_none_or(|mean| (mean - 0.5).abs() < 1e-9);
    !mean_of_both.varies() && (first.varies() || sum_is_one)
}

/// Each side's mixed strategy in a Nash equilibrium of the table.
pub(crate) fn equilibrium(table: &[Vec<Payoffs>]) -> Result<[Vec<f64>; 2]> {
    let first = mean_payoffs(table, 0);
    let strategies = if are_constant_sum(table.iter().flatten()) {
        zero_sum::solve(&first)
    } else {
        bimatrix::solve(&first, &mean_payoffs(table, 1))
    };
    strategies.ok_or_else(|| {
        Error::Failure("the payoff table's equilibrium could not be found".to_owned())
    })
}

/// One side's payoff matrix. A pairing without results counts as even.
fn mean_payoffs(table: &[Vec<Payoffs>], side: usize) -> Vec<Vec<f64>> {
    let mean = |cell: &Payoffs| cell[side].mean().unwrap_or(0.5);
    table
        .iter()
        .map(|row| row.iter().map(mean).collect())
        .collect()
}
