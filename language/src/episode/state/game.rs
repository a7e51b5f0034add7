//! How far an episode's game has come.

use coevo_games::Game;
use minijinja::Value;

use crate::expr::missing;
use crate::scenario::names::GameVariable;

#[derive(Default)]
pub(crate) struct GameState {
    pub(crate) moves: Vec<String>,
    /// The node of the latest move, or the root before the first.
    pub(crate) last_node: usize,
    pub(crate) next_to_ask: Option<NextToAsk>,

    /// The seat whose move it is.
    pub(crate) seat: usize,
    /// What that seat sees.
    pub(crate) view: String,
    /// That seat's legal moves, if the game lists them.
    pub(crate) legal: Option<Vec<String>>,

    /// Each seat's return. It is empty until the game ends.
    pub(crate) returns: Vec<f64>,
    /// The extra fields that the game gave with the returns.
    pub(crate) figures: Option<Value>,
    /// The seat that lost by making an illegal move.
    pub(crate) forfeited_by: Option<usize>,
    /// Whether the game was left unfinished, because a server withheld a move.
    pub(crate) abandoned: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NextToAsk {
    /// The outside program, for the position after the latest move.
    Program,
    /// The role in the current seat, for its move.
    Seat,
}

impl GameState {
    /// The value of one of the variables that a game gives to formulas.
    pub(crate) fn variable(&self, fact: GameVariable, built_in: Option<&dyn Game>) -> Value {
        match fact {
            GameVariable::View => self.view.as_str().into(),
            GameVariable::Legal => self.legal.clone().into(),
            GameVariable::Rules => built_in.map_or("", |game| game.rules()).into(),
            GameVariable::Returns | GameVariable::Illegal if self.abandoned => missing(),
            GameVariable::Returns => self.returns.clone().into(),
            GameVariable::Illegal => (0..self.returns.len())
                .map(|seat| self.forfeited_by == Some(seat))
                .collect(),
            GameVariable::Figures => self.figures.clone().unwrap_or_else(missing),
        }
    }
}
