//! The standings and matchmaking with two sides.

use coevo_reports::RunningStats;

use super::{matches, standings};
use crate::league::matchmaking::schedule;
use crate::league::payoffs::Payoffs;
use crate::players::Member;

/// The match in which `own` plays on `side` against `other`.
fn pair(side: usize, own: &Member, other: &Member) -> [Member; 2] {
    let mut pair = [own.clone(), other.clone()];
    pair.swap(0, side);
    pair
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
        let matches = schedule(&standings, 1, None, &[true; 4000]);
        let first = matches
            .iter()
            .filter(|matchup| matchup.learning == [true, false])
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
                &pair(side, &Member::default(), &Member::snapshot(step)),
                &[result, 1.0 - result],
            )
        });
    }
    assert_eq!(
        matches(&standings, None),
        [
            "latest v step 10 [true, false]",
            "step 0 v latest [false, true]"
        ]
    );
    let uncontested = &schedule(&standings, 1, None, &[false])[0];
    assert!(uncontested.is_all_latest() && uncontested.learning == [true; 2]);
    standings.record(
        &pair(0, &Member::default(), &Member::snapshot(10)),
        &[1.0, 0.0],
    );
    assert_eq!(
        standings
            .table
            .win_rate((0, &Member::default()), (1, &Member::snapshot(10))),
        1.0 / 1.99
    );
}

#[test]
fn a_snapshot_inherits_the_results_since_the_last() {
    let mut standings = standings(&["cross_play=3"], &[0]);
    let latest = Member::default();
    let first = Member::snapshot(0);
    for other in [&latest, &first, &first] {
        standings.record(&pair(0, &latest, other), &[1.0, 0.0]);
    }
    for step in [10, 20] {
        standings.admit_latest(step);
    }
    let lacking: Vec<_> = standings
        .missing_cross_play()
        .into_iter()
        .map(|(_, lacks)| lacks)
        .collect();
    assert_eq!(lacking, [3, 3, 3, 1, 2, 3, 3, 3, 3]);
}

#[test]
fn the_cap_keeps_step_0_the_newest_and_the_mixture() {
    let mut standings = standings(&["pool=3", "opponents={nash=1}"], &[0, 1, 2, 3, 4]);
    // Step 1 is the first side's best against anyone, and step 2 the second's.
    for (members, _) in standings.missing_cross_play() {
        let best = [1, 2].map(|step| f64::from(members[step as usize - 1].step == Some(step)));
        let first = RunningStats::from_iter([0.5 + 0.2 * (best[0] - best[1])]);
        standings
            .table
            .add(&members, &Payoffs::complementary(first));
    }
    standings.solve().unwrap();
    let steps = |side| {
        standings
            .members(side)
            .filter_map(|member| member.step)
            .collect::<Vec<_>>()
    };
    assert_eq!([steps(0), steps(1)], [[0, 1, 4], [0, 2, 4]]);
    assert_eq!(standings.table.cells.len(), 9);
    assert_eq!(
        matches(&standings, Some(0)),
        ["latest v step 2 [true, false]"]
    );
}

#[test]
fn an_exploiter_joins_when_it_wins_or_its_time_is_up() {
    let mut standings = standings(
        &["exploiters.e={side='blue', policy='c', share=1, every=10}"],
        &[0],
    );
    let pairing = [Member::default(), Member::entrant("e")];
    assert_eq!(matches(&standings, None), ["latest v e [false, true]"]);
    standings.record(&pairing, &[0.0, 1.0]);
    assert!(standings.admit_exploiters(4).is_empty());
    assert_eq!(standings.admit_exploiters(5), [("c".to_owned(), true)]);
    standings.record(&pairing, &[1.0, 0.0]);
    assert_eq!(matches(&standings, None), ["step 0 v e [false, true]"]);
    assert!(standings.admit_exploiters(14).is_empty() && standings.admit_exploiters(15).len() == 1);
    assert_eq!(
        standings
            .members(1)
            .map(Member::to_string)
            .collect::<Vec<_>>(),
        ["step 0", "e at step 5", "e at step 15"]
    );
}
