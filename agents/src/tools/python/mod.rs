//! Running model-written Python, isolated by bubblewrap. Start at [`Python`].
//!
//! The code sees the system's libraries and its interpreter, read-only, and an empty `/tmp`. It has no
//! network and none of the user's files or environment. It cannot start processes, so the limit on one
//! process's memory holds for all of it.

mod interpreter;
mod sandbox;
mod session;

pub use interpreter::{Python, PythonLimits};
pub(super) use session::StatefulPython;
