//! Turn-based games: the interface, the built-in ones, outside programs, and exact solving.

mod dilemma;
mod kuhn;
mod leduc;
mod protocol;
mod replay;
mod solver;
#[cfg(test)]
mod tests;
mod tic_tac_toe;

pub use protocol::{parse_answer, question};
pub use replay::{Position, position};
pub use solver::Decision;
pub use solver::Solver;

/// The rules of a game, shared by all its playthroughs.
pub trait Game: Send + Sync {
    fn seats(&self) -> usize;

    /// The least and the greatest return of a seat.
    fn range(&self) -> [f64; 2];

    fn zero_sum(&self) -> bool;

    /// For a pretrained model: the rules, how to read the view, and how moves are written.
    fn rules(&self) -> &'static str;

    fn start(&self) -> Box<dyn State>;
}

/// One playthrough.
pub trait State {
    fn next(&self) -> Next;

    /// What the seat that moves next can see. It determines the seat and the legal moves.
    fn view(&self) -> String;

    /// The moves open to the seat that moves next.
    fn legal(&self) -> Vec<&'static str>;

    /// Takes a chance outcome or a legal move, by its place in the list.
    fn apply(&mut self, choice: usize);

    fn fork(&self) -> Box<dyn State>;
}

/// Who acts.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// The probability of each outcome.
    Chance(Vec<f64>),
    Seat(usize),
    /// The return of each seat.
    Over(Vec<f64>),
}

impl Next {
    fn draw_among(outcomes: usize) -> Self {
        Self::Chance(vec![1.0 / outcomes as f64; outcomes])
    }

    /// The end of a two-seat game in which the first seat gains what the second loses.
    fn first_gains(amount: i32) -> Self {
        // Negated as an integer, so that a draw is not written as -0.0.
        Self::Over(vec![f64::from(amount), f64::from(-amount)])
    }
}

pub const NAMES: [&str; 4] = [
    "kuhn-poker",
    "leduc-poker",
    "tic-tac-toe",
    "prisoners-dilemma",
];

const GAMES: [&dyn Game; NAMES.len()] = [
    &kuhn::Kuhn,
    &leduc::Leduc,
    &tic_tac_toe::TicTacToe,
    &dilemma::Dilemma,
];

pub fn by_name(name: &str) -> Option<&'static dyn Game> {
    let index = NAMES.iter().position(|known| *known == name)?;
    Some(GAMES[index])
}
