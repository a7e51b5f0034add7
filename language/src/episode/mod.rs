//! An episode: the tree of turns played on one task, as a state machine without I/O.
//!
//! Start with [`Episode`], whose methods follow an episode's life:
//!
//! 1. [`Episode::take_requests`] says which replies are wanted next.
//! 2. [`Episode::add_replies`] takes replies, and plays on until more are wanted.
//! 3. [`Episode::score`] scores the complete trees of a step, and gives each an [`Outcome`].
//!
//! Each part of this folder uses only those listed before it:
//!
//! - `request` and `reply` are what goes out and comes back. `choice` reads a choice out of a reply.
//! - `state` is an episode's data, above all its tree.
//! - `eval` evaluates a formula at a node of the tree.
//! - `play` grows the tree, and `score` turns a complete one into an outcome.
//! - `state_machine` is [`Episode`] itself.
//! - `preview`, `outline` and `solution` tell things about a scenario without a real run.

mod choice;
mod eval;
mod outline;
mod play;
mod preview;
mod reply;
mod request;
mod score;
mod solution;
mod state;
mod state_machine;

pub use outline::TurnOutline;
pub use reply::{Ending, Reply, TokenFigures, ToolUse, Transcript};
pub use request::{Given, Injection, Intervention, Request, RequestId};
pub use score::{AdvantageInput, CriticInput, NamedValue, Outcome, Teacher, Turn};
pub use solution::{GameSolver, PolicyTable};
pub use state::EpisodeOptions;
pub use state_machine::Episode;
