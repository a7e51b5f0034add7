//! Other programs as child processes: starting them, timing them and ending them. Start at [`Child`].

mod blocked;
mod child;
mod config;
mod timeout;

pub(crate) use blocked::is_blocked_on_stdin;
pub(crate) use child::Child;
pub use child::{StderrSink, kill_children};
pub use config::ProcessConfig;
pub(crate) use config::inherited_env;
pub(crate) use timeout::with_timeout;
