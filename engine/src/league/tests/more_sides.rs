//! The standings and matchmaking with three sides, and with teams.

use super::{TEAMS, THREE_SIDES, assert_near, matches, standings};
use crate::league::matchmaking::schedule;
use crate::league::payoffs::Payoffs;
use crate::league::standings::Standings;
use crate::players::Member;

fn league(sides: [&str; 2], changes: &[&str], steps: &[u64]) -> Standings {
    standings(&[&sides, changes].concat(), steps)
}

/// Red's latest weights, with blue's and green's snapshots of these steps.
fn red_meets(blue: u64, green: u64) -> [Member; 3] {
    [
        Member::default(),
        Member::snapshot(blue),
        Member::snapshot(green),
    ]
}

#[test]
fn one_side_learns_in_its_share_against_a_member_of_each_other_pool() {
    let changes = ["opponents={uniform=1}", "learners={red=5, blue=0, green=3}"];
    let standings = league(THREE_SIDES, &changes, &[0, 10]);
    let mut shares = [0.0; 3];
    for drawn in schedule(&standings, 1, None, &[true; 4000]) {
        for (side, share) in shares.iter_mut().enumerate() {
            assert_eq!(drawn.learning[side], drawn.members[side].step.is_none());
            *share += f64::from(drawn.learning[side]) / 4000.0;
        }
    }
    assert_near(&shares, &[0.625, 0.0, 0.375], 0.03);
    assert_eq!(matches(&standings, Some(1)).len(), 4);
}

#[test]
fn pfsp_meets_the_hardest_member_of_each_rival() {
    let mut standings = league(THREE_SIDES, &["opponents={pfsp=1}"], &[0, 10]);
    standings.record(&red_meets(0, 10), &[1.0, 0.0, 0.0]);
    standings.record(&red_meets(10, 0), &[0.0, 0.5, 0.5]);
    assert_eq!(
        matches(&standings, Some(0)),
        ["latest v step 10 v step 0 [true, false, false]"]
    );
    // A win rate counts every match with that member, and the older result has decayed.
    standings.record(&red_meets(10, 10), &[1.0, 0.0, 0.0]);
    let latest = Member::default();
    let rates = [(1, 10), (2, 0), (2, 10), (2, 20)].map(|(side, step)| {
        standings
            .table
            .win_rate((0, &latest), (side, &Member::snapshot(step)))
    });
    assert_eq!(rates, [1.0 / 1.99, 0.0, 1.0, 1.0 / 3.0]);
}

#[test]
fn pfsp_does_not_favour_a_teammate_who_loses() {
    let mut standings = league(TEAMS, &["opponents={pfsp=1}"], &[0, 10]);
    standings.record(&red_meets(0, 10), &[0.0, 1.0]);
    standings.record(&red_meets(10, 0), &[1.0, 0.0]);
    let drawn = schedule(&standings, 1, Some(0), &[true; 2000]);
    let share = |side: usize| {
        let newest = drawn
            .iter()
            .filter(|drawn| drawn.members[side].step == Some(10));
        newest.count() as f64 / 2000.0
    };
    assert_near(&[share(1), share(2)], &[0.5, 1.0], 0.04);
}

#[test]
fn snapshots_inherit_the_results_of_whole_matches() {
    let mut standings = league(THREE_SIDES, &["cross_play=3"], &[0]);
    standings.record(&red_meets(0, 0), &[1.0, 0.0, 0.0]);
    for _ in 0..2 {
        standings.record(&vec![Member::default(); 3], &[0.0, 0.25, 0.75]);
    }
    standings.admit_latest(10);
    let missing = standings.missing_cross_play();
    let lacking = Vec::from_iter(missing.iter().map(|(_, lacks)| *lacks));
    assert_eq!(lacking, [3, 3, 3, 3, 2, 3, 3, 1]);
    let newest = standings.table.payoffs(&missing[7].0);
    let means = Vec::from_iter(newest.teams.iter().filter_map(|team| team.mean()));
    assert_eq!(means, [0.0, 0.25, 0.75]);
}

#[test]
fn past_the_limit_only_win_rates_are_kept() {
    for (snapshots, episodes) in [(21, 1), (22, 0)] {
        let mut standings = league(THREE_SIDES, &[], &Vec::from_iter(0..snapshots));
        let members = red_meets(1, 2);
        standings.record(&members, &[1.0, 0.0, 0.0]);
        assert_eq!(standings.table.payoffs(&members).episodes(), episodes);
        assert_eq!(
            standings.table.win_rate((0, &members[0]), (2, &members[2])),
            1.0
        );
    }
}

#[test]
fn an_exploiter_plays_beside_the_latest_teammate_and_must_beat_every_rival() {
    let exploiter = "exploiters.e={side='blue', policy='c', share=1, every=10, against='pool'}";
    let with_team = league(TEAMS, &[exploiter], &[0]);
    assert_eq!(
        matches(&with_team, None),
        ["latest v e v step 0 [false, true, false]"]
    );

    let mut alone = league(THREE_SIDES, &[exploiter], &[0, 1]);
    let against = |red, green| {
        [
            Member::snapshot(red),
            Member::entrant("e"),
            Member::snapshot(green),
        ]
    };
    for red in [0, 1] {
        alone.record(&against(red, 0), &[0.0, 1.0, 0.0]);
    }
    assert!(
        alone.admit_exploiters(5).is_empty(),
        "it has not met green's step 1"
    );
    alone.record(&against(0, 1), &[0.0, 1.0, 0.0]);
    assert_eq!(alone.admit_exploiters(5).len(), 1);
}

/// Gives each match that has no result one episode, whose payoffs follow from the members' steps.
fn fill(standings: &mut Standings, payoffs: impl Fn(&[u64]) -> [f64; 3]) {
    for (members, _) in standings.missing_cross_play() {
        let steps = Vec::from_iter(members.iter().filter_map(|member| member.step));
        standings
            .table
            .add(&members, &Payoffs::of_episode(&payoffs(&steps)));
    }
}

#[test]
fn exploitability_is_what_new_snapshots_gain_against_the_previous_mixture() {
    let changes = ["opponents={nash=1}", "cross_play=1", "range=[-2, 2]"];
    let mut standings = league(THREE_SIDES, &changes, &[0]);
    // Red's step 1 gains 0.6 of the range and green's 0.15. Blue's loses, and so does every step 2.
    let payoffs = |steps: &[u64]| {
        [[0.3, 0.9, 0.2], [0.3, 0.1, 0.2], [0.4, 0.55, 0.2]]
            .into_iter()
            .zip(steps)
            .map(|(own, &step)| own[step as usize])
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    };
    fill(&mut standings, payoffs);
    assert!(
        standings.solve().unwrap().is_empty(),
        "there is no previous mixture"
    );
    for (step, expected) in [(1, 4.0 * (0.6 + 0.15) / 3.0), (2, 0.0)] {
        standings.admit_latest(step);
        fill(&mut standings, payoffs);
        let metrics = standings.solve().unwrap();
        let found = [
            metrics["league/exploitability"],
            metrics["league/solver_gap"],
        ];
        assert_near(&found, &[expected, 0.0], 1e-12);
    }
    assert_eq!(
        matches(&standings, Some(0)),
        ["latest v step 0 v step 1 [true, false, false]"]
    );
    standings.admit_latest(3);
    assert!(
        standings.solve().unwrap().is_empty(),
        "some matches have no result"
    );
}

#[test]
fn the_cap_holds_even_against_the_mixture() {
    let mut standings = league(THREE_SIDES, &["pool=3", "cross_play=1"], &[0, 1, 2, 3]);
    // Each side wants the step after the next side's, so that the mixture needs all four.
    fill(&mut standings, |steps| {
        [0, 1, 2].map(|side| f64::from(steps[side] == (steps[(side + 1) % 3] + 1) % 4))
    });
    standings.solve().unwrap();
    for population in &standings.populations {
        let steps = Vec::from_iter(population.iter().filter_map(|(member, _)| member.step));
        assert!(matches!(steps[..], [0, _, 3]), "{steps:?}");
        assert_near(
            &[population.iter().map(|(_, weight)| weight).sum()],
            &[1.0],
            1e-12,
        );
    }
    assert_eq!(standings.table.cells.len(), 27);
}
