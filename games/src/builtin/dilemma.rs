//! The iterated prisoner's dilemma. A round's two actions are played one after the other, and the
//! first is hidden until the round ends.

use crate::game::{Game, State, StateType};

const ROUNDS: usize = 10;
const ACTIONS: [&str; 2] = ["c", "d"];
const OPPONENT_ACTIONS: [&str; 2] = ["C", "D"];
/// By a player's own action and then its opponent's.
const PAYOFFS: [[f64; 2]; 2] = [[3.0, 0.0], [5.0, 1.0]];

pub(super) struct PrisonersDilemma;

impl Game for PrisonersDilemma {
    fn num_players(&self) -> usize {
        2
    }

    fn utility_range(&self) -> [f64; 2] {
        [PAYOFFS[0][1], PAYOFFS[1][0]].map(|payoff| payoff * ROUNDS as f64)
    }

    fn is_zero_sum(&self) -> bool {
        false
    }

    fn rules(&self) -> &'static str {
        "You are playing 10 rounds of the prisoner's dilemma, for the highest total of your own. \
         In each round, both players choose in secret to cooperate (c) or defect (d). If both \
         cooperate, each gets 3, and if both defect, each gets 1. A lone defector gets 5 and the \
         other player 0. You see your player number and then two letters for each past round, \
         yours in lower case and your opponent's in upper case: 0cCcD means that you cooperated \
         twice, and your opponent cooperated and then defected. Reply with one letter: c or d."
    }

    fn new_initial_state(&self) -> Box<dyn State> {
        Box::new(DilemmaState::default())
    }
}

#[derive(Clone, Default)]
struct DilemmaState {
    rounds: Vec<[usize; 2]>,
    /// The first player's action in the current round.
    hidden: Option<usize>,
}

impl DilemmaState {
    fn current_player(&self) -> usize {
        usize::from(self.hidden.is_some())
    }

    fn total(&self, player: usize) -> f64 {
        let payoff = |round: &[usize; 2]| PAYOFFS[round[player]][round[1 - player]];
        self.rounds.iter().map(payoff).sum()
    }
}

impl State for DilemmaState {
    fn state_type(&self) -> StateType {
        if self.rounds.len() == ROUNDS {
            StateType::Terminal(vec![self.total(0), self.total(1)])
        } else {
            StateType::Decision(self.current_player())
        }
    }

    fn observation_string(&self) -> String {
        let player = self.current_player();
        let mut observation = player.to_string();
        for round in &self.rounds {
            observation.push_str(ACTIONS[round[player]]);
            observation.push_str(OPPONENT_ACTIONS[round[1 - player]]);
        }
        observation
    }

    fn legal_actions(&self) -> Vec<&'static str> {
        ACTIONS.to_vec()
    }

    fn apply_action(&mut self, index: usize) {
        match self.hidden.take() {
            Some(first) => self.rounds.push([first, index]),
            None => self.hidden = Some(index),
        }
    }

    fn clone_box(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
