//! Both sides' results in one pairing.

use coevo_reports::Tally;

/// Each side's payoffs, scaled from 0 to 1, and then each episode's mean of the two.
pub(crate) type Payoffs = [Tally; 3];

/// What an episode adds to each of the [`Payoffs`].
pub(crate) fn of_episode([first, second]: [f64; 2]) -> [f64; 3] {
    [first, second, (first + second) / 2.0]
}

/// The payoffs where the second side gets what the first leaves.
pub(crate) fn complementary(first: Tally) -> Payoffs {
    [
        first,
        first.complement(),
        Tally::from_iter((first.count > 0).then_some(0.5)),
    ]
}

/// Whether the sides' payoffs add up to the same in every episode. That they never changed shows
/// nothing, unless one side had what the other left of the range.
pub(crate) fn are_constant_sum<'a>(cells: impl IntoIterator<Item = &'a Payoffs>) -> bool {
    let mut all = Payoffs::default();
    for cell in cells {
        all.iter_mut()
            .zip(cell)
            .for_each(|(all, own)| all.merge(*own));
    }
    let [first, _, both] = all;
    !both.varies() && (first.varies() || both.mean().is_none_or(|mean| (mean - 0.5).abs() < 1e-9))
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
