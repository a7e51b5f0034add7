//! Other programs as child processes: starting them, timing them and ending them.

mod blocked;
mod child;
mod timeout;

pub(crate) use blocked::is_waiting;
pub(crate) use child::{Child, inherited};
pub use child::{Launch, Log, kill_children};
pub(crate) use timeout::within;
