//! The compile step from a scenario's config to a [`Scenario`].
//!
//! `config/` knows each key by itself. This folder does what involves several: it resolves names,
//! refuses settings that would have no effect, compiles formulas and loads data.
//!
//! Start with `load`, and then `compile`, which calls one module for each table of the file.
//! `compiled` has the result, and `resolved` writes it back out for a run folder.

mod advantage;
mod agent;
mod audit;
mod audit_setup;
mod compile;
mod compiled;
mod endpoint;
mod environments;
mod evals;
mod examples;
mod functions;
mod game;
mod league;
mod load;
mod losses;
mod messages;
mod models;
mod moving_average;
pub(crate) mod names;
mod policies;
mod pools;
mod program;
mod resolved;
mod roles;
pub(crate) mod rules;
mod scalar_expr;
mod standalone;
mod task_fields;
mod teacher;
mod tools;
mod train;

pub use advantage::{AdvantageTerm, Baseline, Critic};
pub use agent::{Agent, AgentProgram, Driver};
pub use audit::AuditSettings;
pub use audit_setup::AuditSetup;
pub use compiled::{Evaluation, MAX_TURNS_PER_STEP, Scenario};
pub use endpoint::{EndpointSettings, public_url};
pub use examples::{Example, Examples};
pub use functions::{Database, Documents, Function, PoolingSettings};
pub use game::GameSetup;
pub(crate) use league::Payoff;
pub use league::{Alternation, Entrant, Exploiter, LeagueSettings, Side};
pub(crate) use losses::check_teacher;
pub use messages::Message;
pub(crate) use messages::{RenderedChat, render_chat};
pub use models::{ModelEntry, ModelOrigin};
pub use moving_average::MovingAverage;
pub use policies::{Hyperparameters, Policy, ScheduleValues, Training};
pub use pools::Pools;
pub use program::ProgramSettings;
pub use resolved::Resolved;
pub use roles::RoleSettings;
pub(crate) use rules::{GroupBy, Membership};
pub use scalar_expr::ScalarExpr;
pub(crate) use teacher::TeacherRule;
pub use tools::OfferedFunction;
