use std::collections::{BTreeSet, HashMap, HashSet};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Decision, Game, NAMES, Next, Position, Solver, State, by_name, parse_answer, position, question,
};

fn game(name: &str) -> &'static dyn Game {
    by_name(name).unwrap()
}

fn solver(name: &str) -> Solver {
    Solver::new(game(name)).unwrap()
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

/// The state after chance outcomes, and then moves of one character each.
fn play(mut state: Box<dyn State>, outcomes: &[usize], moves: &str) -> Box<dyn State> {
    for &outcome in outcomes {
        state.apply(outcome);
    }
    for played in moves.chars() {
        let legal = state.legal();
        state.apply(legal.iter().position(|m| m.starts_with(played)).unwrap());
    }
    state
}

fn visit(state: &dyn State, seen: &mut impl FnMut(&dyn State) -> bool) {
    if !seen(state) {
        return;
    }
    let choices = match state.next() {
        Next::Chance(probabilities) => probabilities.len(),
        Next::Seat(_) => state.legal().len(),
        Next::Over(_) => 0,
    };
    for choice in 0..choices {
        visit(&*play(state.fork(), &[choice], ""), seen);
    }
}

fn table(solver: &Solver, row: impl Fn(&Decision) -> Vec<f64>) -> Vec<Vec<f64>> {
    solver.decisions().iter().map(row).collect()
}

fn uniform(decision: &Decision) -> Vec<f64> {
    vec![1.0 / decision.legal.len() as f64; decision.legal.len()]
}

fn always(choice: usize) -> impl Fn(&Decision) -> Vec<f64> {
    move |decision| {
        let mut row = vec![0.0; decision.legal.len()];
        row[choice] = 1.0;
        row
    }
}

fn exploitability(solver: &Solver, table: &[Vec<f64>]) -> f64 {
    solver.exploitability([&[(1.0, table)], &[(1.0, table)]])
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-10, "{found} != {expected}");
}

#[test]
fn every_game_conforms_under_random_play() {
    for name in NAMES {
        let game = game(name);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut views = HashMap::new();
        for _ in 0..300 {
            let mut state = game.start();
            let mut length = 0;
            let returns = loop {
                length += 1;
                assert!(length < 100, "{name} does not end");
                let choices = match state.next() {
                    Next::Over(returns) => break returns,
                    Next::Chance(probabilities) => {
                        assert!(probabilities.iter().all(|p| *p > 0.0), "{name}");
                        assert_near(probabilities.iter().sum(), 1.0);
                        probabilities.len()
                    }
                    Next::Seat(seat) => {
                        let legal = state.legal();
                        assert!(seat < game.seats() && !legal.is_empty(), "{name}");
                        assert_eq!(HashSet::<_>::from_iter(&legal).len(), legal.len(), "{name}");
                        let known = views.entry(state.view()).or_insert((seat, legal.clone()));
                        assert_eq!(*known, (seat, legal), "{name}: {}", state.view());
                        known.1.len()
                    }
                };
                state.apply(random.random_range(0..choices));
            };
            let [least, greatest] = game.range();
            assert_eq!(returns.len(), game.seats(), "{name}");
            assert!(returns.iter().all(|r| (least..=greatest).contains(r)));
            assert!(!game.zero_sum() || returns.iter().sum::<f64>() == 0.0);
        }
    }
    assert!(by_name("chess").is_none());
}

#[test]
fn every_game_replays_alike() {
    for name in NAMES {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for seed in 0..30 {
            let mut moves = Vec::new();
            loop {
                let reached = position(game(name), [seed; 32], &moves);
                assert_eq!(reached, position(game(name), [seed; 32], &moves), "{name}");
                let Position::Move { legal, .. } = reached else {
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
        let view = |moves: &[&str]| match position(game("kuhn-poker"), chance, &strings(moves)) {
            Position::Move { view, .. } => view,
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
        visit(&*game(name).start(), &mut |state| {
            if let Next::Seat(_) = state.next() {
                *histories.entry(state.view()).or_insert(0) += 1;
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
    let after = |moves: &str| play(game("prisoners-dilemma").start(), &[], moves);
    assert_eq!(after("cdc").view(), "1dC");
    assert_eq!(after("cdd").view(), "1dC");
    assert_eq!(after("cddc").view(), "0cDdC");
    for (round, returns) in [
        ("cc", [30.0, 30.0]),
        ("cd", [0.0, 50.0]),
        ("dc", [50.0, 0.0]),
        ("dd", [10.0, 10.0]),
    ] {
        assert_eq!(after(&round.repeat(10)).next(), Next::Over(returns.into()));
    }
    assert!(Solver::new(game("prisoners-dilemma")).is_none());
}

#[test]
fn a_leduc_pair_beats_a_king() {
    let first_round = play(game("leduc-poker").start(), &[0, 3], "crrc");
    let second_round = play(first_round, &[0], "r");
    assert_eq!(second_round.view(), "KscrrcJhr");
    assert_eq!(second_round.legal(), ["f", "c", "r"]);
    let ending = |moves| play(second_round.fork(), &[], moves).next();
    assert_eq!(ending("rc"), Next::Over(vec![13.0, -13.0]));
    assert_eq!(ending("rf"), Next::Over(vec![-9.0, 9.0]));
}

#[test]
fn poker_matches_openspiel() {
    for (name, histories, decisions, of_uniform) in [
        ("kuhn-poker", [4, 24, 30], 12, 11.0 / 24.0),
        ("leduc-poker", [157, 3780, 5520], 936, 2.373611111111),
    ] {
        let mut counts = [0; 3];
        visit(&*game(name).start(), &mut |state| {
            counts[match state.next() {
                Next::Chance(_) => 0,
                Next::Seat(_) => 1,
                Next::Over(_) => 2,
            }] += 1;
            true
        });
        assert_eq!(counts, histories, "{name}");
        let solver = solver(name);
        let (uniform, first) = (table(&solver, uniform), table(&solver, always(0)));
        assert_eq!(solver.decisions().len(), decisions, "{name}");
        assert_near(exploitability(&solver, &uniform), of_uniform);
        assert_near(2.0 * exploitability(&solver, &first), 2.0);
    }
}

#[test]
fn kuhn_is_keyed_as_in_openspiel() {
    let solver = solver("kuhn-poker");
    let decisions = solver.decisions().iter();
    let views: BTreeSet<_> = decisions.clone().map(|d| d.view.as_str()).collect();
    assert_eq!(
        views,
        "0 1 2 0p 1p 2p 0b 1b 2b 0pb 1pb 2pb".split(' ').collect()
    );
    assert!(decisions.clone().all(|d| d.legal == ["p", "b"]));
}

#[test]
fn kuhn_has_its_known_values() {
    let solver = solver("kuhn-poker");
    let uniform = table(&solver, uniform);
    assert_near(solver.value([&uniform, &uniform]), 1.0 / 8.0);
    for bluff in [0.0, 0.2, 1.0 / 3.0] {
        let nash = table(&solver, |decision| {
            let bet = match decision.view.as_str() {
                "0" => bluff,
                "2" => 3.0 * bluff,
                "1pb" => bluff + 1.0 / 3.0,
                "0p" | "1b" => 1.0 / 3.0,
                "2p" | "2b" | "2pb" => 1.0,
                _ => 0.0,
            };
            vec![1.0 - bet, bet]
        });
        assert_near(exploitability(&solver, &nash), 0.0);
        assert_near(solver.value([&nash, &nash]), -1.0 / 18.0);
        // Best responses to uniform play are worth 1/2 in the first seat and 5/12 in the second.
        let nash_conv =
            |first, second| 2.0 * solver.exploitability([&[(1.0, first)], &[(1.0, second)]]);
        assert_near(nash_conv(&nash, &uniform), 1.0 / 18.0 + 1.0 / 2.0);
        assert_near(nash_conv(&uniform, &nash), 5.0 / 12.0 - 1.0 / 18.0);
    }
}

#[test]
fn a_mixture_is_not_the_average_of_its_rows() {
    let solver = solver("kuhn-poker");
    let [passes, bets] = [0, 1].map(|choice| table(&solver, always(choice)));
    let uniform = table(&solver, uniform);
    // The rows average to uniform play, at 11/24. But a first seat that passed is the one that
    // folds, so a bet then wins 1. Facing a bet is worth -1, 0 or 2 by card, or 1/3 on average.
    let second = (1.0 + 1.0 / 3.0) / 2.0;
    let found = solver.exploitability([&[(0.5, &passes), (0.5, &bets)], &[(1.0, &uniform)]]);
    assert_near(found, (1.0 / 2.0 + second) / 2.0);
}

/// A game's tree, for a search that owes nothing to the solver.
enum Node {
    Chance(Vec<(f64, Node)>),
    Move(usize, Vec<Node>),
    Over(f64),
}

impl Node {
    fn grow(state: &dyn State, rows: &HashMap<&str, usize>) -> Node {
        let child = |choice| Node::grow(&*play(state.fork(), &[choice], ""), rows);
        match state.next() {
            Next::Chance(odds) => Node::Chance(odds.into_iter().zip((0..).map(child)).collect()),
            Next::Seat(_) => {
                let children = (0..state.legal().len()).map(child).collect();
                Node::Move(rows[state.view().as_str()], children)
            }
            Next::Over(returns) => Node::Over(returns[0]),
        }
    }
}

/// One seat's pass of CFR+ (Tammelin, 2014).
struct Pass<'a> {
    seat: usize,
    decisions: &'a [Decision],
    policy: Vec<Vec<f64>>,
    regrets: &'a mut [Vec<f64>],
    average: &'a mut [Vec<f64>],
}

impl Pass<'_> {
    fn walk(&mut self, node: &Node, own: f64, others: f64) -> f64 {
        let mut value = 0.0;
        match node {
            Node::Over(gain) => value = others * [*gain, -gain][self.seat],
            Node::Chance(outcomes) => {
                for (probability, child) in outcomes {
                    value += self.walk(child, own, others * probability);
                }
            }
            Node::Move(row, children) if self.decisions[*row].seat != self.seat => {
                for (choice, child) in children.iter().enumerate() {
                    value += self.walk(child, own, others * self.policy[*row][choice]);
                }
            }
            Node::Move(row, children) => {
                for (choice, child) in children.iter().enumerate() {
                    let probability = self.policy[*row][choice];
                    let worth = self.walk(child, own * probability, others);
                    self.regrets[*row][choice] += worth;
                    self.average[*row][choice] += own * probability;
                    value += probability * worth;
                }
                self.regrets[*row].iter_mut().for_each(|r| *r -= value);
            }
        }
        value
    }
}

fn normalised(rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let normalise = |row: &Vec<f64>| {
        let total: f64 = row.iter().sum();
        row.iter().map(|weight| weight / total).collect()
    };
    rows.iter().map(normalise).collect()
}

#[test]
fn leduc_has_its_known_value() {
    let solver = solver("leduc-poker");
    let decisions = solver.decisions();
    let rows = decisions.iter().map(|d| d.view.as_str()).zip(0..).collect();
    let tree = Node::grow(&*game("leduc-poker").start(), &rows);
    // Just above zero, so that a row without regrets plays uniformly.
    let floor = 1e-12;
    let mut regrets = table(&solver, |d| vec![floor; d.legal.len()]);
    let mut average = regrets.clone();
    for pass in 0..600 {
        let mut cfr = Pass {
            seat: pass % 2,
            decisions,
            policy: normalised(&regrets),
            regrets: &mut regrets,
            average: &mut average,
        };
        cfr.walk(&tree, (pass * pass) as f64, 1.0);
        regrets.iter_mut().flatten().for_each(|r| *r = r.max(floor));
    }
    let near_nash = normalised(&average);
    let gap = exploitability(&solver, &near_nash);
    assert!((0.0..0.005).contains(&gap), "{gap}");
    let value = solver.value([&near_nash, &near_nash]);
    assert!((value + 0.085606424078).abs() <= 2.0 * gap, "{value}");
}

#[test]
fn tic_tac_toe_has_its_known_counts_and_values() {
    let mut boards = HashSet::new();
    visit(&*game("tic-tac-toe").start(), &mut |state| {
        boards.insert(state.view())
    });
    assert_eq!(boards.len(), 5478);
    let mut histories = 0;
    visit(&*game("tic-tac-toe").start(), &mut |_| {
        histories += 1;
        true
    });
    assert_eq!(histories, 549_946);
    let solver = solver("tic-tac-toe");
    assert_eq!(solver.decisions().len(), 4520);
    let uniform = table(&solver, uniform);
    // Of 1,260 random games, x wins 737 and o wins 363.
    assert_near(solver.value([&uniform, &uniform]), (737.0 - 363.0) / 1260.0);
    assert_near(exploitability(&solver, &table(&solver, always(0))), 1.0);
}

/// A coin is tossed. The first seat sees it and moves, then must name it from a blank view.
#[derive(Clone)]
struct Forgetful(Vec<usize>);

impl Game for Forgetful {
    fn seats(&self) -> usize {
        2
    }

    fn range(&self) -> [f64; 2] {
        [-1.0, 1.0]
    }

    fn zero_sum(&self) -> bool {
        true
    }

    fn rules(&self) -> &'static str {
        "Name the coin."
    }

    fn start(&self) -> Box<dyn State> {
        self.fork()
    }
}

impl State for Forgetful {
    fn next(&self) -> Next {
        match self.0[..] {
            [] => Next::draw_among(2),
            [coin, _, named] => Next::first_gains(if coin == named { 1 } else { -1 }),
            _ => Next::Seat(0),
        }
    }

    fn view(&self) -> String {
        match self.0[..] {
            [coin] => coin.to_string(),
            _ => String::new(),
        }
    }

    fn legal(&self) -> Vec<&'static str> {
        vec!["0", "1"]
    }

    fn apply(&mut self, choice: usize) {
        self.0.push(choice);
    }

    fn fork(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}

#[test]
fn a_best_responder_remembers_what_its_view_forgets() {
    let solver = Solver::new(&Forgetful(Vec::new())).unwrap();
    assert_near(exploitability(&solver, &table(&solver, uniform)), 0.5);
}

#[test]
fn a_question_is_one_line() {
    assert_eq!(
        question(7, &strings(&["a\n\"b\"", "c"]), None),
        r#"{"seed": 7, "moves": ["a\n\"b\"","c"]}"#
    );
}

#[test]
fn answers_are_read() {
    let moving = |legal| Position::Move {
        seat: 1,
        view: "v".into(),
        legal,
    };
    let returns = vec![1.0, -0.5];
    for (line, expected) in [
        (r#"{"seat": 1, "view": "v"}"#, moving(None)),
        (r#"{"seat": 1, "view": "v", "legal": null}"#, moving(None)),
        (
            r#"{"seat": 1, "view": "v", "legal": ["b", "a"]}"#,
            moving(Some(strings(&["b", "a"]))),
        ),
        ("{\"returns\": [1, -0.5]}\r\n", Position::Over { returns }),
    ] {
        assert_eq!(parse_answer(line, 2).unwrap().0, expected);
    }
}

#[test]
fn bad_answers_give_their_cause() {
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
        let error = parse_answer(line, 2).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
}
