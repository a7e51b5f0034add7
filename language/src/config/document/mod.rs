//! A scenario as it was written: a tree of TOML values, each of which remembers its place.
//!
//! Overrides edit this tree and the compile step records defaults in it. The same tree therefore
//! serves the error messages, the evaluations and the run folder's copy. Start with `node`.

mod diff;
mod expect;
mod node;
mod parse;
mod write;

pub(crate) use diff::Difference;
pub(crate) use node::{Data, Entries, Node};
pub(super) use write::dotted;
