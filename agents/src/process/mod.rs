//! Other programs as child processes: starting them, timing them and ending them. Start at [`Child`].

mod blocked;
mod child;
mod config;
mod timeout;

pub(crate) use blocked::{is_blocked_on_stdin, is_computing};
pub(crate) use child::{Child, EXIT_TIMEOUT, raise_open_file_limit};
pub use child::{StderrSink, kill_children};
pub use config::ProcessConfig;
pub(crate) use config::inherited_env;
pub(crate) use timeout::with_timeout;
