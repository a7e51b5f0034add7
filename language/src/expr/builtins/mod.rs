//! The functions, filters and operators that formulas can use. `environment` lists them all.

mod environment;
mod filters;
mod lists;
pub(super) mod operators;
mod random;
mod strings;

pub(super) use environment::JINJA;
pub(crate) use environment::{function_names, is_reserved_function};
pub(super) use lists::is_empty_list_error;
pub(super) use random::{SEED_VARIABLE, is_random_function};
pub(crate) use strings::compile_regex;
