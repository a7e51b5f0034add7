//! The league's state: each side's population, and the payoff table between them.

use std::collections::BTreeMap;

use coevo_language::{Address, Exploiter, LeagueSettings};
use coevo_reports::evenly_spaced;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::payoffs::{Payoffs, equilibrium};
use super::table::{Cell, PayoffTable, pair};
use crate::Result;
use crate::players::Member;

/// For each side, its members with their weights in the Nash mixture.
pub(crate) type Populations = [Vec<(Member, f64)>; 2];

#[derive(Clone)]
pub(crate) struct Standings {
    pub(super) settings: LeagueSettings,
    pub(super) seed: u64,
    /// The weights are those that [`Standings::solve`] last found.
    pub populations: Populations,
    pub(super) table: PayoffTable,
    /// The step at which each exploiter last joined its side's population.
    joined: BTreeMap<String, u64>,
}

/// The standings as `state.json` holds them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedStandings {
    #[serde(rename = "pools")]
    pub populations: Populations,
    table: Vec<([Member; 2], Cell)>,
    joined: BTreeMap<String, u64>,
}

impl Standings {
    /// At the start, the populations hold only the fixed opponents.
    pub fn new(settings: LeagueSettings, seed: u64) -> Self {
        let mut populations = Populations::default();
        for (name, entrant) in &settings.entrants {
            if entrant.exploiter.is_none() {
                populations[entrant.side].push((Member::entrant(name), 0.0));
            }
        }
        Self {
            table: PayoffTable::new(settings.own_payoffs, BTreeMap::new()),
            settings,
            seed,
            populations,
            joined: BTreeMap::new(),
        }
    }

    pub(super) fn members(&self, side: usize) -> impl Iterator<Item = &Member> {
        self.populations[side].iter().map(|(member, _)| member)
    }

    /// Each exploiter's name, side and settings.
    pub(super) fn exploiters(&self) -> impl Iterator<Item = (&String, usize, &Exploiter)> {
        let entrants = self.settings.entrants.iter();
        entrants
            .filter_map(|(name, entrant)| Some((name, entrant.side, entrant.exploiter.as_ref()?)))
    }

    /// Counts one episode of training, unless a snapshot in it has left its population in the meantime.
    pub fn record(&mut self, members: [Member; 2], payoffs: [f64; 2]) {
        let has_left = |side: usize| {
            members[side].step.is_some()
                && !self.members(side).any(|member| *member == members[side])
        };
        if !has_left(0) && !has_left(1) {
            self.table.record(members, payoffs);
        }
    }

    /// Adds a snapshot of each side's latest weights to its population.
    pub fn admit_latest(&mut self, step: u64) {
        for side in 0..2 {
            self.admit(side, &Member::default(), step);
        }
    }

    fn admit(&mut self, side: usize, learner: &Member, step: u64) {
        let snapshot = Member {
            step: Some(step),
            ..learner.clone()
        };
        self.table.hand_over(side, learner, &snapshot);
        self.populations[side].push((snapshot, 0.0));
    }

    /// Admits each exploiter that has trained for its full time, or for half of it and is winning.
    /// Returns their policies, each with whether it must go back to its first weights.
    pub fn admit_exploiters(&mut self, step: u64) -> Vec<(String, bool)> {
        let mut due = Vec::new();
        for (index, (name, side, exploiter)) in (0..).zip(self.exploiters()) {
            let own = Member::entrant(name);
            let beats = |other: &Member| self.table.win_rate(side, &own, other) > exploiter.win;
            let is_winning = if exploiter.against_pool {
                self.members(1 - side).all(beats)
            } else {
                beats(&Member::default())
            };
            let age = step - self.joined.get(name).unwrap_or(&0);
            if age >= exploiter.every || (is_winning && age >= exploiter.every.div_ceil(2)) {
                let address = Address {
                    seed: self.seed,
                    purpose: "reset",
                    step,
                    episode: index,
                };
                let resets = address.stream(&[]).random_bool(exploiter.reset);
                due.push((name.clone(), side, exploiter.policy.clone(), resets));
            }
        }
        let mut admitted = Vec::new();
        for (name, side, policy, resets) in due {
            let own = Member::entrant(&name);
            self.admit(side, &own, step);
            if resets {
                self.table.remove(side, &own);
            }
            self.joined.insert(name, step);
            admitted.push((policy, resets));
        }
        admitted
    }

    /// The pairings that have fewer than `cross_play` episodes, and how many each lacks.
    pub fn missing_cross_play(&self) -> Vec<([Member; 2], usize)> {
        let mut missing = Vec::new();
        for first in self.members(0) {
            for second in self.members(1) {
                let members = pair(0, first, second);
                let played = self.table.payoffs(&members)[0].count;
                if played < self.settings.cross_play {
                    missing.push((members, self.settings.cross_play - played));
                }
            }
        }
        missing
    }

    /// Finds each side's Nash mixture, and then trims the populations to their cap.
    pub fn solve(&mut self) -> Result<()> {
        let (_, payoffs) = self.subtable(usize::MAX);
        for (side, mixture) in equilibrium(&payoffs)?.into_iter().enumerate() {
            for ((_, weight), found) in self.populations[side].iter_mut().zip(mixture) {
                *weight = found;
            }
            self.trim(side);
        }
        Ok(())
    }

    /// The oldest snapshots leave first. Step 0, the newest snapshot and those in the Nash mixture
    /// always stay, even if that leaves the population above its cap.
    fn trim(&mut self, side: usize) {
        let steps: Vec<_> = self
            .members(side)
            .filter_map(|member| member.step)
            .collect();
        let newest = steps.iter().copied().max();
        let excess = steps
            .len()
            .saturating_sub(self.settings.pool.unwrap_or(usize::MAX));
        let can_leave = |(member, weight): &mut (Member, f64)| {
            *weight == 0.0 && member.step > Some(0) && member.step != newest
        };
        for (member, _) in self.populations[side]
            .extract_if(.., can_leave)
            .take(excess)
        {
            self.table.remove(side, &member);
        }
    }

    /// At most `limit` evenly spaced members of each population, and their results against each other.
    pub fn subtable(&self, limit: usize) -> ([Vec<Member>; 2], Vec<Vec<Payoffs>>) {
        let [rows, columns]: [Vec<_>; 2] = self.populations.each_ref().map(|population| {
            evenly_spaced(population.len(), limit)
                .into_iter()
                .map(|index| population[index].0.clone())
                .collect()
        });
        let row = |first| {
            columns
                .iter()
                .map(|second| self.table.payoffs(&pair(0, first, second)))
                .collect()
        };
        let payoffs = rows.iter().map(row).collect();
        ([rows, columns], payoffs)
    }

    /// What a snapshot holds, which is everything but the payoff table.
    pub fn save_populations(&self) -> SavedStandings {
        SavedStandings {
            populations: self.populations.clone(),
            table: Vec::new(),
            joined: self.joined.clone(),
        }
    }

    /// What a checkpoint holds.
    pub fn save(&self) -> SavedStandings {
        let cells = self.table.cells.iter();
        SavedStandings {
            table: cells
                .map(|(members, cell)| (members.clone(), *cell))
                .collect(),
            ..self.save_populations()
        }
    }

    pub fn restore(&mut self, saved: SavedStandings) {
        self.populations = saved.populations;
        self.table = PayoffTable::new(self.settings.own_payoffs, saved.table.into_iter().collect());
        self.joined = saved.joined;
    }
}
