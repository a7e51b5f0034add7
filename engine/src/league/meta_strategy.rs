//! The mixture of its members that each side should play, by the payoff table, and how exploitable a
//! mixture is on that table.

use coevo_language::LeagueSettings;

use super::grid::Grid;
use super::normal_form::{Mixtures, NormalForm};
use super::payoffs::{Payoffs, are_constant_sum, even};
use super::{bimatrix, regret_matching, zero_sum};
use crate::{Error, Result};

/// A smaller share of the range is the solvers' rounding error, which a chart would scale up to a peak.
const TOLERANCE: f64 = 1e-6;

/// A Nash equilibrium of the table. It is exact for two sides, and can be approximate for more.
pub(crate) fn solve(league: &LeagueSettings, table: &Grid<Payoffs>) -> Result<Mixtures> {
    let game = normal_form(league, table);
    let [_, columns] = game.shape[..] else {
        return Ok(regret_matching::solve(&game));
    };
    let matrix = |side: usize| Vec::from_iter(game.payoffs[side].chunks(columns).map(Vec::from));
    let mixtures = if are_constant_sum(&table.cells) {
        zero_sum::solve(&matrix(0))
    } else {
        bimatrix::solve(&matrix(0), &matrix(1))
    };
    mixtures.map(Vec::from).ok_or_else(|| {
        Error::Failure("the payoff table's equilibrium could not be found".to_owned())
    })
}

/// What a side gains on average by switching alone to its best member, in the payoff's own units.
/// Returns `None` if a cell has no result, because the figure would then rest on a guess.
pub(crate) fn exploitability(
    league: &LeagueSettings,
    table: &Grid<Payoffs>,
    mixtures: &[Vec<f64>],
) -> Option<f64> {
    let [least, greatest] = league.range;
    let is_complete = table.cells.iter().all(|cell| cell.episodes() > 0);
    let gain = is_complete.then(|| normal_form(league, table).exploitability(mixtures))?;
    Some(if gain < TOLERANCE {
        0.0
    } else {
        gain * (greatest - least)
    })
}

fn normal_form(league: &LeagueSettings, table: &Grid<Payoffs>) -> NormalForm {
    let unknown = even(league.teams.len());
    let of_team = |team: usize| {
        let mean = |cell: &Payoffs| cell.teams[team].mean().unwrap_or(unknown);
        table.cells.iter().map(mean).collect()
    };
    NormalForm {
        shape: table.shape.clone(),
        payoffs: league.sides.iter().map(|side| of_team(side.team)).collect(),
    }
}
