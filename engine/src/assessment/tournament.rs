//! Every member of one pool against every member of the other, in fresh episodes.

use coevo_games::League;
use indexmap::IndexMap;
use serde::Serialize;

use crate::cast::Cast;
use crate::league::{Mixtures, cross_play, nash, ratings};
use crate::lineup::Member;
use crate::statistics::{Estimate, Tally};
use crate::{Event, Observer, Result};

/// By side, then by member.
pub(crate) type ByMember<T> = IndexMap<String, IndexMap<String, T>>;

#[derive(Serialize)]
pub(crate) struct Tournament {
    pub cross_play: Table,
    pub nash: ByMember<f64>,
    pub ratings: ByMember<Estimate>,
    pub regressions: Vec<Regression>,
    #[serde(skip)]
    pub mixtures: Mixtures,
}

#[derive(Serialize)]
pub(crate) struct Table {
    pub sides: [String; 2],
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// The first side's; null where no episode had a payoff.
    pub win_rates: Vec<Vec<Option<Estimate>>>,
}

/// A side's later snapshot loses to an opponent that an earlier one beat.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Regression {
    pub side: String,
    pub earlier: String,
    pub later: String,
    pub opponent: String,
}

impl Tournament {
    /// Of `pools` as they stood up to `step`, with the weights of that step.
    pub async fn play(
        cast: &Cast<'_>,
        league: &League,
        mut pools: [Vec<Member>; 2],
        (step, episodes): (u64, usize),
        observer: &Observer,
    ) -> Result<Self> {
        for (side, pool) in pools.iter_mut().enumerate() {
            // `--set` may have changed the entrants since the run.
            let entrants = league
                .entrants
                .iter()
                .filter(|(_, entrant)| entrant.side == side);
            let named = |name: &str| {
                entrants
                    .clone()
                    .any(|(known, entrant)| known == name && entrant.exploiter.is_some())
            };
            pool.retain(|member| {
                member.step.is_some_and(|taken| taken <= step)
                    && member.entrant.as_deref().is_none_or(named)
            });
            pool.extend(
                entrants
                    .filter(|(_, entrant)| entrant.exploiter.is_none())
                    .map(|(name, _)| Member::entrant(name)),
            );
            pool.extend([0, step].map(Member::snapshot));
            pool.sort();
            pool.dedup();
        }
        let mut tallies = Vec::new();
        for first in &pools[0] {
            observer(Event::Working {
                what: &format!("cross-play of {} {first}", league.sides[0].name),
            });
            let mut row = Vec::new();
            for second in &pools[1] {
                row.push(
                    cross_play::meet(
                        cast,
                        league,
                        [first.clone(), second.clone()],
                        episodes,
                        step,
                    )
                    .await?,
                );
            }
            tallies.push(row);
        }
        Self::of(
            league.sides.each_ref().map(|side| side.name.clone()),
            pools,
            &tallies,
        )
    }

    pub fn of(sides: [String; 2], pools: [Vec<Member>; 2], tallies: &[Vec<Tally>]) -> Result<Self> {
        fn cells<T>(tallies: &[Vec<Tally>], of: fn(Tally) -> T) -> Vec<Vec<T>> {
            tallies
                .iter()
                .map(|row| row.iter().copied().map(of).collect())
                .collect()
        }
        fn by_member<T>(
            sides: &[String; 2],
            pools: &[Vec<Member>; 2],
            values: [Vec<T>; 2],
        ) -> ByMember<T> {
            let named = pools
                .iter()
                .zip(values)
                .map(|(pool, values)| pool.iter().map(Member::to_string).zip(values).collect());
            sides.iter().cloned().zip(named).collect()
        }
        let weights = nash::solve(&cells(tallies, |tally| tally.mean().unwrap_or(0.5)))?;
        let win_rates = cells(tallies, Tally::estimate);
        let [rows, columns] = pools
            .each_ref()
            .map(|pool| pool.iter().map(Member::to_string).collect());
        Ok(Self {
            mixtures: [0, 1].map(|side| {
                pools[side]
                    .iter()
                    .cloned()
                    .zip(weights[side].iter().copied())
                    .collect()
            }),
            nash: by_member(&sides, &pools, weights),
            ratings: by_member(&sides, &pools, ratings::rate(tallies)),
            regressions: regressions(&sides, &pools, &win_rates),
            cross_play: Table {
                sides,
                rows,
                columns,
                win_rates,
            },
        })
    }
}

/// A win or a loss counts only if its whole interval lies on one side of an even result.
fn regressions(
    sides: &[String; 2],
    pools: &[Vec<Member>; 2],
    win_rates: &[Vec<Option<Estimate>>],
) -> Vec<Regression> {
    let mut found = Vec::new();
    for (side, name) in sides.iter().enumerate() {
        for (other, opponent) in pools[1 - side].iter().enumerate() {
            let mut winner = None;
            for (own, member) in pools[side]
                .iter()
                .enumerate()
                .filter(|(_, member)| member.entrant.is_none())
            {
                let cell = if side == 0 {
                    win_rates[own][other]
                } else {
                    win_rates[other][own]
                };
                let wins = cell.map_or([false; 2], |cell| [cell.low > 0.5, cell.high < 0.5]);
                if wins[side] {
                    winner = Some(member);
                } else if let Some(earlier) = winner.filter(|_| wins[1 - side]) {
                    let [earlier, later, opponent] =
                        [earlier, member, opponent].map(Member::to_string);
                    found.push(Regression {
                        side: name.clone(),
                        earlier,
                        later,
                        opponent,
                    });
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
            (0..100)
                .map(|game| f64::from(game < wins))
                .collect::<Tally>()
        };
        // Red forgets how to beat blue's step 0. Against step 1 its fall is within the noise,
        // and blue only ever improves.
        let tallies = [[90, 55], [50, 50], [20, 45]].map(|row| row.map(wins).to_vec());
        let pools = [3, 2].map(|steps| (0..steps).map(Member::snapshot).collect());
        let tournament =
            Tournament::of(["red", "blue"].map(String::from), pools, &tallies).unwrap();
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
