//! The league's state: each side's population, and the payoff table between them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use coevo_language::{Address, Exploiter, LeagueSettings};
use coevo_reports::evenly_spaced;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::grid::{Grid, items_at, shape_of};
use super::meta_strategy;
use super::normal_form::Mixtures;
use super::payoffs::Payoffs;
use super::table::{Cell, Key, PayoffTable};
use crate::Result;
use crate::metrics::Metrics;
use crate::players::Member;

/// For each side, its members with their weights in the Nash mixture.
pub(crate) type Populations = Vec<Vec<(Member, f64)>>;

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
    table: Vec<(Key, Cell)>,
    joined: BTreeMap<String, u64>,
}

impl Standings {
    /// At the start, the populations hold only the fixed opponents.
    pub fn new(settings: LeagueSettings, seed: u64) -> Self {
        let mut populations = vec![Vec::new(); settings.sides.len()];
        for (name, entrant) in &settings.entrants {
            if entrant.exploiter.is_none() {
                populations[entrant.side].push((Member::entrant(name), 0.0));
            }
        }
        Self {
            table: PayoffTable::new(&settings, BTreeMap::new()),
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
    pub fn record(&mut self, members: &[Member], payoffs: &[f64]) {
        let has_left = |side: usize| {
            members[side].step.is_some()
                && !self.members(side).any(|member| *member == members[side])
        };
        if (0..members.len()).any(has_left) {
            return;
        }
        self.table.update_win_rates(members, payoffs);
        // A league that is not solved can outgrow the limit, and would then keep a cell for each episode.
        let sizes = Vec::from_iter(self.populations.iter().map(|own| own.len() as u64));
        if self.settings.why_too_large(&sizes).is_none() {
            self.table.add(members, &Payoffs::of_episode(payoffs));
        }
    }

    /// Adds a snapshot of each side's latest weights to its population.
    pub fn admit_latest(&mut self, step: u64) {
        for side in 0..self.populations.len() {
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
            let is_winning = self.settings.rivals(side).all(|rival| {
                let beats = |other: &Member| {
                    self.table.win_rate((side, &own), (rival, other)) > exploiter.win
                };
                if exploiter.against_pool {
                    self.members(rival).all(beats)
                } else {
                    beats(&Member::default())
                }
            });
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

    /// The matches that have fewer than `cross_play` episodes, and how many each lacks.
    pub fn missing_cross_play(&self) -> Vec<(Vec<Member>, usize)> {
        let (members, table) = self.subtable(usize::MAX);
        let lacking = table.iter().filter_map(|(position, payoffs)| {
            let lacks = self.settings.cross_play.saturating_sub(payoffs.episodes());
            (lacks > 0).then(|| (items_at(&members, &position), lacks))
        });
        lacking.collect()
    }

    /// Finds each side's Nash mixture, and then trims the populations to their cap. The metrics say how
    /// exploitable the last mixture has turned out to be, and how far the new one is from an equilibrium.
    pub fn solve(&mut self) -> Result<Metrics> {
        let previous = self.exploitability();
        self.find_mixtures()?;
        let mut lost_weight = 0.0;
        for side in 0..self.populations.len() {
            lost_weight += self.trim(side);
        }
        if lost_weight > 0.0 {
            self.find_mixtures()?;
        }
        let mut metrics = Metrics::new();
        if let Some(previous) = previous {
            metrics.insert("league/exploitability".to_owned(), previous);
            let gap = self.exploitability().filter(|_| self.is_approximate());
            metrics.extend(gap.map(|gap| ("league/solver_gap".to_owned(), gap)));
        }
        Ok(metrics)
    }

    fn is_approximate(&self) -> bool {
        self.populations.len() > 2
    }

    /// Of the mixtures that were last found, if any, against all who are in the populations now.
    fn exploitability(&self) -> Option<f64> {
        let weights = |population: &Vec<(_, f64)>| population.iter().map(|own| own.1).collect();
        let mixtures: Mixtures = self.populations.iter().map(weights).collect();
        mixtures.iter().flatten().find(|&&weight| weight > 0.0)?;
        let (_, table) = self.subtable(usize::MAX);
        meta_strategy::exploitability(&self.settings, &table, &mixtures)
    }

    fn find_mixtures(&mut self) -> Result<()> {
        let (_, table) = self.subtable(usize::MAX);
        let mixtures = meta_strategy::solve(&self.settings, &table)?;
        let members = self.populations.iter_mut().flatten();
        for ((_, weight), found) in members.zip(mixtures.concat()) {
            *weight = found;
        }
        Ok(())
    }

    /// The oldest snapshots leave first, but never step 0 or the newest. With two sides, those in the
    /// Nash mixture stay too, even above the cap. With more, the limit on the table's size relies on
    /// the cap, so the least weights leave next. Returns the weight that left.
    fn trim(&mut self, side: usize) -> f64 {
        let mut snapshots = self.populations[side].clone();
        snapshots.retain(|(member, _)| member.step.is_some());
        let newest = snapshots.iter().filter_map(|(member, _)| member.step).max();
        let excess = (snapshots.len()).saturating_sub(self.settings.pool.unwrap_or(usize::MAX));
        snapshots.retain(|(member, weight)| {
            (*weight == 0.0 || self.is_approximate())
                && member.step > Some(0)
                && member.step != newest
        });
        snapshots.sort_by(|a, b| a.1.partial_cmp(&b.1).unwrap_or(Ordering::Equal));
        snapshots.truncate(excess);
        for (leaving, _) in &snapshots {
            self.populations[side].retain(|(member, _)| member != leaving);
            self.table.remove(side, leaving);
        }
        snapshots.iter().map(|(_, weight)| weight).sum()
    }

    /// At most `limit` evenly spaced members of each population, and their results against each other.
    pub fn subtable(&self, limit: usize) -> (Vec<Vec<Member>>, Grid<Payoffs>) {
        let chosen = self.populations.iter().map(|population| {
            evenly_spaced(population.len(), limit)
                .into_iter()
                .map(|index| population[index].0.clone())
                .collect()
        });
        let members: Vec<Vec<_>> = chosen.collect();
        let table = Grid::from_fn(shape_of(&members), |position| {
            self.table.payoffs(&items_at(&members, position))
        });
        (members, table)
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
                .map(|(members, cell)| (members.clone(), cell.clone()))
                .collect(),
            ..self.save_populations()
        }
    }

    pub fn restore(&mut self, saved: SavedStandings) {
        self.populations = saved.populations;
        self.table = PayoffTable::new(&self.settings, saved.table.into_iter().collect());
        self.joined = saved.joined;
    }
}
