//! What is played: scenario files, expressions, tasks and the episode tree.
//!
//! A [`Source`] is parsed into a document that remembers where each value was written, overrides
//! are applied to that, and the result is checked and compiled into a [`Scenario`]. An [`Episode`]
//! plays one [`Task`] of a scenario as a state machine: it hands out [`Request`]s, takes replies,
//! and ends in an [`Outcome`]. Nothing here knows who writes the replies.
//!
//! Internal to coevo: only what `coevo-engine` shows is stable.

mod address;
mod data;
mod document;
mod episode;
mod error;
mod formula;
mod game;
mod names;
mod rules;
mod scenario;
mod schema;
mod source;
mod tasks;

pub use address::Address;

pub use episode::{
    Claim, Ending, Episode, Message, Outcome, PolicyTable, Reply, Request, Setting, Solution,
    Ticket, Turn,
};
pub use error::Error;
pub use formula::{Call, words};
pub use game::Decision;
pub use scenario::{
    Alternation, Average, Baseline, Database, Documents, Endpoint, Entrant, Evaluation, Example,
    Examples, Exchange, Exploiter, Function, Gauge, League, Log, MOST_TURNS_IN_A_STEP, Model,
    ModelEntry, Opponents, Policy, Pools, Program, Rates, Resolved, Role, Scenario, Seating, Side,
    Term, Train, Training, Tuning, TurnPlan, Weighting, public_url,
};
pub use schema::schema;
pub use source::Source;
pub use tasks::Task;
