//! The `[functions]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::{Named, Setting};
use crate::config::values::{DataFiles, EnvVars, Folder, Parameter, Seconds};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FunctionConfig {
    /// With `true`, the function is supplied by the Rust program that runs the scenario.
    pub(crate) native: Setting<bool>,
    /// A program and its arguments, which no shell reads. The program reads one JSON array of
    /// arguments on each line, and answers with one JSON value on a line of at most 16 MiB.
    pub(crate) command: Setting<Vec<String>>,
    /// The command that starts a Model Context Protocol server on standard input and output. Up to
    /// 256 servers of one function can run at once.
    pub(crate) mcp: Setting<Vec<String>>,
    /// The URL of an OpenEnv server, on which each episode and each sample has a session of its own.
    #[schemars(extend("x-resumable" = true))]
    pub(crate) openenv: Setting<String>,
    /// A built-in tool.
    pub(crate) tool: Setting<Tool>,
    /// A sequence classifier or a reward model, as a folder or a Hugging Face hub id. It runs on the
    /// CPU, in coevo's own process.
    pub(crate) classifier: Setting<Folder>,
    /// A model of sentence embeddings, given as for `classifier`.
    pub(crate) embedding: Setting<Folder>,
    /// For `classifier` and `embedding`, whether a text that is too long for the model loses its end, and
    /// such a chat its beginning. Otherwise such a text ends the run.
    #[schemars(extend("x-defaults" = {"classifier": false, "embedding": true}, "x-resumable" = true))]
    pub(crate) truncate: Setting<bool>,
    /// For `command` and `python`, whether the function keeps state. Each episode and each sample then
    /// has its own. A program is sent `["close"]` when that ends, and must then forget it.
    #[schemars(extend("default" = false, "x-record" = false))]
    pub(crate) state: Setting<bool>,
    /// What a model is told about the function in a turn's `tools`. A built-in tool has its own.
    pub(crate) description: Setting<String>,
    /// An argument that a model gives when it calls the function. Give its type, such as `"string"`,
    /// or its JSON Schema, in which a `default` makes it optional. The function gets the arguments in this order.
    pub(crate) parameters: Setting<Named<Parameter>>,
    /// For `command` and `mcp`, the folder in which the program starts.
    #[schemars(extend("default" = ".", "x-default" = "the scenario's folder", "x-resumable" = true))]
    pub(crate) folder: Setting<Folder>,
    /// How long one call may take. A program's first answer includes the time that it takes to start,
    /// and an MCP server has as long again for its start. A query is only checked between SQLite's
    /// operations.
    #[schemars(extend("x-defaults" = {"command": 10.0, "mcp": 30.0, "openenv": 30.0, "sql": 2.0, "rex": 2.0, "python": 5.0}))]
    #[schemars(extend("x-resumable" = true))]
    pub(crate) timeout: Setting<Seconds>,
    /// For `command`, the most copies of the program. One starts with the run, and the rest when they
    /// are needed. For `python`, the most calls that run at once. For `openenv`, the most sessions.
    #[schemars(range(min = 1, max = 256), extend("x-defaults" = {"command": 1, "state": 256, "openenv": 256, "python": 2}))]
    #[schemars(extend("x-resumable" = true))]
    pub(crate) processes: Setting<usize>,
    /// For `mcp`, the most calls that are under way at once, over all of the function's servers.
    #[schemars(range(min = 1, max = 256), extend("default" = 1, "x-resumable" = true))]
    pub(crate) concurrency: Setting<usize>,
    /// For `search`, the documents. They are rows as in `[tasks]`, each with a field `text`. For `sql`
    /// and `rex`, one SQLite database, which must have no changes left in a `-wal` file.
    #[schemars(extend("x-default" = "required for these tools"))]
    pub(crate) file: Setting<DataFiles>,
    /// For `search`, the most documents in an answer.
    #[schemars(range(min = 1, max = 1000), extend("default" = 3))]
    pub(crate) results: Setting<usize>,
    /// For `sql` and `rex`, the most rows that are shown or compared.
    #[schemars(range(min = 1, max = 1_000_000), extend("x-defaults" = {"sql": 20, "rex": 100_000}))]
    pub(crate) rows: Setting<usize>,
    /// For `python`, the interpreter, as a name on `PATH` or as a path.
    #[schemars(extend("default" = "python3"))]
    pub(crate) interpreter: Setting<String>,
    /// For `python`, whether the code runs inside bubblewrap. With `false`, code that a model wrote
    /// runs with your rights.
    #[schemars(extend("default" = true))]
    pub(crate) isolate: Setting<bool>,
    /// For `python`, the address space of one call.
    #[schemars(range(min = 32, max = 1_048_576), extend("default" = 512, "x-unit" = "MiB"))]
    pub(crate) memory: Setting<u64>,
    /// For `python`, the most that one call may print.
    #[schemars(range(min = 1, max = 1_048_576), extend("default" = 2000, "x-unit" = "bytes"))]
    pub(crate) output: Setting<usize>,
    /// For `command` and `mcp`, the names of the environment variables that are passed on to the
    /// program, as in `["MY_KEY"]`. Each must be set. Those that any program needs, such as `PATH`,
    /// are always passed.
    #[schemars(extend("default" = [], "x-record" = false, "x-resumable" = true))]
    pub(crate) env: Setting<EnvVars>,
    /// For `mcp`, whether one server serves all episodes. That is quicker, and is right for a server
    /// that keeps no state. Otherwise each episode and each sample has a server of its own.
    #[schemars(extend("default" = false, "x-record" = false, "x-resumable" = true))]
    pub(crate) shared: Setting<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "tool", rename_all = "kebab-case")]
pub(crate) enum Tool {
    /// The function does arithmetic, and takes no other keys.
    Calculator,
    /// It returns the documents that best match a query.
    Search,
    /// It runs a query on a SQLite database and shows the result.
    Sql,
    /// It says whether two queries give the same table.
    Rex,
    /// It runs Python code and returns what the code printed.
    Python,
}
