//! The keys of a scenario file: what each is called, its type, its range, its default and its meaning.
//!
//! Start with `tables/`, which has one struct for each table of the file and one field for each
//! key. That field is the key's only definition. It drives the parser, `coevo schema`, and
//! `docs/reference.md`, which `tests/reference.rs` generates from the schema.
//!
//! The rest of the folder serves those structs:
//!
//! - `document/` holds the file as TOML values that remember where they were written.
//! - `overrides` applies `--set` to the document.
//! - `schema` derives the JSON Schema, and `definition` looks up one key in it.
//! - `cursor` points at one key of the document, and words the errors about it.
//! - `deserializer` lets serde read from a cursor.
//! - `setting` is the type of most fields, and `values` has the kinds of value that serde lacks.

mod cursor;
mod definition;
mod deserializer;
mod document;
mod overrides;
mod schema;
mod setting;
mod tables;
mod values;

pub(crate) use cursor::{Cursor, forbid, require_one};
pub(crate) use document::{Data, Difference, Entries, Node};
pub(crate) use overrides::Override;
pub use schema::schema;
pub(crate) use schema::{may_change_on_resume, open, top_level_keys};
pub(crate) use setting::{Named, Setting};
pub use tables::*;
pub(crate) use values::{
    AnyValue, DataFiles, EnvVars, Expression, Folder, HistoryScope, Paths, Payoffs, Seconds,
};
