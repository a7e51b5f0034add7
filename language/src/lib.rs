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
mod expr;
mod names;
mod rules;
mod scenario;
mod schema;
mod source;
mod tasks;

pub use address::Address;

pub use coevo_games::Decision;
pub use episode::{
    AdvantageInput, Ending, Episode, Outcome, PolicyTable, Reply, Request, Setting, Solution,
    Ticket, Turn, TurnPlan,
};
pub use error::Error;
pub use expr::{Call, words};
pub use scenario::{
    Alternation, Average, Baseline, Database, Documents, Endpoint, Entrant, Evaluation, Example,
    Examples, Exchange, Exploiter, Function, League, Log, MOST_TURNS_IN_A_STEP, Message, Model,
    ModelEntry, Opponents, Policy, Pools, Program, Rates, Resolved, Role, ScalarExpr, Scenario,
    Seating, Side, Term, Train, Training, Tuning, Weighting, public_url,
};
pub use schema::schema;
pub use source::Source;
pub use tasks::Task;
