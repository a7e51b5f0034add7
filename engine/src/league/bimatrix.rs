//! A Nash equilibrium of a game in which each side has its own payoffs, by the Lemke-Howson algorithm.
//!
//! Each pure strategy has a label. The rows' labels come first, and the columns' follow them.

use std::ops::Range;

/// A smaller difference than this is rounding error.
const TOLERANCE: f64 = 1e-9;
/// In an equilibrium, neither side may gain more than this by changing its strategy.
const MAX_REGRET: f64 = 1e-6;
const MAX_PIVOTS: usize = 10_000;
/// The algorithm is run once from each of this many labels.
const MAX_STARTS: usize = 32;

/// Each side's mixed strategy, given each side's payoff, from 0 to 1, for each row against each column.
/// A game can have several equilibria. Of those that the algorithm reaches, this returns the one with
/// the highest welfare, which is the sum of the two sides' payoffs.
pub(super) fn solve(first: &[Vec<f64>], second: &[Vec<f64>]) -> Option<[Vec<f64>; 2]> {
    let labels = first.len() + first.first()?.len();
    let mut best = None;
    let mut best_welfare = f64::NEG_INFINITY;
    for label in 0..labels.min(MAX_STARTS) {
        if let Some(strategies) = lemke_howson(first, second, label)
            && let Some(welfare) = equilibrium_welfare(first, second, &strategies)
            && welfare > best_welfare + TOLERANCE
        {
            best = Some(strategies);
            best_welfare = welfare;
        }
    }
    best
}

/// The strategies at the end of the path that starts by dropping one label.
fn lemke_howson(first: &[Vec<f64>], second: &[Vec<f64>], dropped: usize) -> Option<[Vec<f64>; 2]> {
    let rows = first.len();
    let labels = rows + first.first()?.len();
    // A side's strategy is constrained by the other side's payoffs.
    let mut tableaux = [
        Tableau::new(labels, rows..labels, |column, row| {
            second[row][column - rows]
        }),
        Tableau::new(labels, 0..rows, |row, column| first[row][column - rows]),
    ];
    let mut side = usize::from(dropped >= rows);
    let mut entering = dropped;
    for _ in 0..MAX_PIVOTS {
        entering = tableaux[side].pivot(entering)?;
        if entering == dropped {
            return Some([
                tableaux[0].strategy(0..rows),
                tableaux[1].strategy(rows..labels),
            ]);
        }
        side = 1 - side;
    }
    None
}

/// One side's best-response polytope. It has a column for each label, and then one for the constants.
struct Tableau {
    rows: Vec<Vec<f64>>,
    /// The label of each row's basic variable.
    basis: Vec<usize>,
    /// The labels of the slack variables, which are the first basis.
    slacks: Range<usize>,
}

impl Tableau {
    /// Makes a row for each slack, with `payoff(slack, label)` in the column of each label that is not one.
    fn new(labels: usize, slacks: Range<usize>, payoff: impl Fn(usize, usize) -> f64) -> Self {
        let mut rows = Vec::new();
        for slack in slacks.clone() {
            let mut row = vec![0.0; labels + 1];
            for label in (0..labels).filter(|label| !slacks.contains(label)) {
                // The algorithm needs positive payoffs.
                row[label] = 1.0 + payoff(slack, label);
            }
            row[slack] = 1.0;
            row[labels] = 1.0;
            rows.push(row);
        }
        Self {
            rows,
            basis: slacks.clone().collect(),
            slacks,
        }
    }

    /// Brings a label into the basis, and returns the label that leaves it.
    fn pivot(&mut self, entering: usize) -> Option<usize> {
        let leaving = self.leaving_row(entering)?;
        let scale = self.rows[leaving][entering];
        let pivot_row: Vec<_> = self.rows[leaving]
            .iter()
            .map(|entry| entry / scale)
            .collect();
        for row in &mut self.rows {
            let factor = row[entering];
            for (entry, pivot_entry) in row.iter_mut().zip(&pivot_row) {
                *entry -= factor * pivot_entry;
            }
        }
        self.rows[leaving] = pivot_row;
        Some(std::mem::replace(&mut self.basis[leaving], entering))
    }

    /// The minimum-ratio test. Ties are broken lexicographically, because otherwise the algorithm could
    /// cycle on a table with equal payoffs.
    fn leaving_row(&self, entering: usize) -> Option<usize> {
        let mut candidates: Vec<_> = (0..self.rows.len())
            .filter(|&row| self.rows[row][entering] > TOLERANCE)
            .collect();
        let constants = self.rows.first()?.len() - 1;
        for column in [constants].into_iter().chain(self.slacks.clone()) {
            let ratio = |row: usize| self.rows[row][column] / self.rows[row][entering];
            let least = candidates.iter().map(|&row| ratio(row)).reduce(f64::min)?;
            candidates.retain(|&row| ratio(row) <= least + TOLERANCE);
        }
        candidates.first().copied()
    }

    /// The values of these labels' variables, scaled to add up to 1.
    fn strategy(&self, labels: Range<usize>) -> Vec<f64> {
        let mut weights = vec![0.0; labels.len()];
        for (row, label) in self.rows.iter().zip(&self.basis) {
            let value = row[row.len() - 1];
            if labels.contains(label) && value > TOLERANCE {
                weights[label - labels.start] = value;
            }
        }
        let total: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| weight / total).collect()
    }
}

/// The sum of the two sides' payoffs, or `None` if the strategies are not an equilibrium.
fn equilibrium_welfare(
    first: &[Vec<f64>],
    second: &[Vec<f64>],
    [row_strategy, column_strategy]: &[Vec<f64>; 2],
) -> Option<f64> {
    let row_payoffs: Vec<_> = first
        .iter()
        .map(|row| expectation(column_strategy, row.iter().copied()))
        .collect();
    let column_payoffs: Vec<_> = (0..column_strategy.len())
        .map(|column| expectation(row_strategy, second.iter().map(|row| row[column])))
        .collect();
    let first_payoff = best_response_payoff(row_strategy, &row_payoffs)?;
    let second_payoff = best_response_payoff(column_strategy, &column_payoffs)?;
    Some(first_payoff + second_payoff)
}

/// What a mixed strategy earns, or `None` if some pure strategy earns more.
fn best_response_payoff(strategy: &[f64], pure_payoffs: &[f64]) -> Option<f64> {
    let payoff = expectation(strategy, pure_payoffs.iter().copied());
    let is_best = pure_payoffs.iter().all(|&pure| pure <= payoff + MAX_REGRET);
    is_best.then_some(payoff)
}

fn expectation(probabilities: &[f64], values: impl Iterator<Item = f64>) -> f64 {
    probabilities
        .iter()
        .zip(values)
        .map(|(probability, value)| probability * value)
        .sum()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::solve;

    #[test]
    fn equilibria_by_hand() {
        // In the prisoner's dilemma, both sides defect. The second game's only equilibrium is mixed:
        // the columns are indifferent at 0.4p = 0.8(1 - p), and the rows at q = 0.5(1 - q).
        for (first, second, expected) in [
            (
                [[0.6, 0.0], [1.0, 0.2]],
                [[0.6, 1.0], [0.0, 0.2]],
                [0.0, 1.0, 0.0, 1.0],
            ),
            (
                [[1.0, 0.0], [0.0, 0.5]],
                [[0.0, 0.4], [0.8, 0.0]],
                [2.0 / 3.0, 1.0 / 3.0, 1.0 / 3.0, 2.0 / 3.0],
            ),
        ] {
            let found = solve(&first.map(Vec::from), &second.map(Vec::from))
                .unwrap()
                .concat();
            assert!(
                found
                    .iter()
                    .zip(expected)
                    .all(|(a, b)| (a - b).abs() < 1e-9),
                "{found:?}"
            );
        }
    }

    #[test]
    fn tables_full_of_ties_are_solved() {
        let address = coevo_language::Address {
            seed: 0,
            purpose: "test",
            step: 0,
            episode: 0,
        };
        let mut random = address.stream(&[]);
        for _ in 0..300 {
            let rows = random.random_range(1..9);
            let columns = random.random_range(1..9);
            let [first, second] = [(); 2].map(|()| {
                let mut row = |_| {
                    (0..columns)
                        .map(|_| f64::from(random.random_range(0..3)) / 2.0)
                        .collect()
                };
                (0..rows).map(&mut row).collect::<Vec<Vec<_>>>()
            });
            assert!(solve(&first, &second).is_some(), "{first:?} {second:?}");
        }
    }
}
