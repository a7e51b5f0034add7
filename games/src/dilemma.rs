//! The iterated prisoner's dilemma. A round's two moves are played in turn, with the first hidden.

use super::{Game, Next, State};

const ROUNDS: usize = 10;
const MOVES: [&str; 2] = ["c", "d"];
const OPPONENT_MOVES: [&str; 2] = ["C", "D"];
/// By a seat's own move and then its opponent's.
const PAYOFFS: [[f64; 2]; 2] = [[3.0, 0.0], [5.0, 1.0]];

pub(super) struct Dilemma;

impl Game for Dilemma {
    fn seats(&self) -> usize {
        2
    }

    fn range(&self) -> [f64; 2] {
        [PAYOFFS[0][1], PAYOFFS[1][0]].map(|payoff| payoff * ROUNDS as f64)
    }

    fn zero_sum(&self) -> bool {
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

    fn start(&self) -> Box<dyn State> {
        Box::new(Match::default())
    }
}

#[derive(Clone, Default)]
struct Match {
    rounds: Vec<[usize; 2]>,
    /// The first seat's move in the round under way.
    hidden: Option<usize>,
}

impl Match {
    fn seat(&self) -> usize {
        usize::from(self.hidden.is_some())
    }

    fn total(&self, seat: usize) -> f64 {
        let payoff = |round: &[usize; 2]| PAYOFFS[round[seat]][round[1 - seat]];
        self.rounds.iter().map(payoff).sum()
    }
}

impl State for Match {
    fn next(&self) -> Next {
        if self.rounds.len() == ROUNDS {
            Next::Over(vec![self.total(0), self.total(1)])
        } else {
            Next::Seat(self.seat())
        }
    }

    fn view(&self) -> String {
        let seat = self.seat();
        let mut view = seat.to_string();
        for round in &self.rounds {
            view.push_str(MOVES[round[seat]]);
            view.push_str(OPPONENT_MOVES[round[1 - seat]]);
        }
        view
    }

    fn legal(&self) -> Vec<&'static str> {
        MOVES.to_vec()
    }

    fn apply(&mut self, choice: usize) {
        match self.hidden.take() {
            Some(first) => self.rounds.push([first, choice]),
            None => self.hidden = Some(choice),
        }
    }

    fn fork(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
