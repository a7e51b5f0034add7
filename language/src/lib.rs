//! What is played: scenario files, expressions, tasks and the episode tree.
//!
//! A [`Source`] is read as a config, which is compiled into a [`Scenario`]. An [`Episode`] plays
//! one [`Task`] of a scenario as a state machine: it hands out [`Request`]s, takes replies, and
//! ends in an [`Outcome`]. Nothing here knows who writes the replies.
//!
//! Each layer imports only from those before it:
//!
//! 1. `error`, `source` and `address`: errors with places, files, and random streams.
//! 2. `expr`: expressions and templates.
//! 3. `config`: the definition of every scenario key, and `--set`.
//! 4. `data`: data files and tasks.
//! 5. `scenario`: the compile step from a config to a [`Scenario`].
//! 6. `episode`: playing a scenario.
//!
//! This crate is internal to coevo. Only what `coevo-engine` exports is stable.

mod address;
mod config;
mod data;
mod episode;
mod error;
mod expr;
mod scenario;
mod source;

pub use address::{Address, child_key};
pub use coevo_games::Decision;
pub use config::{Average, Best, Exchange, Log, Opponents, Quantize, Train, Weighting, schema};
pub use data::{Task, WrittenAttack, read_attacks};
pub use episode::{
    AdvantageInput, CriticInput, Ending, Episode, EpisodeOptions, GameSolver, Given, Injection,
    Intervention, NamedValue, Outcome, PolicyTable, Reply, Request, RequestId, Teacher,
    TokenFigures, ToolUse, Transcript, Turn, TurnOutline,
};
pub use error::Error;
pub use expr::{Call, SearchIndex, mutate, words};
pub use scenario::{
    AdvantageTerm, Agent, AgentProgram, Alternation, AuditSettings, AuditSetup, Baseline, Critic,
    Database, Documents, Driver, EndpointSettings, Entrant, Evaluation, Example, Examples,
    Exploiter, Function, GameSetup, Hyperparameters, LeagueSettings, MAX_TURNS_PER_STEP, Message,
    ModelEntry, ModelOrigin, MovingAverage, OfferedFunction, Policy, PoolingSettings, Pools,
    ProgramSettings, Resolved, RoleSettings, ScalarExpr, Scenario, ScheduleValues, Side, Training,
    public_url,
};
pub use source::{Source, read_text};
