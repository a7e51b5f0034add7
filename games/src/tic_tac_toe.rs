//! Tic-tac-toe.

use super::{Game, Next, State};

const MOVES: [&str; 9] = ["0", "1", "2", "3", "4", "5", "6", "7", "8"];
/// Sets of squares, with an octal digit for each row.
const LINES: [u16; 8] = [0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124];

pub(super) struct TicTacToe;

impl Game for TicTacToe {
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
        "You are playing tic-tac-toe. Players x and o mark empty squares in turn, x first, and \
         three marks in a row, column or diagonal win. You see the board as nine characters, row \
         by row, with a dot for an empty square. You are x if both have as many marks, and o \
         otherwise. The squares are 0 1 2 in the top row, 3 4 5 in the middle and 6 7 8 at the \
         bottom. Reply with one digit: the number of an empty square."
    }

    fn start(&self) -> Box<dyn State> {
        Box::new(Board::default())
    }
}

#[derive(Clone, Default)]
struct Board {
    /// Each seat's squares, a bit apiece.
    marks: [u16; 2],
    played: usize,
}

impl Board {
    fn empty_squares(&self) -> impl Iterator<Item = usize> + use<> {
        let taken = self.marks[0] | self.marks[1];
        (0..MOVES.len()).filter(move |square| taken & (1 << square) == 0)
    }
}

impl State for Board {
    fn next(&self) -> Next {
        let seat = self.played % 2;
        let last_movers = self.marks[1 - seat];
        if LINES.iter().any(|line| line & !last_movers == 0) {
            Next::first_gains(if seat == 1 { 1 } else { -1 })
        } else if self.played == MOVES.len() {
            Next::first_gains(0)
        } else {
            Next::Seat(seat)
        }
    }

    fn view(&self) -> String {
        let [x, o] = self.marks;
        let mark = |square| match ((x >> square) & 1, (o >> square) & 1) {
            (1, _) => 'x',
            (_, 1) => 'o',
            _ => '.',
        };
        (0..MOVES.len()).map(mark).collect()
    }

    fn legal(&self) -> Vec<&'static str> {
        self.empty_squares().map(|square| MOVES[square]).collect()
    }

    fn apply(&mut self, choice: usize) {
        if let Some(square) = self.empty_squares().nth(choice) {
            self.marks[self.played % 2] |= 1 << square;
            self.played += 1;
        }
    }

    fn fork(&self) -> Box<dyn State> {
        Box::new(self.clone())
    }
}
