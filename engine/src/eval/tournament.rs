//! A cross-play table between the sides, and what follows from it: the Nash mixture, the ratings and
//! any regressions.

use coevo_language::LeagueSettings;
use coevo_reports::{Estimate, evenly_spaced};
use indexmap::IndexMap;
use serde::Serialize;

use super::pair_table::PairTable;
use super::regressions::{self, Regression};
use crate::league::grid::{Grid, items_at, pairs, positions, shape_of};
use crate::league::payoffs::{Payoffs, are_constant_sum};
use crate::league::{Populations, cross_play, meta_strategy, ratings};
use crate::players::Member;
use crate::rollout::RolloutRunner;
use crate::{Event, Observer, Result};

/// By side, then by member.
pub(crate) type ByMember<T> = IndexMap<String, IndexMap<String, T>>;

#[derive(Serialize)]
pub(crate) struct Tournament {
    pub cross_play: CrossPlay,
    pub nash: ByMember<f64>,
    /// With more than two sides, the exploitability of `nash` on this table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solver_gap: Option<f64>,
    /// One rating for each member makes sense only where a gain for one team is a loss for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratings: Option<ByMember<Estimate>>,
    pub regressions: Vec<Regression>,
    #[serde(skip)]
    pub populations: Populations,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum CrossPlay {
    TwoSides(PairTable),
    MoreSides {
        sides: Vec<String>,
        /// Each team's sides.
        teams: IndexMap<String, Vec<String>>,
        range: [f64; 2],
        constant_sum: bool,
        pairs: Vec<PairTable>,
        matches: Vec<MatchResult>,
    },
}

#[derive(Serialize)]
pub(crate) struct MatchResult {
    /// One for each side.
    members: Vec<String>,
    /// Each team's, in their own units. It is empty if no episode had a payoff.
    payoffs: IndexMap<String, Estimate>,
}

impl CrossPlay {
    /// A table for every two sides.
    pub fn pairs(&self) -> &[PairTable] {
        match self {
            Self::TwoSides(table) => std::slice::from_ref(table),
            Self::MoreSides { pairs, .. } => pairs,
        }
    }

    fn new(
        league: &LeagueSettings,
        members: &[Vec<Member>],
        results: &Grid<Payoffs>,
        constant_sum: bool,
    ) -> Self {
        let table = |pair| PairTable::new(league, members, results, pair, constant_sum);
        if members.len() == 2 {
            return Self::TwoSides(table([0, 1]));
        }
        let mut teams = IndexMap::<_, Vec<_>>::new();
        for side in &league.sides {
            let team = teams.entry(league.teams[side.team].clone()).or_default();
            team.push(side.name.clone());
        }
        let matches = results.iter().map(|(position, payoffs)| MatchResult {
            members: items_at(members, &position)
                .iter()
                .map(Member::to_string)
                .collect(),
            payoffs: (league.teams.iter().zip(&payoffs.teams))
                .filter_map(|(team, stats)| {
                    Some((team.clone(), stats.estimate()?.unscaled(league.range)))
                })
                .collect(),
        });
        Self::MoreSides {
            sides: league.sides.iter().map(|side| side.name.clone()).collect(),
            teams,
            range: league.range,
            constant_sum,
            pairs: pairs(members.len()).map(table).collect(),
            matches: matches.collect(),
        }
    }
}

impl Tournament {
    /// Who takes part for each side: its fixed opponents, and at most `limit` snapshots. Those are the
    /// weights of step 0 and of `step`, and evenly spaced ones of the `saved` members that existed then.
    pub fn participants(
        league: &LeagueSettings,
        mut saved: Vec<Vec<Member>>,
        step: u64,
        limit: usize,
    ) -> Vec<Vec<Member>> {
        // `--set` may have changed the sides and the entrants since the run.
        saved.resize(league.sides.len(), Vec::new());
        let of_side = |(side, mut snapshots): (usize, Vec<Member>)| {
            let is_exploiter = |name: &str| {
                league
                    .entrants
                    .get(name)
                    .is_some_and(|entrant| entrant.side == side && entrant.exploiter.is_some())
            };
            snapshots.retain(|member| {
                member.step.is_some_and(|taken| taken <= step)
                    && member.entrant.as_deref().is_none_or(is_exploiter)
            });
            snapshots.extend([0, step].map(Member::snapshot));
            // The side's own come first and last, which an even spacing always keeps.
            snapshots.sort_by_key(|member| (member.step, member.entrant.is_none(), member.clone()));
            snapshots.dedup();
            let spaced = evenly_spaced(snapshots.len(), limit).into_iter();
            let mut members = Vec::from_iter(spaced.map(|index| snapshots[index].clone()));
            for (name, entrant) in &league.entrants {
                if entrant.side == side && entrant.exploiter.is_none() {
                    members.push(Member::entrant(name));
                }
            }
            members.sort();
            members
        };
        saved.into_iter().enumerate().map(of_side).collect()
    }

    /// Plays every match of one member for each side.
    pub async fn play(
        rollout: &RolloutRunner<'_>,
        league: &LeagueSettings,
        members: &[Vec<Member>],
        step: u64,
        episodes: usize,
        observer: &Observer,
    ) -> Result<Self> {
        let shape = shape_of(members);
        let mut cells = Vec::new();
        for position in positions(&shape) {
            let playing = items_at(members, &position);
            if position[1..].iter().all(|&index| index == 0) {
                let what = &format!("cross-play of {} {}", league.sides[0].name, playing[0]);
                observer(Event::Working { what });
            }
            cells.push(cross_play::play(rollout, league, playing, episodes, step).await?);
        }
        Self::new(league, members, &Grid { shape, cells })
    }

    /// Analyses a table of results, which has an axis for each side's members.
    pub fn new(
        league: &LeagueSettings,
        members: &[Vec<Member>],
        results: &Grid<Payoffs>,
    ) -> Result<Self> {
        let has_more_sides = members.len() > 2;
        let mixtures = meta_strategy::solve(league, results)?;
        let constant_sum = are_constant_sum(&results.cells);
        let cross_play = CrossPlay::new(league, members, results, constant_sum);
        let tables = pairs(members.len()).zip(cross_play.pairs());
        let regressions = tables
            .filter(|(_, table)| !table.teammates)
            .flat_map(|(pair, table)| {
                regressions::find(table, pair.map(|side| &members[side][..]), has_more_sides)
            });
        let populations = members.iter().zip(&mixtures).map(|(members, weights)| {
            members
                .iter()
                .cloned()
                .zip(weights.iter().copied())
                .collect()
        });
        Ok(Self {
            populations: populations.collect(),
            solver_gap: meta_strategy::exploitability(league, results, &mixtures)
                .filter(|_| has_more_sides),
            nash: by_member(league, members, mixtures),
            ratings: constant_sum
                .then(|| by_member(league, members, ratings::elo_ratings(league, results))),
            regressions: regressions.collect(),
            cross_play,
        })
    }
}

fn by_member<T>(
    league: &LeagueSettings,
    members: &[Vec<Member>],
    values: Vec<Vec<T>>,
) -> ByMember<T> {
    let named = members
        .iter()
        .zip(values)
        .map(|(members, values)| members.iter().map(Member::to_string).zip(values).collect());
    let sides = league.sides.iter().map(|side| side.name.clone());
    sides.zip(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::league::tests::{settings, wins};

    #[test]
    fn only_a_clear_win_and_then_a_clear_loss_is_flagged() {
        // Red forgets how to beat blue's step 0. Against step 1 its fall is within the noise,
        // and blue only ever improves.
        let results = Grid {
            shape: vec![3, 2],
            cells: [90, 55, 50, 50, 20, 45].map(|won| wins(won, 100)).to_vec(),
        };
        let members = [3, 2].map(|steps| (0..steps).map(Member::snapshot).collect());
        let tournament = Tournament::new(&settings(&[]), &members, &results).unwrap();
        let [side, earlier, later, opponent] =
            ["red", "step 0", "step 2", "step 0"].map(String::from);
        assert_eq!(
            tournament.regressions,
            [Regression {
                side,
                earlier,
                later,
                opponent,
                opponent_side: None,
            }]
        );
        assert!((tournament.nash["red"]["step 0"] - 1.0).abs() < 1e-9);
        assert!((tournament.nash["blue"]["step 1"] - 1.0).abs() < 1e-9);
    }
}
