//! The Nash equilibrium of a zero-sum matrix game, by linear programming.

use microlp::{ComparisonOp, OptimizationDirection, Problem};

use crate::{Error, Result};

/// Weights below this are the solver's rounding.
const NOISE: f64 = 1e-9;

/// Each side's mixture, given the first side's win rate for each row against each column.
pub(crate) fn solve(table: &[Vec<f64>]) -> Result<[Vec<f64>; 2]> {
    let columns = table.first().map_or(0, Vec::len);
    let flipped: Vec<Vec<f64>> = (0..columns)
        .map(|column| table.iter().map(|row| 1.0 - row[column]).collect())
        .collect();
    match (maximin(table), maximin(&flipped)) {
        // The solver does not promise an optimum, but at one the two guarantees add up to 1.
        (Some((first, a)), Some((second, b))) if a + b > 1.0 - 1e-5 => Ok([first, second]),
        _ => Err(Error::Failure(
            "the payoff table's equilibrium could not be found".to_owned(),
        )),
    }
}

/// The mixture of rows that does best against its worst column, and what it gets there.
fn maximin(table: &[Vec<f64>]) -> Option<(Vec<f64>, f64)> {
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let value = problem.add_var(1.0, (0.0, 1.0));
    let weights: Vec<_> = table
        .iter()
        .map(|_| problem.add_var(0.0, (0.0, 1.0)))
        .collect();
    let total: Vec<_> = weights.iter().map(|&weight| (weight, 1.0)).collect();
    problem.add_constraint(&total[..], ComparisonOp::Eq, 1.0);
    let columns = 0..table.first()?.len();
    for column in columns.clone() {
        let result = weights
            .iter()
            .zip(table)
            .map(|(&weight, row)| (weight, row[column]));
        let margin: Vec<_> = [(value, -1.0)].into_iter().chain(result).collect();
        problem.add_constraint(&margin[..], ComparisonOp::Ge, 0.0);
    }
    let solution = problem.solve().ok()?.into_solution().ok()?;
    let weights = weights.into_iter().map(|weight| solution.var_value(weight));
    let mixture: Vec<_> = weights
        .map(|weight| if weight < NOISE { 0.0 } else { weight })
        .collect();
    let against = |column: usize| {
        mixture
            .iter()
            .zip(table)
            .map(|(weight, row)| weight * row[column])
            .sum::<f64>()
    };
    let worst = columns.map(against).fold(1.0, f64::min);
    Some((mixture, worst))
}

#[cfg(test)]
mod tests {
    use super::solve;

    #[test]
    fn equilibria_by_hand() {
        let third = 1.0 / 3.0;
        let cycle = vec![
            vec![0.5, 0.0, 1.0],
            vec![1.0, 0.5, 0.0],
            vec![0.0, 1.0, 0.5],
        ];
        // The last row is dominated; 0.9p + 0.3(1 - p) = 0.1p + 0.5(1 - p) at p = 0.2.
        let lopsided = vec![vec![0.9, 0.1], vec![0.3, 0.5], vec![0.2, 0.1]];
        for (table, expected) in [
            (cycle, [vec![third; 3], vec![third; 3]]),
            (lopsided, [vec![0.2, 0.8, 0.0], vec![0.4, 0.6]]),
            (vec![vec![0.7]], [vec![1.0], vec![1.0]]),
        ] {
            let mixtures = solve(&table).unwrap();
            assert_eq!(mixtures.concat().len(), expected.concat().len());
            assert!(
                mixtures
                    .concat()
                    .iter()
                    .zip(expected.concat())
                    .all(|(a, b)| (a - b).abs() < 1e-7),
                "{mixtures:?}"
            );
        }
    }
}
