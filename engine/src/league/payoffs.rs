//! Both sides' results in one pairing.

use coevo_reports::Tally;

/// Each side's payoffs, scaled from 0 to 1.
pub(crate) type Payoffs = [Tally; 2];

/// Whether the two sides' payoffs add up to the same in every pairing that has any.
pub(crate) fn are_constant_sum<'a>(cells: impl IntoIterator<Item = &'a Payoffs>) -> bool {
    let mut sums = cells
        .into_iter()
        .filter_map(|[first, second]| Some(first.mean()? + second.mean()?));
    let first = sums.next().unwrap_or(1.0);
    sums.all(|sum| (sum - first).abs() < 1e-9)
}

/// Each side's mixture in an equilibrium of the table. A pairing without results counts as even.
pub(crate) fn equilibrium(table: &[Vec<Payoffs>]) -> crate::Result<[Vec<f64>; 2]> {
    let means = |side: usize| {
        let row = |row: &Vec<Payoffs>| {
            row.iter()
                .map(|cell| cell[side].mean().unwrap_or(0.5))
                .collect()
        };
        table.iter().map(row).collect::<Vec<_>>()
    };
    match are_constant_sum(table.iter().flatten()) {
        true => super::nash::solve(&means(0)),
        false => super::bimatrix::solve(&means(0), &means(1)),
    }
}
