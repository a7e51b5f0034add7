//! The league's state: each side's pool, the payoff table, and who should meet whom.

use std::collections::BTreeMap;

use coevo_language::{Address, Exploiter, League, Opponents, Weighting};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::matchmaking::{draw, pfsp};
use super::payoffs::{Payoffs, complementary, equilibrium, of_episode};
use crate::Result;
use crate::assessment::spread;
use crate::lineup::{Match, Member};
use coevo_reports::Tally;

/// What each earlier result is worth once a new one comes in, as in AlphaStar.
const DECAY: f64 = 0.99;
/// At or below this win rate an exploiter learns nothing from the latest weights, and meets their
/// past instead.
const HOPELESS: f64 = 0.1;

/// For each side, each member of its pool with its weight.
pub(crate) type Mixtures = [Vec<(Member, f64)>; 2];

/// One side's results in one pairing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Results {
    /// For a member that is still learning, only those since its last snapshot.
    tally: Tally,
    /// Decayed, for match-making.
    wins: f64,
    games: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Cell {
    #[serde(flatten)]
    first: Results,
    /// The second side's, and the mean of both. Only where each has a payoff of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<[Results; 2]>,
}

impl Results {
    fn complement(self) -> Self {
        Self {
            tally: self.tally.complement(),
            wins: self.games - self.wins,
            games: self.games,
        }
    }
}

impl Cell {
    fn sides(&self) -> [Results; 2] {
        [
            self.first,
            self.others
                .map_or(self.first.complement(), |[second, _]| second),
        ]
    }

    fn payoffs(&self) -> Payoffs {
        match self.others {
            Some([second, both]) => [self.first.tally, second.tally, both.tally],
            None => complementary(self.first.tally),
        }
    }

    /// Those that are kept, in order.
    fn kept(&mut self) -> impl Iterator<Item = &mut Results> {
        [&mut self.first]
            .into_iter()
            .chain(self.others.iter_mut().flatten())
    }
}

pub(crate) struct Standings {
    league: League,
    seed: u64,
    pools: Mixtures,
    table: BTreeMap<[Member; 2], Cell>,
    /// The step at which each exploiter last joined its pool.
    joined: BTreeMap<String, u64>,
}

/// The standings as a checkpoint holds them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedStandings {
    pub pools: Mixtures,
    table: Vec<([Member; 2], Cell)>,
    joined: BTreeMap<String, u64>,
}

/// `own` on `side`, against `other`.
fn pair(side: usize, own: &Member, other: &Member) -> [Member; 2] {
    let mut pair = [own.clone(), other.clone()];
    pair.swap(0, side);
    pair
}

impl Standings {
    pub fn new(league: League, seed: u64) -> Self {
        let mut pools = Mixtures::default();
        for (name, entrant) in league
            .entrants
            .iter()
            .filter(|(_, e)| e.exploiter.is_none())
        {
            pools[entrant.side].push((Member::entrant(name), 0.0));
        }
        Self {
            league,
            seed,
            pools,
            table: BTreeMap::new(),
            joined: BTreeMap::new(),
        }
    }

    /// Each pool, with the weights that [`Standings::solve`] last found.
    pub fn mixtures(&self) -> Mixtures {
        self.pools.clone()
    }

    fn pool(&self, side: usize) -> impl Iterator<Item = &Member> + Clone {
        self.pools[side].iter().map(|(member, _)| member)
    }

    fn exploiters(&self) -> impl Iterator<Item = (&String, usize, &Exploiter)> {
        let entrants = self.league.entrants.iter();
        entrants
            .filter_map(|(name, entrant)| Some((name, entrant.side, entrant.exploiter.as_ref()?)))
    }

    fn cell(&mut self, members: [Member; 2]) -> &mut Cell {
        self.table.entry(members).or_insert(Cell {
            first: Results::default(),
            others: self.league.own_payoffs.then(Default::default),
        })
    }

    /// The side's own payoff, scaled from 0 to 1; 0.5 if they have not met.
    fn win_rate(&self, side: usize, own: &Member, other: &Member) -> f64 {
        let results = self
            .table
            .get(&pair(side, own, other))
            .map(|cell| cell.sides()[side]);
        let results = results.filter(|results| results.games > 0.0);
        results.map_or(0.5, |results| results.wins / results.games)
    }

    /// The match of each episode, given whether both sides may have a turn in it. With `learner`,
    /// only that side learns in this step.
    pub fn schedule(&self, step: u64, learner: Option<usize>, contested: &[bool]) -> Vec<Match> {
        let learning = [0, 1].map(|side| learner.is_none_or(|learner| learner == side));
        let latest = Match {
            learning,
            ..Match::latest()
        };
        let matches = (0..).zip(contested).map(|(episode, &contested)| {
            let random = &mut Address {
                seed: self.seed,
                purpose: "league",
                step,
                episode,
            }
            .stream(&[]);
            contested
                .then(|| self.draw_match(learner, random))
                .flatten()
                .unwrap_or(latest.clone())
        });
        matches.collect()
    }

    /// `None` for the latest weights against each other.
    fn draw_match(&self, learner: Option<usize>, random: &mut impl Rng) -> Option<Match> {
        let mut left = random.random::<f64>();
        let exploiter = self.exploiters().find(|(.., exploiter)| {
            left -= exploiter.share;
            left < 0.0
        });
        let (side, own, other) = match exploiter {
            Some((name, side, exploiter)) => {
                let own = Member::entrant(name);
                let other = self.prey(side, &own, exploiter, random);
                (side, own, other)
            }
            None => {
                let [first, second] = self.league.learners;
                let side = learner.unwrap_or_else(|| {
                    usize::from(random.random_range(0..first + second) >= first)
                });
                (side, Member::default(), self.opponent(side, random)?)
            }
        };
        Some(Match {
            members: pair(side, &own, &other),
            learning: [side == 0, side == 1],
        })
    }

    fn opponent(&self, side: usize, random: &mut impl Rng) -> Option<Member> {
        let Opponents {
            latest,
            uniform,
            pfsp,
            nash,
        } = self.league.opponents;
        let pool = &self.pools[1 - side];
        let index = match draw(
            &[latest, uniform, pfsp, nash].map(|w| w / (latest + uniform + pfsp + nash)),
            random,
        ) {
            0 => return None,
            1 => random.random_range(0..pool.len()),
            2 => {
                return Some(self.prioritised(
                    self.league.pfsp,
                    side,
                    &Member::default(),
                    self.pool(1 - side),
                    random,
                ));
            }
            _ => draw(
                &pool.iter().map(|(_, weight)| *weight).collect::<Vec<_>>(),
                random,
            ),
        };
        Some(pool[index].0.clone())
    }

    /// An exploiter's opponent, as AlphaStar chooses it.
    fn prey(
        &self,
        side: usize,
        own: &Member,
        exploiter: &Exploiter,
        random: &mut impl Rng,
    ) -> Member {
        if exploiter.against_pool {
            self.prioritised(Weighting::Capped, side, own, self.pool(1 - side), random)
        } else if self.win_rate(side, own, &Member::default()) > HOPELESS {
            Member::default()
        } else {
            let past = self
                .pool(1 - side)
                .filter(|member| member.entrant.is_none());
            self.prioritised(Weighting::Variance, side, own, past, random)
        }
    }

    fn prioritised<'a>(
        &self,
        weighting: Weighting,
        side: usize,
        own: &Member,
        others: impl Iterator<Item = &'a Member>,
        random: &mut impl Rng,
    ) -> Member {
        let others: Vec<_> = others.collect();
        let rates = others.iter().map(|other| self.win_rate(side, own, other));
        others[pfsp(weighting, rates, random)].clone()
    }

    /// Counts one episode of training, unless a snapshot has left its pool since the episode began.
    pub fn record(&mut self, members: [Member; 2], payoffs: [f64; 2]) {
        let gone = |side: usize| {
            members[side].step.is_some() && !self.pool(side).any(|member| *member == members[side])
        };
        if gone(0) || gone(1) {
            return;
        }
        for (results, payoff) in self.cell(members).kept().zip(of_episode(payoffs)) {
            results.tally.add(payoff);
            results.wins = results.wins * DECAY + payoff;
            results.games = results.games * DECAY + 1.0;
        }
    }

    /// Counts episodes of cross-play.
    pub fn add(&mut self, members: [Member; 2], payoffs: Payoffs) {
        for (results, tally) in self.cell(members).kept().zip(payoffs) {
            results.tally.merge(tally);
        }
    }

    /// A learner's snapshot joins its pool, with the results since its last one.
    pub fn admit(&mut self, side: usize, learner: &Member, step: u64) {
        let snapshot = Member {
            step: Some(step),
            ..learner.clone()
        };
        let own = self
            .table
            .iter_mut()
            .filter(|(members, _)| members[side] == *learner);
        let moved = own.map(|(members, cell)| {
            let payoffs = cell.payoffs();
            cell.kept()
                .for_each(|results| results.tally = Tally::default());
            (pair(side, &snapshot, &members[1 - side]), payoffs)
        });
        // Most pairs have not met, and a cell for each would grow with the square of the pools.
        for (members, payoffs) in moved
            .filter(|(_, [first, ..])| first.count > 0)
            .collect::<Vec<_>>()
        {
            self.add(members, payoffs);
        }
        self.pools[side].push((snapshot, 0.0));
    }

    /// Admits the exploiters whose time has come. Returns each one's policy, and whether it resets.
    pub fn review(&mut self, step: u64) -> Vec<(String, bool)> {
        let mut due = Vec::new();
        for (index, (name, side, exploiter)) in (0..).zip(self.exploiters()) {
            let (own, latest) = (Member::entrant(name), Member::default());
            let beats = |other: &Member| self.win_rate(side, &own, other) > exploiter.win;
            let wins = if exploiter.against_pool {
                self.pool(1 - side).all(beats)
            } else {
                beats(&latest)
            };
            let age = step - self.joined.get(name).unwrap_or(&0);
            if age >= exploiter.every || (wins && age >= exploiter.every.div_ceil(2)) {
                let mut random = Address {
                    seed: self.seed,
                    purpose: "reset",
                    step,
                    episode: index,
                }
                .stream(&[]);
                due.push((
                    name.clone(),
                    side,
                    exploiter.policy.clone(),
                    random.random_bool(exploiter.reset),
                ));
            }
        }
        let joined = due.into_iter().map(|(name, side, policy, resets)| {
            let own = Member::entrant(&name);
            self.admit(side, &own, step);
            self.table
                .retain(|members, _| !(resets && members[side] == own));
            self.joined.insert(name, step);
            (policy, resets)
        });
        joined.collect()
    }

    /// The pairings of the two pools that have too few episodes, and how many each lacks.
    pub fn missing(&self) -> Vec<([Member; 2], usize)> {
        let pairs = self
            .pool(0)
            .flat_map(|first| self.pool(1).map(move |second| pair(0, first, second)));
        let lacking = pairs.map(|members| {
            let played = self
                .table
                .get(&members)
                .map_or(0, |cell| cell.first.tally.count);
            (members, self.league.cross_play.saturating_sub(played))
        });
        lacking.filter(|(_, lacks)| *lacks > 0).collect()
    }

    /// Finds the Nash mixtures, and then trims the pools. The oldest snapshots leave first; step 0,
    /// the newest and those in the mixture stay, even if that leaves a pool above its cap.
    pub fn solve(&mut self) -> Result<()> {
        let mixtures = equilibrium(&self.excerpt(usize::MAX).1)?;
        for (side, mixture) in mixtures.into_iter().enumerate() {
            let pool = &mut self.pools[side];
            pool.iter_mut()
                .zip(mixture)
                .for_each(|((_, weight), found)| *weight = found);
            let steps = || pool.iter().filter_map(|(member, _)| member.step);
            let (newest, mut excess) = (
                steps().max(),
                steps()
                    .count()
                    .saturating_sub(self.league.pool.unwrap_or(usize::MAX)),
            );
            let spare = |(member, weight): &mut (Member, f64)| {
                let spare =
                    excess > 0 && *weight == 0.0 && member.step > Some(0) && member.step != newest;
                excess -= usize::from(spare);
                spare
            };
            for (gone, _) in pool.extract_if(.., spare) {
                self.table.retain(|members, _| members[side] != gone);
            }
        }
        Ok(())
    }

    /// At most `most` members of each pool, evenly spread, and their results so far.
    pub fn excerpt(&self, most: usize) -> ([Vec<Member>; 2], Vec<Vec<Payoffs>>) {
        let pools = self.pools.each_ref().map(|pool| {
            spread(pool.len(), most)
                .map(|index| pool[index].0.clone())
                .collect::<Vec<_>>()
        });
        let tally = |first, second| {
            self.table
                .get(&pair(0, first, second))
                .map_or_else(Payoffs::default, Cell::payoffs)
        };
        let tallies = pools[0]
            .iter()
            .map(|first| pools[1].iter().map(|second| tally(first, second)).collect())
            .collect();
        (pools, tallies)
    }

    /// Without `whole`, the payoff table is left out.
    pub fn saved(&self, whole: bool) -> SavedStandings {
        SavedStandings {
            pools: self.pools.clone(),
            table: self
                .table
                .iter()
                .filter(|_| whole)
                .map(|(members, cell)| (members.clone(), *cell))
                .collect(),
            joined: self.joined.clone(),
        }
    }

    pub fn restore(&mut self, saved: SavedStandings) {
        (self.pools, self.table, self.joined) =
            (saved.pools, saved.table.into_iter().collect(), saved.joined);
        // Format 1 kept only the first side's results, which then say nothing of the second's.
        self.table
            .retain(|_, cell| cell.others.is_some() == self.league.own_payoffs);
    }
}

#[cfg(test)]
mod tests {
    use coevo_language::{Scenario, Source};

    use super::*;

    const SCENARIO: &str = r#"
        models.m.init = {}
        policies = { a.model = "m", b.model = "m", c.model = "m" }
        roles = { x.policy = "a", y.policy = "b" }
        turns = [{ role = "x", prompt = "" }, { role = "y", prompt = "" }]
        league = { sides = { red = ["x"], blue = ["y"] }, payoff = 1 }
    "#;

    /// With snapshots of both sides at the given steps.
    fn standings(settings: &[&str], steps: &[u64]) -> Standings {
        let source = Source::embedded("s", vec![("s".to_owned(), SCENARIO.as_bytes())]);
        let settings: Vec<_> = settings
            .iter()
            .map(|setting| format!("league.{setting}"))
            .collect();
        let mut standings = Standings::new(
            Scenario::load(&source, &settings).unwrap().league.unwrap(),
            0,
        );
        for &step in steps {
            (0..2).for_each(|side| standings.admit(side, &Member::default(), step));
        }
        standings
    }

    /// The pairings of 200 episodes, as text.
    fn pairings(standings: &Standings, learner: Option<usize>) -> Vec<String> {
        let matches = standings.schedule(1, learner, &[true; 200]).into_iter();
        let names = matches.map(
            |Match {
                 members: [a, b],
                 learning,
             }| format!("{a} v {b} {learning:?}"),
        );
        Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>())
    }

    #[test]
    fn sides_learn_in_the_stated_shares() {
        for (learners, share) in [
            ("{}", 0.5),
            ("{red=4}", 0.8),
            ("{red=0}", 0.0),
            ("{blue=0}", 1.0),
        ] {
            let standings = standings(
                &["opponents={uniform=1}", &format!("learners={learners}")],
                &[0],
            );
            let matches = standings.schedule(1, None, &[true; 4000]);
            let first = matches
                .iter()
                .filter(|matched| matched.learning == [true, false])
                .count();
            let margin = 4.0 * f64::sqrt(4000.0 * share * (1.0 - share));
            assert!(
                (first as f64 - 4000.0 * share).abs() <= margin,
                "{learners}: {first}"
            );
        }
    }

    #[test]
    fn pfsp_sends_each_side_to_the_snapshot_that_beats_it() {
        let mut standings = standings(&["opponents={pfsp=1}"], &[0, 10]);
        for (step, result) in [(0, 1.0), (10, 0.0)] {
            (0..2).for_each(|side| {
                standings.record(
                    pair(side, &Member::default(), &Member::snapshot(step)),
                    [result, 1.0 - result],
                )
            });
        }
        assert_eq!(
            pairings(&standings, None),
            [
                "latest v step 10 [true, false]",
                "step 0 v latest [false, true]"
            ]
        );
        assert_eq!(standings.schedule(1, None, &[false]), [Match::latest()]);
        standings.record(
            pair(0, &Member::default(), &Member::snapshot(10)),
            [1.0, 0.0],
        );
        assert_eq!(
            standings.win_rate(0, &Member::default(), &Member::snapshot(10)),
            1.0 / 1.99
        );
    }

    #[test]
    fn a_snapshot_inherits_the_results_since_the_last() {
        let mut standings = standings(&["cross_play=3"], &[0]);
        let (latest, first) = (Member::default(), Member::snapshot(0));
        for other in [&latest, &first, &first] {
            standings.record(pair(0, &latest, other), [1.0, 0.0]);
        }
        for step in [10, 20] {
            (0..2).for_each(|side| standings.admit(side, &latest, step));
        }
        let lacking: Vec<_> = standings
            .missing()
            .into_iter()
            .map(|(_, lacks)| lacks)
            .collect();
        assert_eq!(lacking, [3, 3, 3, 1, 2, 3, 3, 3, 3]);
    }

    #[test]
    fn the_cap_keeps_step_0_the_newest_and_the_mixture() {
        let mut standings = standings(&["pool=3", "opponents={nash=1}"], &[0, 1, 2, 3, 4]);
        // Step 1 is the first side's best against anyone, and step 2 the second's.
        for (members, _) in standings.missing() {
            let best = [1, 2].map(|step| f64::from(members[step as usize - 1].step == Some(step)));
            let first = Tally::from_iter([0.5 + 0.2 * (best[0] - best[1])]);
            standings.add(members, complementary(first));
        }
        standings.solve().unwrap();
        let steps = |side| {
            standings
                .pool(side)
                .filter_map(|member| member.step)
                .collect::<Vec<_>>()
        };
        assert_eq!([steps(0), steps(1)], [[0, 1, 4], [0, 2, 4]]);
        assert_eq!(standings.table.len(), 9);
        assert_eq!(
            pairings(&standings, Some(0)),
            ["latest v step 2 [true, false]"]
        );
    }

    #[test]
    fn an_exploiter_joins_when_it_wins_or_its_time_is_up() {
        let mut standings = standings(
            &["exploiters.e={side='blue', policy='c', share=1, every=10}"],
            &[0],
        );
        let hunt = [Member::default(), Member::entrant("e")];
        assert_eq!(pairings(&standings, None), ["latest v e [false, true]"]);
        standings.record(hunt.clone(), [0.0, 1.0]);
        assert!(standings.review(4).is_empty());
        assert_eq!(standings.review(5), [("c".to_owned(), true)]);
        standings.record(hunt, [1.0, 0.0]);
        assert_eq!(pairings(&standings, None), ["step 0 v e [false, true]"]);
        assert!(standings.review(14).is_empty() && standings.review(15).len() == 1);
        assert_eq!(
            standings.pool(1).map(Member::to_string).collect::<Vec<_>>(),
            ["step 0", "e at step 5", "e at step 15"]
        );
    }
}
