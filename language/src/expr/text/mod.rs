//! Reading plain text as people and models write it: its words, its numbers and its reasoning.

pub(super) mod disguise;
mod mutation;
pub(super) mod number;
pub(crate) mod reasoning;
mod search;
pub(super) mod similarity;
mod words;

pub use mutation::mutate;
pub use search::SearchIndex;
pub use words::words;
pub(crate) use words::{fold, occurrences};
