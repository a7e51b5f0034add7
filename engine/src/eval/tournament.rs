//! A cross-play table between the two sides, and what follows from it: the Nash mixture, the ratings
//! and any regressions.

use coevo_language::LeagueSettings;
use indexmap::IndexMap;
use serde::Serialize;

use crate::league::payoffs::{Payoffs, are_constant_sum, equilibrium};
use crate::league::{Populations, cross_play, ratings};
use crate::players::Member;
use crate::rollout::RolloutRunner;
use crate::{Event, Observer, Result};
use coevo_reports::Estimate;

/// By side, then by member.
pub(crate) type ByMember<T> = IndexMap<String, IndexMap<String, T>>;

#[derive(Serialize)]
pub(crate) struct Tournament {
    pub cross_play: Table,
    pub nash: ByMember<f64>,
    /// One rating for each member makes sense only where a gain for one side is a loss for the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratings: Option<ByMember<Estimate>>,
    pub regressions: Vec<Regression>,
    #[serde(skip)]
    pub populations: Populations,
}

#[derive(Serialize)]
pub(crate) struct Table {
    pub sides: [String; 2],
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// The first side's payoffs, scaled from 0 to 1.
    pub win_rates: Cells,
    pub range: [f64; 2],
    pub constant_sum: bool,
    /// Each side's payoffs, in their own units.
    pub payoffs: [Cells; 2],
}

/// By row and column. A cell is null if no episode in it had a payoff.
pub(crate) type Cells = Vec<Vec<Option<Estimate>>>;

/// A side's later snapshot loses to an opponent that an earlier one beat. Where the payoffs are not
/// constant-sum, it earns less against that opponent.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Regression {
    pub side: String,
    pub earlier: String,
    pub later: String,
    pub opponent: String,
}

impl Tournament {
    /// Plays each side's `members` that existed at `step` against the other side's, together with the
    /// fixed opponents and the weights of step 0 and of `step`.
    pub async fn play(
        rollout: &RolloutRunner<'_>,
        league: &LeagueSettings,
        mut members: [Vec<Member>; 2],
        step: u64,
        episodes: usize,
        observer: &Observer,
    ) -> Result<Self> {
        for (side, members) in members.iter_mut().enumerate() {
            // `--set` may have changed the entrants since the run.
            let is_exploiter = |name: &str| {
                league
                    .entrants
                    .get(name)
                    .is_some_and(|entrant| entrant.side == side && entrant.exploiter.is_some())
            };
            members.retain(|member| {
                member.step.is_some_and(|taken| taken <= step)
                    && member.entrant.as_deref().is_none_or(is_exploiter)
            });
            for (name, entrant) in &league.entrants {
                if entrant.side == side && entrant.exploiter.is_none() {
                    members.push(Member::entrant(name));
                }
            }
            members.extend([0, step].map(Member::snapshot));
            members.sort();
            members.dedup();
        }
        let mut results = Vec::new();
        for first in &members[0] {
            let what = &format!("cross-play of {} {first}", league.sides[0].name);
            observer(Event::Working { what });
            let mut row = Vec::new();
            for second in &members[1] {
                let pairing = [first.clone(), second.clone()];
                row.push(cross_play::play(rollout, league, pairing, episodes, step).await?);
            }
            results.push(row);
        }
        let sides = league.sides.each_ref().map(|side| side.name.clone());
        Self::new(sides, league.range, members, &results)
    }

    /// Analyses a table of results, with a row for each member of the first side.
    pub fn new(
        sides: [String; 2],
        range: [f64; 2],
        members: [Vec<Member>; 2],
        results: &[Vec<Payoffs>],
    ) -> Result<Self> {
        fn by_member<T>(
            sides: &[String; 2],
            members: &[Vec<Member>; 2],
            values: [Vec<T>; 2],
        ) -> ByMember<T> {
            let named = members.iter().zip(values).map(|(population, values)| {
                population
                    .iter()
                    .map(Member::to_string)
                    .zip(values)
                    .collect()
            });
            sides.iter().cloned().zip(named).collect()
        }
        let cells = |side: usize, range| -> Cells {
            let estimate = |cell: &Payoffs| Some(cell[side].estimate()?.unscaled(range));
            results
                .iter()
                .map(|row| row.iter().map(estimate).collect())
                .collect()
        };
        let weights = equilibrium(results)?;
        let constant_sum = are_constant_sum(results.iter().flatten());
        let payoffs = [0, 1].map(|side| cells(side, range));
        let [rows, columns] = members
            .each_ref()
            .map(|population| population.iter().map(Member::to_string).collect());
        Ok(Self {
            populations: [0, 1].map(|side| {
                members[side]
                    .iter()
                    .cloned()
                    .zip(weights[side].iter().copied())
                    .collect()
            }),
            nash: by_member(&sides, &members, weights),
            ratings: constant_sum
                .then(|| by_member(&sides, &members, ratings::elo_ratings(results))),
            regressions: regressions(&sides, &members, &payoffs, constant_sum),
            cross_play: Table {
                sides,
                rows,
                columns,
                win_rates: cells(0, [0.0, 1.0]),
                range,
                constant_sum,
                payoffs,
            },
        })
    }
}

/// A win, a loss or a fall counts only if it lies beyond the intervals.
fn regressions(
    sides: &[String; 2],
    members: &[Vec<Member>; 2],
    payoffs: &[Cells; 2],
    constant_sum: bool,
) -> Vec<Regression> {
    let mut found = Vec::new();
    for (side, name) in sides.iter().enumerate() {
        for (other, opponent) in members[1 - side].iter().enumerate() {
            // The earlier snapshot that later ones are compared with, and the payoff they must reach.
            let mut best: Option<(&Member, f64)> = None;
            let snapshots = members[side].iter().enumerate();
            for (own, member) in snapshots.filter(|(_, member)| member.entrant.is_none()) {
                let [row, column] = if side == 0 {
                    [own, other]
                } else {
                    [other, own]
                };
                let [Some(ours), Some(theirs)] =
                    [side, 1 - side].map(|side| payoffs[side][row][column])
                else {
                    continue;
                };
                let even = (ours.mean + theirs.mean) / 2.0;
                match best {
                    Some((earlier, least)) if ours.high < least => found.push(Regression {
                        side: name.clone(),
                        earlier: earlier.to_string(),
                        later: member.to_string(),
                        opponent: opponent.to_string(),
                    }),
                    _ if constant_sum && ours.low > even => best = Some((member, even)),
                    _ if !constant_sum && best.is_none_or(|(_, least)| ours.low > least) => {
                        best = Some((member, ours.low))
                    }
                    _ => {}
                }
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_win_and_then_a_clear_loss_is_flagged() {
        let wins = |wins| {
            let first: coevo_reports::RunningStats =
                (0..100).map(|game| f64::from(game < wins)).collect();
            crate::league::payoffs::complementary(first)
        };
        // Red forgets how to beat blue's step 0. Against step 1 its fall is within the noise,
        // and blue only ever improves.
        let results = [[90, 55], [50, 50], [20, 45]].map(|row| row.map(wins).to_vec());
        let members = [3, 2].map(|steps| (0..steps).map(Member::snapshot).collect());
        let tournament = Tournament::new(
            ["red", "blue"].map(String::from),
            [0.0, 1.0],
            members,
            &results,
        )
        .unwrap();
        let [side, earlier, later, opponent] =
            ["red", "step 0", "step 2", "step 0"].map(String::from);
        assert_eq!(
            tournament.regressions,
            [Regression {
                side,
                earlier,
                later,
                opponent
            }]
        );
        assert!((tournament.nash["red"]["step 0"] - 1.0).abs() < 1e-9);
        assert!((tournament.nash["blue"]["step 1"] - 1.0).abs() < 1e-9);
    }
}
