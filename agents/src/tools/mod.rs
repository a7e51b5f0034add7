//! The functions that a scenario's formulas can call. Start at [`Tool`].
//!
//! When a model makes a bad call, the reply is a text that starts with `error:`. Only a failure of the
//! tool itself, or a mistake in the scenario, is an [`Error`](crate::Error).

mod calculator;
mod mcp;
mod openenv;
mod output;
mod pooling;
mod program;
mod python;
mod session;
mod sql;
mod tool;

pub use mcp::Mcp;
pub use pooling::Pooling;
pub use program::Program;
pub use python::{Python, PythonLimits};
pub use session::{MAX_INSTANCES, Session};
pub use sql::Sql;
pub use tool::Tool;
