//! Exact best responses and exploitability in zero-sum games.
//!
//! The game tree is held in sequence form. A *sequence* is everything that one player has seen and
//! played so far, and a *realization plan* gives the probability that the player plays each of its
//! sequences. Returns are linear in realization plans, so a mixture of policies is the weighted sum
//! of their plans. Averaging the policies' rows would be wrong, because a player's earlier actions
//! give away which policy was drawn.

use std::collections::HashMap;
use std::ops::Range;

use crate::game::{Game, State, StateType};

/// A point at which a player must act, as that player sees it. A policy has one row for each.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// The player who acts, from 0.
    pub player: usize,
    /// What the player sees.
    pub observation: String,
    /// The legal actions, in the order of their probabilities in a policy's row.
    pub legal_actions: Vec<String>,
}

/// For each of [`Solver::decisions`], the probability of each legal action.
pub type TabularPolicy = [Vec<f64>];

/// A decision together with the sequence that led to it. Where an observation forgets the past, as
/// a board does, one decision belongs to many information sets.
struct InfoSet {
    decision: usize,
    parent_sequence: usize,
    /// The sequence that each legal action leads to.
    child_sequences: Range<usize>,
}

struct Terminal {
    /// Each player's sequence.
    sequences: Vec<usize>,
    /// Each player's return, times the probability of the chance outcomes on the way here.
    weighted_returns: Vec<f64>,
}

/// The whole tree of a zero-sum game.
pub struct Solver {
    decisions: Vec<Decision>,
    /// Each player's information sets, with parents before their children.
    info_sets: Vec<Vec<InfoSet>>,
    terminals: Vec<Terminal>,
}

/// For each player, the indices of what the walk over the tree has met so far.
struct Visited {
    /// Each decision's index, by its observation.
    decisions: Vec<HashMap<String, usize>>,
    /// Each information set's index, by its parent sequence and its decision.
    info_sets: Vec<HashMap<(usize, usize), usize>>,
}

impl Solver {
    /// Walks the whole tree. Returns `None` unless the game is zero-sum.
    pub fn new(game: &dyn Game) -> Option<Solver> {
        if !game.is_zero_sum() {
            return None;
        }
        let players = game.num_players();
        let mut solver = Solver {
            decisions: Vec::new(),
            info_sets: (0..players).map(|_| Vec::new()).collect(),
            terminals: Vec::new(),
        };
        let root = game.new_initial_state();
        let mut visited = Visited {
            decisions: vec![HashMap::new(); players],
            info_sets: vec![HashMap::new(); players],
        };
        solver.walk(&*root, &mut vec![0; players], 1.0, &mut visited);
        Some(solver)
    }

    /// Every distinct player and observation, in the order that a depth-first walk meets them.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }

    /// NashConv over the number of players, against best responders with perfect recall. Each player
    /// has a mixture of weighted policies, draws one of them before the game, and keeps it. Only that
    /// player's rows of those policies are read.
    pub fn exploitability(&self, mixtures: &[&[(f64, &TabularPolicy)]]) -> f64 {
        let players = self.info_sets.len();
        let plans: Vec<_> = (0..players)
            .map(|player| self.realization_plan(player, mixtures[player]))
            .collect();
        // What the players get as it is adds up to zero, so it need not be subtracted.
        let values = (0..players).map(|player| self.best_response_value(player, &plans));
        values.sum::<f64>() / players as f64
    }

    /// Sequence 0 is the empty one, which every player has.
    fn num_sequences(&self, player: usize) -> usize {
        let last = self.info_sets[player].last();
        last.map_or(1, |info_set| info_set.child_sequences.end)
    }

    fn realization_plan(&self, player: usize, mixture: &[(f64, &TabularPolicy)]) -> Vec<f64> {
        let mut total = vec![0.0; self.num_sequences(player)];
        let mut plan = total.clone();
        for &(weight, policy) in mixture {
            plan[0] = weight;
            for info_set in &self.info_sets[player] {
                let row = &policy[info_set.decision];
                for (action, child) in info_set.child_sequences.clone().enumerate() {
                    plan[child] = plan[info_set.parent_sequence] * row[action];
                }
            }
            for (sum, part) in total.iter_mut().zip(&plan) {
                *sum += part;
            }
        }
        total
    }

    /// The greatest expected return that `player` can get against the others' plans.
    fn best_response_value(&self, player: usize, plans: &[Vec<f64>]) -> f64 {
        let mut values = vec![0.0; self.num_sequences(player)];
        for terminal in &self.terminals {
            let others = (0..plans.len()).filter(|&other| other != player);
            let reach: f64 = others
                .map(|other| plans[other][terminal.sequences[other]])
                .product();
            values[terminal.sequences[player]] += terminal.weighted_returns[player] * reach;
        }
        for info_set in self.info_sets[player].iter().rev() {
            let children = values[info_set.child_sequences.clone()].iter().copied();
            values[info_set.parent_sequence] += children.fold(f64::NEG_INFINITY, f64::max);
        }
        values[0]
    }

    fn walk(
        &mut self,
        state: &dyn State,
        sequences: &mut [usize],
        chance_reach: f64,
        visited: &mut Visited,
    ) {
        match state.state_type() {
            StateType::Terminal(returns) => self.terminals.push(Terminal {
                sequences: sequences.to_vec(),
                weighted_returns: returns.iter().map(|own| chance_reach * own).collect(),
            }),
            StateType::Chance(probabilities) => {
                for (outcome, probability) in probabilities.into_iter().enumerate() {
                    let chance_reach = chance_reach * probability;
                    self.walk(&*state.child(outcome), sequences, chance_reach, visited);
                }
            }
            StateType::Decision(player) => {
                let parent = sequences[player];
                let children = self.child_sequences(state, player, parent, visited);
                for (action, child) in children.enumerate() {
                    sequences[player] = child;
                    self.walk(&*state.child(action), sequences, chance_reach, visited);
                }
                sequences[player] = parent;
            }
        }
    }

    /// The sequences that extend `parent_sequence` in this state. They are numbered when first met.
    fn child_sequences(
        &mut self,
        state: &dyn State,
        player: usize,
        parent_sequence: usize,
        visited: &mut Visited,
    ) -> Range<usize> {
        let decision = *visited.decisions[player]
            .entry(state.observation_string())
            .or_insert_with_key(|observation| {
                self.decisions.push(Decision {
                    player,
                    observation: observation.clone(),
                    legal_actions: state
                        .legal_actions()
                        .into_iter()
                        .map(String::from)
                        .collect(),
                });
                self.decisions.len() - 1
            });
        let info_set = *visited.info_sets[player]
            .entry((parent_sequence, decision))
            .or_insert_with(|| {
                let first = self.num_sequences(player);
                self.info_sets[player].push(InfoSet {
                    decision,
                    parent_sequence,
                    child_sequences: first..first + self.decisions[decision].legal_actions.len(),
                });
                self.info_sets[player].len() - 1
            });
        self.info_sets[player][info_set].child_sequences.clone()
    }
}

#[cfg(test)]
mod tests;
