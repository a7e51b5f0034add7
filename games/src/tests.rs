//! Tests of the games' rules, of replaying, and of the protocol.

use std::collections::{HashMap, HashSet};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::protocol::{format_request, parse_response};
use crate::{Game, NAMES, Position, Solver, State, StateType, load_game, replay};

pub(crate) fn game(name: &str) -> &'static dyn Game {
    load_game(name).unwrap()
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

/// The state after chance outcomes, and then moves of one character each.
fn play(mut state: Box<dyn State>, outcomes: &[usize], moves: &str) -> Box<dyn State> {
    for &outcome in outcomes {
        state.apply_action(outcome);
    }
    for played in moves.chars() {
        let legal = state.legal_actions();
        state.apply_action(legal.iter().position(|m| m.starts_with(played)).unwrap());
    }
    state
}

/// Walks the tree under `state`, and skips what lies under a state for which `seen` is false.
pub(crate) fn visit(state: &dyn State, seen: &mut impl FnMut(&dyn State) -> bool) {
    if !seen(state) {
        return;
    }
    let choices = match state.state_type() {
        StateType::Chance(probabilities) => probabilities.len(),
        StateType::Decision(_) => state.legal_actions().len(),
        StateType::Terminal(_) => 0,
    };
    for choice in 0..choices {
        visit(&*state.child(choice), seen);
    }
}

#[track_caller]
pub(crate) fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-10, "{found} != {expected}");
}

#[test]
fn every_game_conforms_under_random_play() {
    for name in NAMES {
        let game = game(name);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut views = HashMap::new();
        for _ in 0..300 {
            let mut state = game.new_initial_state();
            let mut length = 0;
            let returns = loop {
                length += 1;
                assert!(length < 100, "{name} does not end");
                let choices = match state.state_type() {
                    StateType::Terminal(returns) => break returns,
                    StateType::Chance(probabilities) => {
                        assert!(probabilities.iter().all(|p| *p > 0.0), "{name}");
                        assert_near(probabilities.iter().sum(), 1.0);
                        probabilities.len()
                    }
                    StateType::Decision(seat) => {
                        let legal = state.legal_actions();
                        assert!(seat < game.num_players() && !legal.is_empty(), "{name}");
                        assert_eq!(HashSet::<_>::from_iter(&legal).len(), legal.len(), "{name}");
                        let known = views
                            .entry(state.observation_string())
                            .or_insert((seat, legal.clone()));
                        assert_eq!(
                            *known,
                            (seat, legal),
                            "{name}: {}",
                            state.observation_string()
                        );
                        known.1.len()
                    }
                };
                state.apply_action(random.random_range(0..choices));
            };
            let [least, greatest] = game.utility_range();
            assert_eq!(returns.len(), game.num_players(), "{name}");
            assert!(returns.iter().all(|r| (least..=greatest).contains(r)));
            assert!(!game.is_zero_sum() || returns.iter().sum::<f64>() == 0.0);
        }
    }
    assert!(load_game("chess").is_none());
}

#[test]
fn every_game_replays_alike() {
    for name in NAMES {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for seed in 0..30 {
            let mut moves = Vec::new();
            loop {
                let reached = replay(game(name), [seed; 32], &moves);
                assert_eq!(reached, replay(game(name), [seed; 32], &moves), "{name}");
                let Position::Decision {
                    legal_actions: legal,
                    ..
                } = reached.0
                else {
                    break;
                };
                let legal = legal.unwrap();
                moves.push(legal[random.random_range(0..legal.len())].clone());
                assert!(moves.len() < 100, "{name} does not end");
            }
        }
    }
}

#[test]
fn longer_replays_extend_one_fair_deal() {
    let mut deals = HashMap::new();
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for _ in 0..1200 {
        let chance = random.random();
        let view = |moves: &[&str]| match replay(game("kuhn-poker"), chance, &strings(moves)).0 {
            Position::Decision { observation, .. } => observation,
            over => panic!("{over:?}"),
        };
        assert_eq!(view(&["p", "b"]), view(&[]) + "pb");
        assert_eq!(view(&["p", "illegal", "b"]), view(&["p"]));
        *deals.entry((view(&[]), view(&["p"]))).or_insert(0) += 1;
    }
    assert_eq!(deals.len(), 6);
    assert!(deals.values().all(|count| (150..250).contains(count)));
}

#[test]
fn no_poker_view_depends_on_the_other_card() {
    // A view is shared by one history for each card that the opponent could hold.
    for (name, unseen) in [("kuhn-poker", [2, 2]), ("leduc-poker", [5, 4])] {
        let mut histories = HashMap::new();
        visit(&*game(name).new_initial_state(), &mut |state| {
            if let StateType::Decision(_) = state.state_type() {
                *histories.entry(state.observation_string()).or_insert(0) += 1;
            }
            true
        });
        for (view, count) in histories {
            let public = view[1..].matches(char::is_uppercase).count();
            assert_eq!(count, unseen[public], "{name}: {view}");
        }
    }
}

#[test]
fn a_dilemma_move_is_hidden_until_its_round_ends() {
    let after = |moves: &str| play(game("prisoners-dilemma").new_initial_state(), &[], moves);
    assert_eq!(after("cdc").observation_string(), "1dC");
    assert_eq!(after("cdd").observation_string(), "1dC");
    assert_eq!(after("cddc").observation_string(), "0cDdC");
    for (round, returns) in [
        ("cc", [30.0, 30.0]),
        ("cd", [0.0, 50.0]),
        ("dc", [50.0, 0.0]),
        ("dd", [10.0, 10.0]),
    ] {
        assert_eq!(
            after(&round.repeat(10)).state_type(),
            StateType::Terminal(returns.into())
        );
    }
    assert!(Solver::new(game("prisoners-dilemma")).is_none());
}

#[test]
fn a_leduc_pair_beats_a_king() {
    let first_round = play(game("leduc-poker").new_initial_state(), &[0, 3], "crrc");
    let second_round = play(first_round, &[0], "r");
    assert_eq!(second_round.observation_string(), "KscrrcJhr");
    assert_eq!(second_round.legal_actions(), ["f", "c", "r"]);
    let ending = |moves| play(second_round.clone_box(), &[], moves).state_type();
    assert_eq!(ending("rc"), StateType::Terminal(vec![13.0, -13.0]));
    assert_eq!(ending("rf"), StateType::Terminal(vec![-9.0, 9.0]));
}

#[test]
fn a_request_is_one_line() {
    assert_eq!(
        format_request(7, &strings(&["a\n\"b\"", "c"]), None),
        r#"{"seed": 7, "moves": ["a\n\"b\"","c"]}"#
    );
}

#[test]
fn responses_are_read() {
    let moving = |legal| Position::Decision {
        player: 1,
        observation: "v".into(),
        legal_actions: legal,
    };
    let returns = vec![1.0, -0.5];
    for (line, expected) in [
        (r#"{"seat": 1, "view": "v"}"#, moving(None)),
        (r#"{"seat": 1, "view": "v", "legal": null}"#, moving(None)),
        (
            r#"{"seat": 1, "view": "v", "legal": ["b", "a"]}"#,
            moving(Some(strings(&["b", "a"]))),
        ),
        (
            "{\"returns\": [1, -0.5]}\r\n",
            Position::Terminal { returns },
        ),
    ] {
        assert_eq!(parse_response(line, 2).unwrap().0, expected);
    }
}

#[test]
fn bad_responses_give_their_cause() {
    for (line, cause) in [
        ("", "invalid JSON"),
        ("Loading...", "invalid JSON"),
        ("[1, -1]", "a JSON object"),
        ("{}", "`seat` or `returns`"),
        (r#"{"rewards": [1, -1]}"#, "unknown key `rewards`"),
        (r#"{"seat": 2, "view": ""}"#, "from 0 to 1, not 2"),
        (r#"{"seat": -1, "view": ""}"#, "from 0 to 1, not -1"),
        (r#"{"seat": 0}"#, "`view` is missing"),
        (r#"{"seat": 0, "view": 3}"#, "must be a string"),
        (r#"{"seat": 0, "view": "", "legal": []}"#, "is empty"),
        (r#"{"seat": 0, "view": "", "legal": [1]}"#, "of strings"),
        (r#"{"seat": 0, "view": "", "legal": ["a","a"]}"#, "twice"),
        (r#"{"returns": [1]}"#, "2 seats, but has 1"),
        (r#"{"returns": [1, null]}"#, "finite numbers"),
        (r#"{"returns": [1, NaN]}"#, "invalid JSON"),
        (r#"{"returns": [1, 1e999]}"#, "out of range"),
        (r#"{"returns": [1, -1], "seat": 0}"#, "ends the game"),
    ] {
        let error = parse_response(line, 2).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
}
