//! The functions that a scenario's formulas can call. Start at [`Tool`].
//!
//! When a model makes a bad call, the reply is a text that starts with `error:`. Only a failure of the
//! tool itself, or a mistake in the scenario, is an [`Error`](crate::Error).

mod calculator;
mod mcp;
mod output;
mod program;
mod python;
mod sql;
mod tool;

pub use mcp::{MAX_SERVERS, Mcp, McpSession};
pub use program::Program;
pub use python::{Python, PythonLimits};
pub use sql::Sql;
pub use tool::Tool;
