//! A scenario's `[[turns]]` and `[metrics]`, compiled. An episode is played from these.
//!
//! `turn` and `rulebook` hold the compiled form, and `compile` makes it. `order` sorts the named
//! values by their dependencies, and `size` bounds how large an episode can grow.

mod compile;
mod order;
mod rulebook;
mod size;
mod turn;

pub(super) use compile::{RoleTemplates, compile};
pub(crate) use rulebook::Rules;
pub(crate) use size::MAX_PATH_LENGTH;
pub(crate) use turn::{Block, ChatFormulas, GroupBy, History, Membership, TurnRule};

pub(crate) use crate::config::MAX_TURNS_PER_EPISODE;
