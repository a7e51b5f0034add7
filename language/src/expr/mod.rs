//! Formulas: the Jinja expressions and templates of a scenario, compiled once and evaluated often.
//!
//! Start with [`Formula`]. Each part of this folder uses only those listed before it:
//!
//! - `text` reads words, numbers and reasoning out of plain text.
//! - `value` adds to Jinja's values: missing values, conversions, size limits and `batch`.
//! - `builtins` has the functions and filters, and the Jinja environment that holds them.
//! - `syntax` finds out what a formula uses, and rewrites its operators as calls.
//! - `rendered` keeps the texts that a template has lately given.
//! - `formula` compiles and evaluates.
//! - `calls` lets a formula call the scenario's own functions without doing any I/O.

mod builtins;
mod calls;
mod formula;
mod rendered;
mod syntax;
mod text;
mod value;

pub(crate) use builtins::compile_regex;
pub(crate) use builtins::{function_names, is_reserved_function};
pub use calls::Call;
pub(crate) use calls::{Calls, Operand};
pub(crate) use formula::Formula;
pub(crate) use syntax::Field;
pub use text::{SearchIndex, mutate, words};
pub(crate) use text::{fold, occurrences, reasoning};
pub(crate) use value::{
    Batch, Failure, IndexedList, LIST_ADVICE, describe, from_json, is_missing, items, missing,
    not_yet_known, score, to_bool,
};
