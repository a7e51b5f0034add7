//! The solver against OpenSpiel's figures, known equilibria and an independent CFR+.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Decision, Solver, TabularPolicy, Terminal};
use crate::game::{Game, State, StateType};
use crate::tests::{assert_near, game, visit};

fn solver(name: &str) -> Solver {
    Solver::new(game(name)).unwrap()
}

fn table(solver: &Solver, row: impl Fn(&Decision) -> Vec<f64>) -> Vec<Vec<f64>> {
    solver.decisions().iter().map(row).collect()
}

fn uniform(decision: &Decision) -> Vec<f64> {
    vec![1.0 / decision.legal_actions.len() as f64; decision.legal_actions.len()]
}

fn always(choice: usize) -> impl Fn(&Decision) -> Vec<f64> {
    move |decision| {
        let mut row = vec![0.0; decision.legal_actions.len()];
        row[choice] = 1.0;
        row
    }
}

fn exploitability(solver: &Solver, table: &[Vec<f64>]) -> f64 {
    solver.exploitability(&[&[(1.0, table)], &[(1.0, table)]])
}

/// The first player's expected return.
fn expected_return(solver: &Solver, policies: [&TabularPolicy; 2]) -> f64 {
    let [first, second] =
        [0, 1].map(|player| solver.realization_plan(player, &[(1.0, policies[player])]));
    let share = |end: &Terminal| {
        end.weighted_returns[0] * first[end.sequences[0]] * second[end.sequences[1]]
    };
    solver.terminals.iter().map(share).sum()
}

#[test]
fn poker_matches_openspiel() {
    for (name, histories, decisions, of_uniform) in [
        ("kuhn-poker", [4, 24, 30], 12, 11.0 / 24.0),
        ("leduc-poker", [157, 3780, 5520], 936, 2.373611111111),
    ] {
        let mut counts = [0; 3];
        visit(&*game(name).new_initial_state(), &mut |state| {
            counts[match state.state_type() {
                StateType::Chance(_) => 0,
                StateType::Decision(_) => 1,
                StateType::Terminal(_) => 2,
            }] += 1;
            true
        });
        assert_eq!(counts, histories, "{name}");
        let solver = solver(name);
        let uniform = table(&solver, uniform);
        let first = table(&solver, always(0));
        assert_eq!(solver.decisions().len(), decisions, "{name}");
        assert_near(exploitability(&solver, &uniform), of_uniform);
        assert_near(2.0 * exploitability(&solver, &first), 2.0);
    }
}

/// `tests/data/openspiel.py` made these values.
#[test]
fn three_player_kuhn_matches_openspiel() {
    let solver = solver("kuhn-poker-3");
    assert_eq!(solver.decisions().len(), 48);
    let [passes, bets] = [0, 1].map(|choice| table(&solver, always(choice)));
    let uniform = table(&solver, uniform);
    let varied = table(&solver, |decision| {
        let view = &decision.observation;
        let card: f64 = view[..1].parse().unwrap();
        let bet = (card + 1.0) / (4 + view.len() + view.matches('b').count()) as f64;
        vec![1.0 - bet, bet]
    });
    for (policy, nash_conv) in [
        (&uniform, 2.0625),
        (&passes, 6.0),
        (&bets, 1.5),
        (&varied, 1.5755411255411256),
    ] {
        let only = [(1.0, &policy[..])];
        assert_near(3.0 * solver.exploitability(&[&only[..]; 3]), nash_conv);
    }
    let of_mixture = solver.exploitability(&[
        &[(0.5, &passes), (0.5, &bets)],
        &[(0.2, &passes), (0.3, &bets), (0.5, &varied)],
        &[(1.0, &varied)],
    ]);
    assert_near(3.0 * of_mixture, 2.352167508417508);
}

#[test]
fn kuhn_is_keyed_as_in_openspiel() {
    let solver = solver("kuhn-poker");
    let decisions = solver.decisions().iter();
    let views: BTreeSet<_> = decisions.clone().map(|d| d.observation.as_str()).collect();
    assert_eq!(
        views,
        "0 1 2 0p 1p 2p 0b 1b 2b 0pb 1pb 2pb".split(' ').collect()
    );
    assert!(decisions.clone().all(|d| d.legal_actions == ["p", "b"]));
}

#[test]
fn kuhn_has_its_known_values() {
    let solver = solver("kuhn-poker");
    let uniform = table(&solver, uniform);
    assert_near(expected_return(&solver, [&uniform, &uniform]), 1.0 / 8.0);
    for bluff in [0.0, 0.2, 1.0 / 3.0] {
        let nash = table(&solver, |decision| {
            let bet = match decision.observation.as_str() {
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
        assert_near(expected_return(&solver, [&nash, &nash]), -1.0 / 18.0);
        // Best responses to uniform play are worth 1/2 in the first seat and 5/12 in the second.
        let nash_conv =
            |first, second| 2.0 * solver.exploitability(&[&[(1.0, first)], &[(1.0, second)]]);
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
    let found = solver.exploitability(&[&[(0.5, &passes), (0.5, &bets)], &[(1.0, &uniform)]]);
    assert_near(found, (1.0 / 2.0 + second) / 2.0);
}

/// A game's tree, for a search that is independent of the solver.
enum Node {
    Chance(Vec<(f64, Node)>),
    Move(usize, Vec<Node>),
    Over(f64),
}

impl Node {
    fn build(state: &dyn State, rows: &HashMap<&str, usize>) -> Node {
        let child = |choice| Node::build(&*state.child(choice), rows);
        match state.state_type() {
            StateType::Chance(odds) => {
                Node::Chance(odds.into_iter().zip((0..).map(child)).collect())
            }
            StateType::Decision(_) => {
                let children = (0..state.legal_actions().len()).map(child).collect();
                Node::Move(rows[state.observation_string().as_str()], children)
            }
            StateType::Terminal(returns) => Node::Over(returns[0]),
        }
    }
}

/// One seat's pass of CFR+ (Tammelin, 2014).
struct CfrPass<'a> {
    seat: usize,
    decisions: &'a [Decision],
    policy: Vec<Vec<f64>>,
    regrets: &'a mut [Vec<f64>],
    average: &'a mut [Vec<f64>],
}

impl CfrPass<'_> {
    fn walk(&mut self, node: &Node, own: f64, others: f64) -> f64 {
        let mut value = 0.0;
        match node {
            Node::Over(gain) => value = others * [*gain, -gain][self.seat],
            Node::Chance(outcomes) => {
                for (probability, child) in outcomes {
                    value += self.walk(child, own, others * probability);
                }
            }
            Node::Move(row, children) if self.decisions[*row].player != self.seat => {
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
    let rows = decisions
        .iter()
        .map(|d| d.observation.as_str())
        .zip(0..)
        .collect();
    let tree = Node::build(&*game("leduc-poker").new_initial_state(), &rows);
    // Just above zero, so that a row without regrets plays uniformly.
    let floor = 1e-12;
    let mut regrets = table(&solver, |d| vec![floor; d.legal_actions.len()]);
    let mut average = regrets.clone();
    for pass in 0..600 {
        let mut cfr = CfrPass {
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
    let value = expected_return(&solver, [&near_nash, &near_nash]);
    assert!((value + 0.085606424078).abs() <= 2.0 * gap, "{value}");
}

#[test]
fn tic_tac_toe_has_its_known_counts_and_values() {
    let mut boards = HashSet::new();
    visit(&*game("tic-tac-toe").new_initial_state(), &mut |state| {
        boards.insert(state.observation_string())
    });
    assert_eq!(boards.len(), 5478);
    let mut histories = 0;
    visit(&*game("tic-tac-toe").new_initial_state(), &mut |_| {
        histories += 1;
        true
    });
    assert_eq!(histories, 549_946);
    let solver = solver("tic-tac-toe");
    assert_eq!(solver.decisions().len(), 4520);
    let uniform = table(&solver, uniform);
    // Of 1,260 random games, x wins 737 and o wins 363.
    assert_near(
        expected_return(&solver, [&uniform, &uniform]),
        (737.0 - 363.0) / 1260.0,
    );
    assert_near(exploitability(&solver, &table(&solver, always(0))), 1.0);
}

/// A coin is tossed. The first seat sees it and moves, then must name it from a blank view.
#[derive(Clone)]
struct Forgetful(Vec<usize>);

impl Game for Forgetful {
    fn num_players(&self) -> usize {
        2
    }

    fn utility_range(&self) -> [f64; 2] {
        [-1.0, 1.0]
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn rules(&self) -> &'static str {
        "Name the coin."
    }

    fn new_initial_state(&self) -> Box<dyn State> {
        self.clone_box()
    }
}

impl State for Forgetful {
    fn state_type(&self) -> StateType {
        match self.0[..] {
            [] => StateType::uniform_chance(2),
            [coin, _, named] => StateType::zero_sum_terminal(if coin == named { 1 } else { -1 }),
            _ => StateType::Decision(0),
        }
    }

    fn observation_string(&self) -> String {
        match self.0[..] {
            [coin] => coin.to_string(),
            _ => String::new(),
        }
    }

    fn legal_actions(&self) -> Vec<&'static str> {
        vec!["0", "1"]
    }

    fn apply_action(&mut self, choice: usize) {
        self.0.push(choice);
    }

    fn clone_box(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}

#[test]
fn a_best_responder_remembers_what_its_view_forgets() {
    let solver = Solver::new(&Forgetful(Vec::new())).unwrap();
    assert_near(exploitability(&solver, &table(&solver, uniform)), 0.5);
}
