//! Tests of the league's parts together, and the leagues that they start from.

mod more_sides;
mod ratings;
mod solving;
mod two_sides;

use std::collections::BTreeSet;

use coevo_language::{LeagueSettings, Scenario, Source};

use super::matchmaking::schedule;
use super::payoffs::Payoffs;
use super::standings::Standings;
use crate::players::Member;

const SCENARIO: &str = r#"
    models.m.init = {}
    policies = { a.model = "m", b.model = "m", c.model = "m" }
    roles = { x.policy = "a", y.policy = "b", z.policy = "b" }
    turns = [{ role = "x", prompt = "" }, { role = "y", prompt = "" }, { role = "z", prompt = "" }]
    league = { sides = { red = ["x"], blue = ["y"] }, payoff = 1 }
"#;

const THREE_SIDES: [&str; 2] = ["sides.green=['z']", "payoff={red=1, blue=0, green=0}"];
/// Red and blue against green.
const TEAMS: [&str; 2] = ["sides.green=['z']", "teams.allies=['red', 'blue']"];

/// Red against blue, with these keys of `[league]` changed.
pub(crate) fn settings(changes: &[&str]) -> LeagueSettings {
    let source = Source::embedded("s", vec![("s".to_owned(), SCENARIO.as_bytes())]);
    let changes = Vec::from_iter(changes.iter().map(|change| format!("league.{change}")));
    Scenario::load(&source, &changes).unwrap().league.unwrap()
}

/// The first of two teams wins this many games, and the second the rest.
pub(crate) fn wins(wins: usize, games: usize) -> Payoffs {
    Payoffs::complementary((0..games).map(|game| f64::from(game < wins)).collect())
}

/// With snapshots of all sides at the given steps.
fn standings(changes: &[&str], steps: &[u64]) -> Standings {
    let mut standings = Standings::new(settings(changes), 0);
    for &step in steps {
        standings.admit_latest(step);
    }
    standings
}

/// The different matches among 200 episodes, as text.
fn matches(standings: &Standings, learner: Option<usize>) -> Vec<String> {
    let names = schedule(standings, 1, learner, &[true; 200])
        .into_iter()
        .map(|drawn| {
            let members = Vec::from_iter(drawn.members.iter().map(Member::to_string));
            format!("{} {:?}", members.join(" v "), drawn.learning)
        });
    Vec::from_iter(names.collect::<BTreeSet<_>>())
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], margin: f64) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= margin;
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_near),
        "{found:?} is not {expected:?}"
    );
}
