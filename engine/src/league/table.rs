//! The payoff table: the results of each match, which has one member for each side.

use std::collections::BTreeMap;

use coevo_language::LeagueSettings;
use coevo_reports::RunningStats;
use serde::{Deserialize, Serialize};

use super::grid::pairs;
use super::payoffs::{Payoffs, even};
use crate::players::Member;

/// The weight that earlier results keep each time a new one comes in, as in AlphaStar.
const DECAY: f64 = 0.99;

/// One team's results in one cell.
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

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cell {
    #[serde(flatten)]
    first: Results,
    /// The other teams' results, and then those of the mean of all payoffs. They are stored only if
    /// each team has a payoff of its own. Otherwise they follow from the first team's.
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<Vec<Results>>,
}

impl Cell {
    fn of_team(&self, team: usize) -> Results {
        match (team, &self.others) {
            (0, _) => self.first,
            (_, Some(others)) => others[team - 1],
            (_, None) => self.first.complement(),
        }
    }

    fn payoffs(&self) -> Payoffs {
        match self.others.as_deref() {
            Some([others @ .., mean]) => Payoffs {
                teams: [&self.first]
                    .into_iter()
                    .chain(others)
                    .map(|team| team.stats)
                    .collect(),
                mean: mean.stats,
            },
            _ => Payoffs::complementary(self.first.stats),
        }
    }

    /// The results that are stored: the teams' in order, and then the mean's.
    fn stored(&mut self) -> impl Iterator<Item = &mut Results> {
        std::iter::once(&mut self.first).chain(self.others.iter_mut().flatten())
    }
}

/// A member for each side, where `None` stands for anyone.
///
/// Payoffs are kept for whole matches. Most of those are too rare to follow a learner by, so win rates
/// are kept for each two members, whoever else played. With two sides, these are the same cells.
pub(super) type Key = Vec<Option<Member>>;

fn match_key(members: &[Member]) -> Key {
    members.iter().cloned().map(Some).collect()
}

#[derive(Clone)]
pub(super) struct PayoffTable {
    pub cells: BTreeMap<Key, Cell>,
    /// Each side's team.
    team_of: Vec<usize>,
    teams: usize,
    /// Whether each team has a payoff of its own, or the second gets what the first leaves.
    own_payoffs: bool,
}

impl PayoffTable {
    pub fn new(league: &LeagueSettings, mut cells: BTreeMap<Key, Cell>) -> Self {
        // The first release stored only the first side's results, which say nothing about a second
        // side with its own payoff. Such cells are dropped, and played again.
        cells.retain(|_, cell| cell.others.is_some() == league.own_payoffs);
        Self {
            cells,
            team_of: league.sides.iter().map(|side| side.team).collect(),
            teams: league.teams.len(),
            own_payoffs: league.own_payoffs,
        }
    }

    fn pair_key(&self, pair: [(usize, &Member); 2]) -> Key {
        let mut key = vec![None; self.team_of.len()];
        for (side, member) in pair {
            key[side] = Some(member.clone());
        }
        key
    }

    fn cell(&mut self, key: Key) -> &mut Cell {
        self.cells.entry(key).or_insert_with(|| Cell {
            first: Results::default(),
            others: self
                .own_payoffs
                .then(|| vec![Results::default(); self.teams]),
        })
    }

    pub fn payoffs(&self, members: &[Member]) -> Payoffs {
        let cell = self.cells.get(&match_key(members));
        cell.map_or_else(|| Payoffs::new(self.teams), Cell::payoffs)
    }

    /// The decayed mean payoff of `own` in its matches with `other`, scaled from 0 to 1. Each is given
    /// with its side. It is even if the two have not met.
    pub fn win_rate(&self, own: (usize, &Member), other: (usize, &Member)) -> f64 {
        let cell = self.cells.get(&self.pair_key([own, other]));
        match cell.map(|cell| cell.of_team(self.team_of[own.0])) {
            Some(results) if results.games > 0.0 => results.wins / results.games,
            _ => even(self.teams),
        }
    }

    /// Counts one episode of training toward matchmaking's win rates.
    pub fn update_win_rates(&mut self, members: &[Member], payoffs: &[f64]) {
        let mean = payoffs.iter().sum::<f64>() / payoffs.len() as f64;
        for sides in pairs(members.len()) {
            let key = self.pair_key(sides.map(|side| (side, &members[side])));
            let values = payoffs.iter().copied().chain([mean]);
            for (results, payoff) in self.cell(key).stored().zip(values) {
                results.wins = results.wins * DECAY + payoff;
                results.games = results.games * DECAY + 1.0;
            }
        }
    }

    /// Adds to a match's payoffs. That does not affect matchmaking's win rates.
    pub fn add(&mut self, members: &[Member], payoffs: &Payoffs) {
        let all = payoffs.teams.iter().chain([&payoffs.mean]);
        for (results, &stats) in self.cell(match_key(members)).stored().zip(all) {
            results.stats.merge(stats);
        }
    }

    /// Moves a learner's results since its last snapshot to its new `snapshot`.
    pub fn hand_over(&mut self, side: usize, learner: &Member, snapshot: &Member) {
        let mut moved = Vec::new();
        for (key, cell) in &mut self.cells {
            // Most members have not met, and a cell for each match would grow with the whole table.
            if key[side].as_ref() != Some(learner) || cell.first.stats.count == 0 {
                continue;
            }
            let mut members = Vec::from_iter(key.iter().flatten().cloned());
            members[side] = snapshot.clone();
            moved.push((members, cell.payoffs()));
            cell.stored()
                .for_each(|results| results.stats = RunningStats::default());
        }
        for (members, payoffs) in moved {
            self.add(&members, &payoffs);
        }
    }

    pub fn remove(&mut self, side: usize, member: &Member) {
        self.cells
            .retain(|key, _| key[side].as_ref() != Some(member));
    }
}
