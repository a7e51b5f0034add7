//! Equilibria of three sides, and their exploitability. `tests/data/openspiel.py` made OpenSpiel's value.

use coevo_language::Address;
use rand::RngExt;

use super::assert_near;
use crate::league::grid::Grid;
use crate::league::normal_form::NormalForm;
use crate::league::regret_matching::solve;

/// `payoffs` is given each side's member.
fn game(shape: [usize; 3], payoffs: impl FnMut(&[usize]) -> [f64; 3]) -> NormalForm {
    let Grid { shape, cells } = Grid::from_fn(shape.to_vec(), payoffs);
    let of_side = |side: usize| cells.iter().map(|cell| cell[side]).collect();
    NormalForm {
        shape,
        payoffs: (0..3).map(of_side).collect(),
    }
}

#[test]
fn nash_conv_matches_openspiel() {
    let game = game([2, 3, 4], |members| {
        let cell = 12 * members[0] + 4 * members[1] + members[2];
        [0, 1, 2].map(|side| ((cell + 3).pow(2) * (side + 2) % 23) as f64 / 22.0)
    });
    let mixtures = [
        vec![0.25, 0.75],
        vec![0.5, 0.2, 0.3],
        vec![0.1, 0.2, 0.3, 0.4],
    ];
    assert_near(
        &[3.0 * game.exploitability(&mixtures)],
        &[0.14511363636363633],
        1e-12,
    );
}

#[test]
fn the_best_pure_equilibrium_is_taken() {
    // Everyone is paid only if all agree, and most for member 1.
    let game = game([3; 3], |members| {
        let agreed = members.iter().all(|&member| member == members[0]);
        [f64::from(agreed) * [0.5, 0.9, 0.7][members[0]]; 3]
    });
    assert_eq!(solve(&game), [[0.0, 1.0, 0.0]; 3]);
}

#[test]
fn a_mixed_equilibrium_by_hand() {
    // The first side wants to match the second, who wants not to: 0.9 q = 0.3 (1 - q) at q = 0.25, and
    // 0.2 (1 - p) = 0.8 p at p = 0.2. The third bets on the first, so it takes the likelier member.
    let bystander = game([2; 3], |members| {
        let [first, second, third] = [members[0], members[1], members[2]];
        let matched = f64::from(first == second);
        [
            matched * [0.9, 0.3][first],
            (1.0 - matched) * [0.2, 0.8][second],
            f64::from(third == first),
        ]
    });
    assert_near(
        &solve(&bystander).concat(),
        &[0.2, 0.8, 0.25, 0.75, 0.0, 1.0],
        1e-3,
    );
}

/// Learning circles for ever in Jordan's pennies, where each side wants to differ from the next.
#[test]
fn a_search_that_does_not_converge_leaves_a_gap() {
    let pennies = game([2; 3], |members| {
        [0, 1, 2].map(|side| {
            f64::from(members[side] != members[(side + 1) % 3]) * [0.25, 0.75][members[side]]
        })
    });
    // The only equilibrium has 0.25 (1 - p) = 0.75 p.
    assert_eq!(pennies.exploitability(&vec![vec![0.25, 0.75]; 3]), 0.0);
    assert_eq!(pennies.exploitability(&vec![vec![0.5; 2]; 3]), 0.125);
    let gap = pennies.exploitability(&solve(&pennies));
    assert!((0.001..0.03).contains(&gap), "{gap}");
}

#[test]
fn random_tables_are_nearly_solved() {
    let gaps = (0..12).map(|episode| {
        let address = Address {
            seed: 0,
            purpose: "test",
            step: 0,
            episode,
        };
        let mut random = address.stream(&[]);
        let game = game([5; 3], |_| {
            let scores: [f64; 3] = random.random();
            scores.map(|score| score / scores.iter().sum::<f64>())
        });
        game.exploitability(&solve(&game))
    });
    let gaps = Vec::from_iter(gaps);
    let below = |limit| gaps.iter().filter(|&&gap| gap < limit).count();
    assert!(below(1e-4) >= 10 && below(3e-3) == 12, "{gaps:?}");
}
