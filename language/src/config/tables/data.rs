//! The `[tasks]` and `[pools]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::{Named, Setting};
use crate::config::values::{AnyValue, DataFiles, Expression};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TasksConfig {
    /// A data file, a folder or a glob, or a list of them. Each row is a task, and the rows are
    /// shuffled anew on each pass. There can be 10,000 files, of 2 GiB in all, with 100,000
    /// different fields. A row can have 64 MiB.
    pub(crate) file: Setting<DataFiles>,
    /// The values that the field NAME is drawn from, uniformly and independently of other fields.
    /// The draw is used where a row lacks the field or leaves it empty.
    pub(crate) draw: Setting<Named<Vec<AnyValue>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PoolConfig {
    /// The rows that the pool starts with, given as in `[tasks]`.
    pub(crate) file: Setting<DataFiles>,
    /// The most items in the pool. Beyond this size, the oldest items leave. If the file has more
    /// rows than the default, their number is the default.
    #[schemars(range(min = 1, max = 1_000_000), extend("default" = 4096))]
    pub(crate) size: Setting<usize>,
    /// An expression over `item`. The pool then holds one item for each of its values.
    #[schemars(extend("x-default" = "every addition is kept"))]
    pub(crate) key: Setting<Expression>,
    /// What the pool keeps when an addition `item` has the key of the item `old`. The result becomes
    /// the newest item, and `none` removes the key. It needs `key`.
    #[schemars(extend("x-default" = "`item`"))]
    pub(crate) merge: Setting<Expression>,
}
