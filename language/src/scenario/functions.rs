//! The scenario's own functions: outside programs and servers, built-in tools, and classifiers.

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::models::{ModelOrigin, folder_or_hub_id};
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
        /// Whether it is an environment, of which each episode has its own.
        state: bool,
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
    /// An environment on an OpenEnv server.
    OpenEnv {
        /// The server.
        url: String,
        /// How long one call may take.
        timeout: Duration,
        /// The most sessions at once.
        sessions: usize,
    },
    /// A classifier, a reward model or an embedding model.
    Pooling(PoolingSettings),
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
        /// Whether each episode has an interpreter that lasts.
        state: bool,
    },
}

/// A model that reads a text and gives numbers.
pub struct PoolingSettings {
    /// A hub id or a folder.
    pub origin: ModelOrigin,
    /// Whether it gives an embedding, and not the scores of labels.
    pub is_embedding: bool,
    /// Whether a text that is too long loses its end.
    pub truncate: bool,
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

    /// Whether each branch of an episode has a state of its own with it.
    pub fn keeps_state(&self) -> bool {
        match self {
            Function::Program { state, .. } | Function::Python { state, .. } => *state,
            Function::Mcp { shared, .. } => !shared,
            other => matches!(other, Function::OpenEnv { .. }),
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
        state,
        openenv,
        classifier,
        embedding,
        truncate,
        description,
        parameters,
        ..
    } = &config;
    if command.is_set() {
        takes_only(
            table,
            &[
                command,
                folder,
                timeout,
                processes,
                env,
                state,
                description,
                parameters,
            ],
        )?;
        let state = state.get()?;
        let timeout = timeout.with_default_for("command");
        Ok(Function::Program {
            program: ProgramSettings::compile(command, env, folder, &timeout, loader.source)?,
            processes: processes
                .with_default_for(if state { "state" } else { "command" })
                .get()?,
            state,
        })
    } else if mcp.is_set() {
        takes_only(table, &[mcp, folder, timeout, concurrency, env, shared])?;
        let timeout = timeout.with_default_for("mcp");
        Ok(Function::Mcp {
            program: ProgramSettings::compile(mcp, env, folder, &timeout, loader.source)?,
            concurrency: concurrency.get()?,
            shared: shared.get()?,
        })
    } else if openenv.is_set() {
        takes_only(
            table,
            &[openenv, timeout, processes, description, parameters],
        )?;
        Ok(Function::OpenEnv {
            url: server_url(openenv).map_err(Error::without_snippet)?,
            timeout: timeout.with_default_for("openenv").get()?,
            sessions: processes.with_default_for("openenv").get()?,
        })
    } else if let Some(source) = classifier.written().or(embedding.written()) {
        takes_only(table, &[source, truncate])?;
        Ok(Function::Pooling(PoolingSettings {
            origin: folder_or_hub_id(source, loader.source)?,
            is_embedding: embedding.is_set(),
            truncate: truncate.with_default_for(source.name()).get()?,
        }))
    } else if matches!(native.get(), Ok(true)) {
        takes_only(table, &[native, description, parameters])?;
        Ok(Function::Native)
    } else {
        Err(table.error(format!(
            "`functions.{name}` needs `command`, `tool`, `mcp`, `openenv`, `classifier` or `embedding`"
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
        state,
        description,
        ..
    } = &table.get()?;
    let name = tool.text()?;
    let timeout = &timeout.with_default_for(&name);
    Ok(match kind {
        Tool::Calculator => {
            takes_only(table, &[tool, description])?;
            Function::Calculator
        }
        Tool::Search => {
            takes_only(table, &[tool, file, results, description])?;
            Function::Search {
                documents: Documents(loader.table(&file.get()?)?),
                results: results.get()?,
            }
        }
        Tool::Sql | Tool::Rex => {
            // A model never calls `rex` itself.
            let keys: [&Cursor; 5] = [tool, file, rows, timeout, description];
            takes_only(table, &keys[..if kind == Tool::Rex { 4 } else { 5 }])?;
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
                    state,
                    description,
                ],
            )?;
            Function::Python {
                interpreter: locate_interpreter(interpreter, loader.source)?,
                isolate: isolate.get()?,
                timeout: timeout.get()?,
                memory: memory.get()?,
                output: output.get()?,
                processes: processes.with_default_for(&name).get()?,
                state: state.get()?,
            }
        }
    })
}

/// Refuses the keys that belong to other kinds of function.
fn takes_only(table: &Cursor, keys: &[&Cursor]) -> Result<(), Error> {
    let names: Vec<_> = keys.iter().map(|key| key.name()).collect();
    table.forbid_all_but(keys, &format!("this function takes only {}", list(&names)))
}

/// The URL is stored with the run, so it must have no place for a secret.
fn server_url(setting: &Setting<String>) -> Result<String, Error> {
    let written = setting.get()?;
    let written = written
        .trim()
        .replacen("ws://", "http://", 1)
        .replacen("wss://", "https://", 1);
    let is_plain = |url: Url| {
        let has_secret =
            !url.username().is_empty() || url.password().is_some() || url.query().is_some();
        matches!(url.scheme(), "http" | "https") && !has_secret
    };
    if !Url::parse(&written).is_ok_and(is_plain) {
        let cause =
            "`openenv` must be a URL like \"http://localhost:8000\", with no password or query";
        return Err(setting.error(cause));
    }
    Ok(written)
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
