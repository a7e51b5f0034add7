//! A Nash equilibrium of a game in which each side has its own payoffs, by Lemke and Howson's method.

use crate::{Error, Result};

/// Below this, an entry is rounding.
const NOISE: f64 = 1e-9;
const MOST_PIVOTS: usize = 10_000;

/// Each side's mixture, given each one's payoffs, from 0 to 1, for each row against each column.
/// A game can have several equilibria; of those that the method reaches, this pays most in all.
pub(super) fn solve(first: &[Vec<f64>], second: &[Vec<f64>]) -> Result<[Vec<f64>; 2]> {
    let labels = first.len() + first.first().map_or(0, Vec::len);
    let found = (0..labels.min(32)).filter_map(|label| {
        let mixtures = follow(first, second, label)?;
        Some((checked_welfare(first, second, &mixtures)?, mixtures))
    });
    let best = found.reduce(|best, other| {
        if other.0 > best.0 + NOISE {
            other
        } else {
            best
        }
    });
    best.map(|(_, mixtures)| mixtures).ok_or_else(|| {
        Error::Failure("the payoff table's equilibrium could not be found".to_owned())
    })
}

/// One side's best-response polytope. There is a column for each label, rows' first, and then the constants.
struct Tableau {
    rows: Vec<Vec<f64>>,
    /// The label of each row's basic variable.
    basis: Vec<usize>,
    /// The labels that were basic at the start.
    slacks: Vec<usize>,
}

impl Tableau {
    /// A row for each of `slacks`, which holds `payoff` of each other label.
    fn new(labels: usize, slacks: Vec<usize>, payoff: impl Fn(usize, usize) -> f64) -> Self {
        let row = |&slack: &usize| {
            // The method needs positive payoffs.
            let entry = |label| match slacks.contains(&label) {
                true => f64::from(label == slack),
                false => 1.0 + payoff(slack, label),
            };
            (0..labels).map(entry).chain([1.0]).collect()
        };
        Self {
            rows: slacks.iter().map(row).collect(),
            basis: slacks.clone(),
            slacks,
        }
    }

    /// Brings a label into the basis, and returns the one that leaves. Ties are broken
    /// lexicographically, or a table with equal payoffs could be walked in a circle.
    fn pivot(&mut self, entering: usize) -> Option<usize> {
        let mut candidates: Vec<_> = (0..self.rows.len())
            .filter(|&row| self.rows[row][entering] > NOISE)
            .collect();
        let constants = self.rows.first()?.len() - 1;
        for &column in [constants].iter().chain(&self.slacks) {
            let ratio = |row: usize| self.rows[row][column] / self.rows[row][entering];
            let least = candidates.iter().map(|&row| ratio(row)).reduce(f64::min)?;
            candidates.retain(|&row| ratio(row) <= least + NOISE);
        }
        let chosen = *candidates.first()?;
        let scale = self.rows[chosen][entering];
        let pivot: Vec<_> = self.rows[chosen]
            .iter()
            .map(|entry| entry / scale)
            .collect();
        for row in &mut self.rows {
            let factor = row[entering];
            row.iter_mut()
                .zip(&pivot)
                .for_each(|(entry, pivot)| *entry -= factor * pivot);
        }
        self.rows[chosen] = pivot;
        Some(std::mem::replace(&mut self.basis[chosen], entering))
    }

    fn mixture(&self, labels: std::ops::Range<usize>) -> Vec<f64> {
        let weight = |label| {
            let row = self.basis.iter().position(|&basic| basic == label);
            row.and_then(|row| self.rows[row].last().copied())
                .filter(|&weight| weight > NOISE)
        };
        let weights: Vec<_> = labels.map(|label| weight(label).unwrap_or(0.0)).collect();
        let total: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| weight / total).collect()
    }
}

/// The equilibrium at the end of the path that starts by dropping this label.
fn follow(first: &[Vec<f64>], second: &[Vec<f64>], dropped: usize) -> Option<[Vec<f64>; 2]> {
    let rows = first.len();
    let labels = rows + first.first()?.len();
    let mut tableaux = [
        Tableau::new(labels, (rows..labels).collect(), |column, row| {
            second[row][column - rows]
        }),
        Tableau::new(labels, (0..rows).collect(), |row, column| {
            first[row][column - rows]
        }),
    ];
    let mut entering = dropped;
    for pivot in (usize::from(dropped >= rows)..).take(MOST_PIVOTS) {
        entering = tableaux[pivot % 2].pivot(entering)?;
        if entering == dropped {
            return Some([
                tableaux[0].mixture(0..rows),
                tableaux[1].mixture(rows..labels),
            ]);
        }
    }
    None
}

/// The sum of the sides' payoffs, unless one of them could gain by changing its mixture.
fn checked_welfare(
    first: &[Vec<f64>],
    second: &[Vec<f64>],
    [rows, columns]: &[Vec<f64>; 2],
) -> Option<f64> {
    fn mean(weights: &[f64], values: impl Iterator<Item = f64>) -> f64 {
        weights
            .iter()
            .zip(values)
            .map(|(weight, value)| weight * value)
            .sum()
    }
    let by_row: Vec<_> = first
        .iter()
        .map(|row| mean(columns, row.iter().copied()))
        .collect();
    let by_column: Vec<_> = (0..columns.len())
        .map(|column| mean(rows, second.iter().map(|row| row[column])))
        .collect();
    let payoff = |mixture: &[f64], options: &[f64]| {
        let own = mean(mixture, options.iter().copied());
        options
            .iter()
            .all(|option| *option <= own + 1e-6)
            .then_some(own)
    };
    Some(payoff(rows, &by_row)? + payoff(columns, &by_column)?)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::solve;

    #[test]
    fn equilibria_by_hand() {
        // The prisoner's dilemma, where both defect; and a game whose only equilibrium is mixed:
        // the rows leave the columns indifferent at 0.4p = 0.8(1 - p), and they the rows at q = 0.5(1 - q).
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
            let [rows, columns] = [(); 2].map(|()| random.random_range(1..9));
            let [first, second] = [(); 2].map(|()| {
                let mut row = |_| {
                    (0..columns)
                        .map(|_| f64::from(random.random_range(0..3)) / 2.0)
                        .collect()
                };
                (0..rows).map(&mut row).collect::<Vec<Vec<_>>>()
            });
            assert!(solve(&first, &second).is_ok(), "{first:?} {second:?}");
        }
    }
}
