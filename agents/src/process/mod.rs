//! Other programs as child processes: starting them, timing them and ending them. Start at [`Child`].

mod blocked;
mod child;
mod launch;
mod timeout;

pub(crate) use blocked::is_blocked_on_stdin;
pub(crate) use child::Child;
pub use child::{Log, kill_children};
pub use launch::Launch;
pub(crate) use launch::inherited_env;
pub(crate) use timeout::with_timeout;
