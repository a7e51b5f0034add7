//! The scenario's own functions: outside programs, MCP servers and built-in tools.

use std::sync::Arc;
use std::time::Duration;

use super::names::{is_reserved, require_identifier};
use super::program::ProgramSettings;
use crate::config::{Cursor, Data, FunctionConfig, Setting, Tool};
use crate::data::{DataLoader, Input, Table};
use crate::error::{Error, list};
use crate::source::Source;

/// Something that a formula can call.
pub enum Function {
    /// Reads a JSON array of arguments on each line, and writes a JSON value.
    Program {
        /// What to start.
        program: ProgramSettings,
        /// How many copies may run.
        processes: usize,
    },
    /// A Model Context Protocol server on standard input and output.
    Mcp {
        /// How to start it.
        program: ProgramSettings,
        /// The most calls that it has at once.
        concurrency: usize,
        /// Whether one server serves all episodes. Otherwise each starts its own.
        shared: bool,
    },
    /// Given by the Rust program that runs the scenario.
    Native,
    /// Arithmetic.
    Calculator,
    /// The documents that best match a query.
    Search {
        /// What is searched.
        documents: Documents,
        /// The most documents in one answer.
        results: usize,
    },
    /// A query on a SQLite database.
    Sql {
        /// The database.
        database: Database,
        /// Whether it compares the results of two queries, in place of showing the result of one.
        rex: bool,
        /// The most rows shown or compared.
        rows: usize,
        /// How long one query may take.
        timeout: Duration,
    },
    /// Runs code.
    Python {
        /// The interpreter's name or path.
        interpreter: String,
        /// False if the user has opted out of isolation.
        isolate: bool,
        /// How long one call may take.
        timeout: Duration,
        /// The address space of one call, in MiB.
        memory: u64,
        /// The most bytes of output.
        output: usize,
        /// How many may run at once.
        processes: usize,
    },
}

/// A file whose rows each have a `text`.
pub struct Documents(Arc<Table>);

impl Documents {
    /// Each row's text.
    pub fn texts(&self) -> Result<Vec<String>, Error> {
        let text = |index| match self.0.row(index)?.remove("text") {
            Some(serde_json::Value::String(text)) => Ok(text),
            _ => Err(self.0.place(index).error(format!(
                "a document needs a field `text` that is a text; the fields are {}",
                list(&Vec::from_iter(&self.0.fields))
            ))),
        };
        (0..self.0.len()).map(text).collect()
    }
}

/// A SQLite file.
pub struct Database(Arc<Input>);

impl Database {
    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Function {
    /// The command to start, if the function is an outside program or an MCP server.
    pub fn program(&self) -> Option<&ProgramSettings> {
        match self {
            Function::Program { program, .. } | Function::Mcp { program, .. } => Some(program),
            _ => None,
        }
    }

    pub(crate) fn files(&self) -> Option<&[Arc<Input>]> {
        match self {
            Function::Search { documents, .. } => Some(&documents.0.inputs),
            Function::Sql { database, .. } => Some(std::slice::from_ref(&database.0)),
            _ => None,
        }
    }
}

pub(super) fn compile(
    name: &str,
    table: &Setting<FunctionConfig>,
    loader: &mut DataLoader,
) -> Result<Function, Error> {
    let place = table.key_place();
    require_identifier(name, &place)?;
    if is_reserved(name) {
        return Err(place.error(format!("the name `{name}` is reserved")));
    }
    let config = table.get()?;
    if let Some(tool) = config.tool.optional()? {
        return built_in(tool, table, loader);
    }
    let FunctionConfig {
        command,
        mcp,
        native,
        folder,
        timeout,
        env,
        processes,
        concurrency,
        shared,
        ..
    } = &config;
    if command.is_set() {
        takes_only(table, &[command, folder, timeout, processes, env])?;
        let timeout = timeout.with_default_for("command");
        Ok(Function::Program {
            program: ProgramSettings::compile(command, env, folder, &timeout, loader.source)?,
            processes: processes.with_default_for("command").get()?,
        })
    } else if mcp.is_set() {
        takes_only(table, &[mcp, folder, timeout, concurrency, env, shared])?;
        let timeout = timeout.with_default_for("mcp");
        Ok(Function::Mcp {
            program: ProgramSettings::compile(mcp, env, folder, &timeout, loader.source)?,
            concurrency: concurrency.get()?,
            shared: shared.get()?,
        })
    } else if matches!(native.get(), Ok(true)) {
        takes_only(table, &[native])?;
        Ok(Function::Native)
    } else {
        Err(table.error(format!(
            "`functions.{name}` needs `command`, `tool` or `mcp`"
        )))
    }
}

fn built_in(
    kind: Tool,
    table: &Setting<FunctionConfig>,
    loader: &mut DataLoader,
) -> Result<Function, Error> {
    let FunctionConfig {
        tool,
        file,
        results,
        rows,
        timeout,
        interpreter,
        isolate,
        memory,
        output,
        processes,
        ..
    } = &table.get()?;
    let name = tool.text()?;
    let timeout = &timeout.with_default_for(&name);
    Ok(match kind {
        Tool::Calculator => {
            takes_only(table, &[tool])?;
            Function::Calculator
        }
        Tool::Search => {
            takes_only(table, &[tool, file, results])?;
            Function::Search {
                documents: Documents(loader.table(&file.get()?)?),
                results: results.get()?,
            }
        }
        Tool::Sql | Tool::Rex => {
            takes_only(table, &[tool, file, rows, timeout])?;
            Function::Sql {
                database: load_database(file, loader)?,
                rex: kind == Tool::Rex,
                rows: rows.with_default_for(&name).get()?,
                timeout: timeout.get()?,
            }
        }
        Tool::Python => {
            takes_only(
                table,
                &[
                    tool,
                    interpreter,
                    isolate,
                    timeout,
                    memory,
                    output,
                    processes,
                ],
            )?;
            Function::Python {
                interpreter: locate_interpreter(interpreter, loader.source)?,
                isolate: isolate.get()?,
                timeout: timeout.get()?,
                memory: memory.get()?,
                output: output.get()?,
                processes: processes.with_default_for(&name).get()?,
            }
        }
    })
}

/// Refuses the keys that belong to other kinds of function.
fn takes_only(table: &Cursor, keys: &[&Cursor]) -> Result<(), Error> {
    let names: Vec<_> = keys.iter().map(|key| key.name()).collect();
    table.forbid_all_but(keys, &format!("this function takes only {}", list(&names)))
}

/// A bare name is left to be looked for on `PATH`. A path is made absolute, also in the run
/// folder's copy of the scenario.
fn locate_interpreter(setting: &Setting<String>, source: &Source) -> Result<String, Error> {
    let written = setting.get()?;
    if written.contains('/')
        && let Ok(path) = std::path::absolute(source.locate(&written, &setting.place()))
    {
        let path = path.display().to_string();
        setting.rewrite(Data::Text(path.clone()));
        return Ok(path);
    }
    Ok(written)
}

fn load_database(file: &Cursor, loader: &mut DataLoader) -> Result<Database, Error> {
    let input = loader.input(&file.text()?, &file.place())?;
    let name = input.path.display();
    if !input.bytes.starts_with(b"SQLite format 3\0") {
        return Err(file.error(format!("`{name}` is not a SQLite database")));
    }
    if std::fs::metadata(format!("{name}-wal")).is_ok_and(|log| log.len() > 0) {
        let cause = format!("`{name}` has changes that are still in its -wal file");
        return Err(file.error(cause).with_help(
            "close the programs that have it open, or run PRAGMA wal_checkpoint(TRUNCATE)",
        ));
    }
    Ok(Database(input))
}
