//! One struct for each table of a scenario file, and one field for each key. Start with `root`.
//!
//! A field's doc comment is written for users: it is the key's description in the schema and in
//! `docs/reference.md`. `definition.rs` lists what the attributes can say. After a change here,
//! regenerate the page with `UPDATE_REFERENCE=1 cargo test -p coevo-language reference`.
//!
//! A table whose keys are independent of each other, such as [`Train`], has plain fields, and the
//! engine uses the struct as it is. The others are named `...Config` and have `Setting` fields,
//! which `scenario/` compiles.

mod agent;
mod data;
mod functions;
mod game;
mod league;
mod models;
mod policies;
mod roles;
mod root;
mod run;
mod teacher;
mod turns;

pub(crate) use data::PoolConfig;
pub(crate) use functions::{FunctionConfig, Tool};
pub(crate) use game::{GameConfig, Moves};
pub(crate) use league::{
    Against, AlternateConfig, ExploiterConfig, FixedPlayerConfig, LeagueConfig,
};
pub use league::{Opponents, Weighting};
pub use models::Quantize;
pub(crate) use models::{Init, ModelConfig};
pub use policies::Average;
pub(crate) use policies::{Head, PolicyConfig, Ratio, TrainMode, WarmUpConfig};
pub(crate) use roles::{AdvantageConfig, BaselineKind, Per, RoleConfig, Scale};
pub(crate) use root::ScenarioConfig;
pub(crate) use run::{AuditConfig, EvalConfig, MAX_EPISODES, ReportConfig};
pub use run::{Best, Exchange, Log, Train};
pub(crate) use turns::{MAX_TURNS_PER_EPISODE, TurnConfig};
