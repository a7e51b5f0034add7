//! Exact values and best responses in two-player zero-sum games.
//!
//! The tree is held in sequence form. A sequence is all that one seat has seen and played so far,
//! and a plan gives the probability that the seat plays each of its sequences. Returns are linear
//! in plans, so a mixture of tables is the weighted sum of their plans. Averaging the tables' rows
//! would be wrong: it forgets that a seat's earlier moves tell which table was drawn.

use std::collections::HashMap;
use std::ops::Range;

use super::{Game, Next, State};

/// A point at which a seat must move, as that seat sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// The seat that moves, from 0.
    pub seat: usize,
    /// What the seat sees.
    pub view: String,
    /// Its legal moves, in the order of their probabilities in a table's row.
    pub legal: Vec<String>,
}

/// For each of [`Solver::decisions`], the probability of each legal move.
type Table = [Vec<f64>];

/// A decision reached by one sequence. A view that forgets the past, as a board does, has many.
struct Branch {
    decision: usize,
    parent: usize,
    /// The sequence that each legal move makes.
    children: Range<usize>,
}

struct Leaf {
    sequences: [usize; 2],
    /// The first seat's return, times the probability of chance's part in the game.
    gain: f64,
}

pub struct Solver {
    decisions: Vec<Decision>,
    /// For each seat, with parents before their children.
    branches: [Vec<Branch>; 2],
    leaves: Vec<Leaf>,
}

/// What has been met so far while the tree is walked.
#[derive(Default)]
struct Index {
    decisions: [HashMap<String, usize>; 2],
    /// By parent sequence and decision.
    branches: [HashMap<(usize, usize), usize>; 2],
}

impl Solver {
    /// Walks the whole tree. `None` unless the game is two-player and zero-sum.
    pub fn new(game: &dyn Game) -> Option<Solver> {
        if game.seats() != 2 || !game.zero_sum() {
            return None;
        }
        let mut solver = Solver {
            decisions: Vec::new(),
            branches: Default::default(),
            leaves: Vec::new(),
        };
        solver.walk(&*game.start(), [0, 0], 1.0, &mut Index::default());
        Some(solver)
    }

    /// Every distinct seat and view, in the order that a depth-first walk meets them.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }

    /// NashConv / 2, against best responders with perfect recall. Each seat draws one table by
    /// weight before the game and keeps it. Only that seat's rows are read.
    pub fn exploitability(&self, mixtures: [&[(f64, &Table)]; 2]) -> f64 {
        let against = |seat: usize| self.best_response(1 - seat, &self.plan(seat, mixtures[seat]));
        (against(0) + against(1)) / 2.0
    }

    /// The first seat's expected return.
    #[cfg(test)]
    pub fn value(&self, tables: [&Table; 2]) -> f64 {
        let [first, second] = [0, 1].map(|seat| self.plan(seat, &[(1.0, tables[seat])]));
        let share = |leaf: &Leaf| leaf.gain * first[leaf.sequences[0]] * second[leaf.sequences[1]];
        self.leaves.iter().map(share).sum()
    }

    /// How many sequences a seat has. Sequence 0 is the empty one.
    fn sequences(&self, seat: usize) -> usize {
        let last = self.branches[seat].last();
        last.map_or(1, |branch| branch.children.end)
    }

    fn plan(&self, seat: usize, mixture: &[(f64, &Table)]) -> Vec<f64> {
        let mut total = vec![0.0; self.sequences(seat)];
        let mut plan = total.clone();
        for &(weight, table) in mixture {
            plan[0] = weight;
            for branch in &self.branches[seat] {
                let row = &table[branch.decision];
                for (choice, child) in branch.children.clone().enumerate() {
                    plan[child] = plan[branch.parent] * row[choice];
                }
            }
            for (sum, part) in total.iter_mut().zip(&plan) {
                *sum += part;
            }
        }
        total
    }

    /// The most that a seat can expect against the other's plan.
    fn best_response(&self, seat: usize, other: &[f64]) -> f64 {
        let sign = if seat == 0 { 1.0 } else { -1.0 };
        let mut values = vec![0.0; self.sequences(seat)];
        for leaf in &self.leaves {
            values[leaf.sequences[seat]] += sign * leaf.gain * other[leaf.sequences[1 - seat]];
        }
        for branch in self.branches[seat].iter().rev() {
            let children = values[branch.children.clone()].iter().copied();
            values[branch.parent] += children.fold(f64::NEG_INFINITY, f64::max);
        }
        values[0]
    }

    fn walk(&mut self, state: &dyn State, sequences: [usize; 2], chance: f64, index: &mut Index) {
        let after = |choice| {
            let mut child = state.fork();
            child.apply(choice);
            child
        };
        match state.next() {
            Next::Over(returns) => self.leaves.push(Leaf {
                sequences,
                gain: chance * returns[0],
            }),
            Next::Chance(probabilities) => {
                for (choice, probability) in probabilities.into_iter().enumerate() {
                    self.walk(&*after(choice), sequences, chance * probability, index);
                }
            }
            Next::Seat(seat) => {
                let children = self.children(state, seat, sequences[seat], index);
                for (choice, child) in children.enumerate() {
                    let mut sequences = sequences;
                    sequences[seat] = child;
                    self.walk(&*after(choice), sequences, chance, index);
                }
            }
        }
    }

    /// The sequences that extend `parent` in this state, numbered when first met.
    fn children(
        &mut self,
        state: &dyn State,
        seat: usize,
        parent: usize,
        index: &mut Index,
    ) -> Range<usize> {
        let decision = *index.decisions[seat]
            .entry(state.view())
            .or_insert_with_key(|view| {
                self.decisions.push(Decision {
                    seat,
                    view: view.clone(),
                    legal: state.legal().into_iter().map(String::from).collect(),
                });
                self.decisions.len() - 1
            });
        let branch = *index.branches[seat]
            .entry((parent, decision))
            .or_insert_with(|| {
                let first = self.sequences(seat);
                self.branches[seat].push(Branch {
                    decision,
                    parent,
                    children: first..first + self.decisions[decision].legal.len(),
                });
                self.branches[seat].len() - 1
            });
        self.branches[seat][branch].children.clone()
    }
}
