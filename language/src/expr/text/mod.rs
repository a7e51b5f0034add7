//! Reading plain text as people and models write it: its words, its numbers and its reasoning.

pub(super) mod number;
pub(crate) mod reasoning;
pub(super) mod similarity;
mod words;

pub use words::words;
pub(crate) use words::{fold, occurrences};
