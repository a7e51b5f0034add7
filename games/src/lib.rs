//! What is played: scenario files, expressions, tasks and the episode tree.
//!
//! A [`Source`] is parsed into a document that remembers where each value was written, overrides
//! are applied to that, and the result is checked and compiled into a [`Scenario`]. An [`Episode`]
//! plays one [`Task`] of a scenario as a state machine: it hands out [`Request`]s, takes replies,
//! and ends in an [`Outcome`]. Nothing here knows who writes the replies.

mod address;
mod document;
mod episode;
mod error;
mod formula;
mod names;
mod rules;
mod scenario;
mod source;
mod tasks;

pub use address::Address;
pub use episode::{Episode, Message, Outcome, Request, Ticket, Turn};
pub use error::Error;
pub use scenario::{
    Evaluation, League, Log, Model, ModelEntry, Opponents, Policy, Resolved, Role, Scenario, Side,
    Train, Training, TurnPlan,
};
pub use source::Source;
pub use tasks::Task;
