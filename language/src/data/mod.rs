//! The files that a scenario reads: tasks, pools, examples, documents and databases.
//!
//! Start with `loader`, which turns a `file` setting into a [`Table`] of rows. `paths` expands its
//! folders and globs, each `file` is parsed into a shard of rows by the reader for its format
//! (`json`, `delimited`, `columnar`), and `table` joins the shards. `tasks` draws tasks from a table.

mod attacks;
mod columnar;
mod delimited;
mod file;
mod json;
mod loader;
mod paths;
mod table;
pub(crate) mod tasks;

pub use attacks::{WrittenAttack, read_attacks};
pub(crate) use file::Input;
pub(crate) use loader::DataLoader;
pub(crate) use table::Table;
pub use tasks::Task;
pub(crate) use tasks::Tasks;
