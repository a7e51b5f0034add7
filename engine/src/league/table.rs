//! The payoff table: the results of each pairing of two members.

use std::collections::BTreeMap;

use coevo_reports::RunningStats;
use serde::{Deserialize, Serialize};

use super::payoffs::{Payoffs, complementary, episode_values};
use crate::players::Member;

/// The weight that earlier results keep each time a new one comes in, as in AlphaStar.
const DECAY: f64 = 0.99;

/// One side's results in one pairing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Results {
    /// For a member that is still learning, this holds only the results since its last snapshot.
    #[serde(rename = "tally")]
    stats: RunningStats,
    /// `wins` and `games` decay, so that matchmaking follows a learner as it changes.
    wins: f64,
    games: f64,
}

impl Results {
    fn complement(self) -> Self {
        Self {
            stats: self.stats.complement(),
            wins: self.games - self.wins,
            games: self.games,
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Cell {
    #[serde(flatten)]
    first: Results,
    /// The second side's results, and those of the mean of both payoffs. They are stored only if each
    /// side has a payoff of its own. Otherwise they follow from the first side's.
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<[Results; 2]>,
}

impl Cell {
    fn of_side(&self, side: usize) -> Results {
        match (side, self.others) {
            (0, _) => self.first,
            (_, Some([second, _])) => second,
            (_, None) => self.first.complement(),
        }
    }

    fn payoffs(&self) -> Payoffs {
        match self.others {
            Some([second, both]) => [self.first.stats, second.stats, both.stats],
            None => complementary(self.first.stats),
        }
    }

    /// The results that are stored, in the order of [`Payoffs`].
    fn stored(&mut self) -> impl Iterator<Item = &mut Results> {
        std::iter::once(&mut self.first).chain(self.others.iter_mut().flatten())
    }
}

/// The pairing in which `own` plays on `side` against `other`.
pub(super) fn pair(side: usize, own: &Member, other: &Member) -> [Member; 2] {
    let mut pair = [own.clone(), other.clone()];
    pair.swap(0, side);
    pair
}

#[derive(Clone)]
pub(super) struct PayoffTable {
    pub cells: BTreeMap<[Member; 2], Cell>,
    /// Whether each side has a payoff of its own, or the second gets what the first leaves.
    own_payoffs: bool,
}

impl PayoffTable {
    pub fn new(own_payoffs: bool, mut cells: BTreeMap<[Member; 2], Cell>) -> Self {
        // The first release stored only the first side's results, which say nothing about a second
        // side with its own payoff. Such cells are dropped, and played again.
        cells.retain(|_, cell| cell.others.is_some() == own_payoffs);
        Self { cells, own_payoffs }
    }

    fn cell(&mut self, members: [Member; 2]) -> &mut Cell {
        self.cells.entry(members).or_insert(Cell {
            first: Results::default(),
            others: self.own_payoffs.then(Default::default),
        })
    }

    pub fn payoffs(&self, members: &[Member; 2]) -> Payoffs {
        self.cells
            .get(members)
            .map_or_else(Payoffs::default, Cell::payoffs)
    }

    /// The decayed mean payoff of `own`, scaled from 0 to 1. It is 0.5 if the two have not met.
    pub fn win_rate(&self, side: usize, own: &Member, other: &Member) -> f64 {
        match self
            .cells
            .get(&pair(side, own, other))
            .map(|cell| cell.of_side(side))
        {
            Some(results) if results.games > 0.0 => results.wins / results.games,
            _ => 0.5,
        }
    }

    /// Counts one episode of training.
    pub fn record(&mut self, members: [Member; 2], payoffs: [f64; 2]) {
        for (results, payoff) in self.cell(members).stored().zip(episode_values(payoffs)) {
            results.stats.add(payoff);
            results.wins = results.wins * DECAY + payoff;
            results.games = results.games * DECAY + 1.0;
        }
    }

    /// Counts episodes of cross-play. They do not affect matchmaking's win rates.
    pub fn add(&mut self, members: [Member; 2], payoffs: Payoffs) {
        for (results, stats) in self.cell(members).stored().zip(payoffs) {
            results.stats.merge(stats);
        }
    }

    /// Moves a learner's results since its last snapshot to its new `snapshot`.
    pub fn hand_over(&mut self, side: usize, learner: &Member, snapshot: &Member) {
        let mut moved = Vec::new();
        for (members, cell) in &mut self.cells {
            if members[side] != *learner {
                continue;
            }
            // Most pairs have not met, and a cell for each would grow with the square of the populations.
            if cell.first.stats.count > 0 {
                moved.push((pair(side, snapshot, &members[1 - side]), cell.payoffs()));
            }
            cell.stored()
                .for_each(|results| results.stats = RunningStats::default());
        }
        for (members, payoffs) in moved {
            self.add(members, payoffs);
        }
    }

    pub fn remove(&mut self, side: usize, member: &Member) {
        self.cells.retain(|members, _| members[side] != *member);
    }
}
