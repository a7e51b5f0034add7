//! Ratings against hand calculation, and against a fit by SciPy in `tests/data/openspiel.py`.

use coevo_reports::Estimate;

use super::{TEAMS, THREE_SIDES, assert_near, settings, wins};
use crate::league::grid::Grid;
use crate::league::payoffs::Payoffs;
use crate::league::ratings::elo_ratings;

fn ratings(changes: &[&str], shape: &[usize], cells: Vec<Payoffs>) -> Vec<Estimate> {
    let shape = shape.to_vec();
    elo_ratings(&settings(changes), &Grid { shape, cells }).concat()
}

fn means(ratings: &[Estimate]) -> Vec<f64> {
    ratings.iter().map(|rating| rating.mean).collect()
}

#[test]
fn two_sides_by_hand() {
    // Odds of 3 are 190.85 Elo. The second row has 3 times the first's odds against anyone.
    let cells = [5000, 2500, 7500, 5000].map(|won| wins(won, 10_000));
    assert_near(
        &means(&ratings(&[], &[2, 2], cells.to_vec())),
        &[0.0, 190.85, 0.0, 190.85],
        0.05,
    );
    // One even cell of 400 games: the logit's standard error is 1 / √(400 / 4), or 17.37 Elo.
    let even = ratings(&[], &[1, 1], vec![wins(200, 400)])[1];
    assert_near(&[even.high], &[1.96 * 17.37], 0.05);
    let beaten = ratings(&[], &[1, 1], vec![wins(50, 50)])[1];
    assert!(beaten.high < 0.0 && beaten.low.is_finite(), "{beaten}");
}

#[test]
fn a_teams_strength_is_the_sum_of_its_members() {
    // The allies start at odds of 1/3. Red's second member multiplies them by 3, and blue's by 9.
    let cells = [2500, 7500, 5000, 9000].map(|won| wins(won, 10_000));
    let found = ratings(&TEAMS, &[2, 2, 1], cells.to_vec());
    assert_near(&means(&found), &[0.0, 190.85, 0.0, 381.7, 190.85], 0.1);
    // How a team's strength divides between its sides is unknown, which must not widen the intervals.
    assert!(
        found.iter().all(|rating| rating.high - rating.low < 20.0),
        "{found:?}"
    );
    // Seen from the lone side, the allies share their lead.
    let changes = ["sides.green=['z']", "teams.allies=['blue', 'green']"];
    let found = ratings(&changes, &[1, 1, 1], vec![wins(1000, 10_000)]);
    assert_near(&means(&found), &[0.0, 190.85, 190.85], 0.1);
}

#[test]
fn three_sides_match_scipy() {
    let cell = |i: usize| {
        let mut payoffs = Payoffs::new(3);
        for (winner, games) in [10 + 5 * i, 50 - 3 * i, 40 - 2 * i].into_iter().enumerate() {
            let episode = [0, 1, 2].map(|side| f64::from(side == winner));
            (0..games).for_each(|_| payoffs.add(&episode, 0));
        }
        payoffs
    };
    let found = ratings(&THREE_SIDES, &[2; 3], (0..8).map(cell).collect());
    assert_near(
        &means(&found),
        &[0.0, 106.05, 111.69, 79.76, 78.13, 67.54],
        0.02,
    );
}
