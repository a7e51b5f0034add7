//! Tic-tac-toe.

use crate::game::{Game, State, StateType};

const ACTIONS: [&str; 9] = ["0", "1", "2", "3", "4", "5", "6", "7", "8"];
/// Sets of squares, with an octal digit for each row.
const LINES: [u16; 8] = [0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124];

pub(super) struct TicTacToe;

impl Game for TicTacToe {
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
        "You are playing tic-tac-toe. Players x and o mark empty squares in turn, x first, and \
         three marks in a row, column or diagonal win. You see the board as nine characters, row \
         by row, with a dot for an empty square. You are x if both have as many marks, and o \
         otherwise. The squares are 0 1 2 in the top row, 3 4 5 in the middle and 6 7 8 at the \
         bottom. Reply with one digit: the number of an empty square."
    }

    fn new_initial_state(&self) -> Box<dyn State> {
        Box::new(TicTacToeState::default())
    }
}

#[derive(Clone, Default)]
struct TicTacToeState {
    /// Each player's squares, with one bit for each square.
    marks: [u16; 2],
    played: usize,
}

impl TicTacToeState {
    fn empty_squares(&self) -> impl Iterator<Item = usize> + use<> {
        let taken = self.marks[0] | self.marks[1];
        (0..ACTIONS.len()).filter(move |square| taken & (1 << square) == 0)
    }
}

impl State for TicTacToeState {
    fn state_type(&self) -> StateType {
        let player = self.played % 2;
        let opponent_marks = self.marks[1 - player];
        if LINES.iter().any(|line| line & !opponent_marks == 0) {
            StateType::zero_sum_terminal(if player == 1 { 1 } else { -1 })
        } else if self.played == ACTIONS.len() {
            StateType::zero_sum_terminal(0)
        } else {
            StateType::Decision(player)
        }
    }

    fn observation_string(&self) -> String {
        let [x, o] = self.marks;
        let mark = |square| match ((x >> square) & 1, (o >> square) & 1) {
            (1, _) => 'x',
            (_, 1) => 'o',
            _ => '.',
        };
        (0..ACTIONS.len()).map(mark).collect()
    }

    fn legal_actions(&self) -> Vec<&'static str> {
        self.empty_squares().map(|square| ACTIONS[square]).collect()
    }

    fn apply_action(&mut self, index: usize) {
        if let Some(square) = self.empty_squares().nth(index) {
            self.marks[self.played % 2] |= 1 << square;
            self.played += 1;
        }
    }

    fn clone_box(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
