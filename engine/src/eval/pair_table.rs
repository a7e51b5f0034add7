//! The cross-play table as rows and columns: how the members of two sides fare with each other.

use coevo_language::LeagueSettings;
use coevo_reports::Estimate;
use serde::Serialize;

use crate::league::grid::Grid;
use crate::league::payoffs::Payoffs;
use crate::players::Member;

#[derive(Serialize)]
pub(crate) struct PairTable {
    pub sides: [String; 2],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub teammates: bool,
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// The first side's payoffs, scaled from 0 to 1.
    pub win_rates: Cells,
    pub range: [f64; 2],
    /// Whether these two sides' payoffs add up to a constant.
    pub constant_sum: bool,
    /// Each side's payoffs, in their own units.
    pub payoffs: [Cells; 2],
}

/// By row and column. A cell is null if no episode in it had a payoff.
pub(crate) type Cells = Vec<Vec<Option<Estimate>>>;

impl PairTable {
    /// A cell has all the episodes of its two members, whoever played the other sides. `constant_sum`
    /// is for all the teams together.
    pub fn new(
        league: &LeagueSettings,
        members: &[Vec<Member>],
        results: &Grid<Payoffs>,
        pair: [usize; 2],
        constant_sum: bool,
    ) -> Self {
        let [rows, columns]: [Vec<_>; 2] =
            pair.map(|side| members[side].iter().map(Member::to_string).collect());
        let mut merged = vec![vec![Payoffs::new(league.teams.len()); columns.len()]; rows.len()];
        for (position, payoffs) in results.iter() {
            merged[position[pair[0]]][position[pair[1]]].merge(payoffs);
        }
        let cells = |team: usize, range| -> Cells {
            let estimate = |cell: &Payoffs| Some(cell.teams[team].estimate()?.unscaled(range));
            let row = |row: &Vec<_>| row.iter().map(estimate).collect();
            merged.iter().map(row).collect()
        };
        let teams = pair.map(|side| league.sides[side].team);
        let teammates = teams[0] == teams[1];
        Self {
            sides: pair.map(|side| league.sides[side].name.clone()),
            teammates,
            rows,
            columns,
            win_rates: cells(teams[0], [0.0, 1.0]),
            range: league.range,
            constant_sum: constant_sum && league.teams.len() == 2 && !teammates,
            payoffs: teams.map(|team| cells(team, league.range)),
        }
    }
}
