//! The built-in games. To add one, implement [`Game`] and put it in both lists below.

mod dilemma;
mod kuhn;
mod leduc;
mod tic_tac_toe;

use crate::game::Game;

/// The names of the built-in games.
pub const NAMES: [&str; 5] = [
    "kuhn-poker",
    "kuhn-poker-3",
    "leduc-poker",
    "tic-tac-toe",
    "prisoners-dilemma",
];

const GAMES: [&dyn Game; NAMES.len()] = [
    &kuhn::KuhnPoker { players: 2 },
    &kuhn::KuhnPoker { players: 3 },
    &leduc::LeducPoker,
    &tic_tac_toe::TicTacToe,
    &dilemma::PrisonersDilemma,
];

/// The built-in game with one of the [`NAMES`].
pub fn load_game(name: &str) -> Option<&'static dyn Game> {
    let index = NAMES.iter().position(|known| *known == name)?;
    Some(GAMES[index])
}
