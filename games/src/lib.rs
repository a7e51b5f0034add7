//! Turn-based games and their exact solver.
//!
//! Start with [`Game`] and [`State`], which are small versions of OpenSpiel's classes of those
//! names. The rest is built on them:
//!
//! - [`load_game`] gives the built-in games.
//! - [`replay`] finds the [`Position`] that a list of actions leads to. A game that is an outside
//!   program gives its positions through the [`protocol`].
//! - [`Solver`] computes exact exploitability in zero-sum games.
//!
//! This crate uses OpenSpiel's words. In a scenario file, a player is called a *seat*, an
//! observation a *view*, and an action a *move*.

mod builtin;
mod game;
mod position;
pub mod protocol;
mod solver;
#[cfg(test)]
mod tests;

pub use builtin::{NAMES, load_game};
pub use game::{Game, State, StateType};
pub use position::{Figures, Position, replay};
pub use solver::{Decision, Solver, TabularPolicy};
