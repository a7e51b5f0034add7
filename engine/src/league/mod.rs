//! The league: who plays whom.
//!
//! Each side has a population of snapshots, fixed opponents and exploiters. An actor owns
//! the [`Standings`], which are the populations and the payoff table between them. Plain functions draw
//! the matches and solve the table. The trainer uses all this through [`League`].

mod actor;
mod bimatrix;
pub(crate) mod cross_play;
pub(crate) mod grid;
mod handle;
mod matchmaking;
pub(crate) mod meta_strategy;
mod normal_form;
pub(crate) mod payoffs;
mod phase;
pub(crate) mod ratings;
mod regret_matching;
mod standings;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod zero_sum;

pub(crate) use handle::League;
pub(crate) use phase::Phase;
pub(crate) use standings::{Populations, SavedStandings};
