//! The Nash equilibrium of a zero-sum matrix game, by linear programming.

use microlp::{ComparisonOp, OptimizationDirection, Problem};

/// A probability below this is the solver's rounding error, and becomes 0.
const TOLERANCE: f64 = 1e-9;

/// Each side's mixed strategy, given the first side's win rate for each row against each column.
pub(super) fn solve(table: &[Vec<f64>]) -> Option<[Vec<f64>; 2]> {
    let columns = table.first()?.len();
    let second_table: Vec<Vec<f64>> = (0..columns)
        .map(|column| table.iter().map(|row| 1.0 - row[column]).collect())
        .collect();
    let (first, first_value) = maximin(table)?;
    let (second, second_value) = maximin(&second_table)?;
    // The solver does not promise an optimum, so this checks for one: there, the values add up to 1.
    (first_value + second_value > 1.0 - 1e-5).then_some([first, second])
}

/// The mixed strategy over the rows that does best against its worst column, and its payoff there.
fn maximin(table: &[Vec<f64>]) -> Option<(Vec<f64>, f64)> {
    let columns = table.first()?.len();
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let value = problem.add_var(1.0, (0.0, 1.0));
    let probabilities: Vec<_> = table
        .iter()
        .map(|_| problem.add_var(0.0, (0.0, 1.0)))
        .collect();
    // The probabilities add up to 1, and against each column they earn at least `value`.
    let total: Vec<_> = probabilities.iter().map(|&p| (p, 1.0)).collect();
    problem.add_constraint(&total[..], ComparisonOp::Eq, 1.0);
    for column in 0..columns {
        let mut margin = vec![(value, -1.0)];
        for (&probability, row) in probabilities.iter().zip(table) {
            margin.push((probability, row[column]));
        }
        problem.add_constraint(&margin[..], ComparisonOp::Ge, 0.0);
    }
    let solution = problem.solve().ok()?.into_solution().ok()?;

    let strategy: Vec<f64> = probabilities
        .into_iter()
        .map(|variable| solution.var_value(variable))
        .map(|p| if p < TOLERANCE { 0.0 } else { p })
        .collect();
    let payoff_against = |column: usize| -> f64 {
        let terms = strategy.iter().zip(table).map(|(p, row)| p * row[column]);
        terms.sum()
    };
    let worst = (0..columns).map(payoff_against).fold(1.0, f64::min);
    Some((strategy, worst))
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
