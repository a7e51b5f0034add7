//! The scenario's own functions: outside programs, MCP servers and built-in tools.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::endpoint::variable;
use super::players::read_folder;
use crate::data::{Files, Input, Table};
use crate::document::{Data, Node, Section};
use crate::error::{Error, list};
use crate::names::{is_reserved, require_identifier};
use crate::source::Source;

/// Something that a formula can call.
pub enum Function {
    /// Reads a JSON array of arguments on each line, and writes a JSON value.
    Program {
        /// What to start.
        program: Program,
        /// How many copies may run.
        processes: usize,
    },
    /// A Model Context Protocol server on standard input and output.
    Mcp {
        /// How to start it.
        program: Program,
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
        /// The most in one answer.
        results: usize,
    },
    /// A query on a SQLite database.
    Sql {
        /// The database.
        database: Database,
        /// Whether it compares the results of two queries, and does not show one's.
        rex: bool,
        /// The most rows shown or compared.
        rows: usize,
        /// For one query.
        timeout: Duration,
    },
    /// Runs code.
    Python {
        /// The interpreter's name or path.
        interpreter: String,
        /// False if the user has opted out of isolation.
        isolate: bool,
        /// For one program.
        timeout: Duration,
        /// Of address space, in MiB.
        memory: u64,
        /// The most bytes of output.
        output: usize,
        /// How many may run at once.
        processes: usize,
    },
}

/// An outside program.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Where it is started.
    pub folder: PathBuf,
    /// How long one answer may take.
    pub timeout: Duration,
    /// The environment variables that it gets, besides those that any program needs.
    pub env: Vec<String>,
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
    /// Its program, if it is one or a server.
    pub fn program(&self) -> Option<&Program> {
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

const KEYS: [&str; 17] = [
    "native",
    "command",
    "mcp",
    "tool",
    "folder",
    "timeout",
    "processes",
    "concurrency",
    "file",
    "results",
    "rows",
    "interpreter",
    "isolate",
    "memory",
    "output",
    "env",
    "shared",
];
/// Each kind, and the keys that it takes.
const KINDS: [(&str, &[&str]); 8] = [
    ("calculator", &["tool"]),
    ("search", &["tool", "file", "results"]),
    ("sql", &["tool", "file", "rows", "timeout"]),
    ("rex", &["tool", "file", "rows", "timeout"]),
    (
        "python",
        &[
            "tool",
            "interpreter",
            "isolate",
            "timeout",
            "memory",
            "output",
            "processes",
        ],
    ),
    (
        "command",
        &["command", "folder", "timeout", "processes", "env"],
    ),
    (
        "mcp",
        &["mcp", "folder", "timeout", "concurrency", "env", "shared"],
    ),
    ("native", &["native"]),
];

pub(super) fn read(
    root: &mut Section,
    files: &mut Files,
) -> Result<IndexMap<String, Function>, Error> {
    root.each("functions", |name, node| {
        require_identifier(name, &node.key)?;
        if is_reserved(name) {
            return Err(node.key.error(format!("the name `{name}` is reserved")));
        }
        let mut section = node.section(&format!("functions.{name}"), &KEYS)?;
        let (kind, keys) = KINDS[match (
            section.get("tool"),
            section.get("command"),
            section.get("mcp"),
        ) {
            (Some(tool), ..) => tool.choice("tool", &KINDS.map(|(kind, _)| kind)[..5])?,
            (_, Some(_), _) => 5,
            (.., Some(_)) => 6,
            _ if section
                .get("native")
                .is_some_and(|node| matches!(node.data, Data::Boolean(true))) =>
            {
                7
            }
            _ => {
                return Err(section.error(
                    "tool",
                    format!("`functions.{name}` needs `command`, `tool` or `mcp`"),
                ));
            }
        }];
        let others: Vec<_> = KEYS.into_iter().filter(|key| !keys.contains(key)).collect();
        section.forbid(&others, &format!("this function takes only {}", list(keys)))?;
        read_kind(kind, &mut section, files)
    })
}

fn read_kind(kind: &str, section: &mut Section, files: &mut Files) -> Result<Function, Error> {
    Ok(match kind {
        "command" => Function::Program {
            program: read_program(section, "command", 10.0, files.source)?,
            processes: section.count("processes", 1, 1..=256)?,
        },
        "mcp" => Function::Mcp {
            program: read_program(section, "mcp", 30.0, files.source)?,
            concurrency: section.count("concurrency", 1, 1..=256)?,
            shared: section.optional_flag("shared")?,
        },
        "native" => Function::Native,
        "calculator" => Function::Calculator,
        "search" => Function::Search {
            documents: Documents(files.table(section.require("file")?)?),
            results: section.count("results", 3, 1..=1000)?,
        },
        "python" => Function::Python {
            interpreter: read_interpreter(
                section.or("interpreter", Data::Text("python3".to_owned())),
                files.source,
            )?,
            isolate: section.flag("isolate", true)?,
            timeout: section.seconds("timeout", 5.0)?,
            memory: section.count("memory", 512, 32..=1 << 20)?,
            output: section.count("output", 2000, 1..=1 << 20)?,
            processes: section.count("processes", 2, 1..=256)?,
        },
        _ => Function::Sql {
            database: read_database(section.require("file")?, files)?,
            rex: kind == "rex",
            rows: section.count(
                "rows",
                if kind == "rex" { 100_000 } else { 20 },
                1..=1_000_000,
            )?,
            timeout: section.seconds("timeout", 2.0)?,
        },
    })
}

/// A name is looked for on `PATH`. A path is made absolute, for the run folder's copy too.
fn read_interpreter(node: &mut Node, source: &Source) -> Result<String, Error> {
    let mut written = node.text("interpreter")?.to_owned();
    if let (true, Ok(path)) = (
        written.contains('/'),
        std::path::absolute(source.locate(&written, &node.place)),
    ) {
        written = path.display().to_string();
        node.data = Data::Text(written.clone());
    }
    Ok(written)
}

fn read_database(node: &Node, files: &mut Files) -> Result<Database, Error> {
    let input = files.input(node)?;
    let name = input.path.display();
    if !input.bytes.starts_with(b"SQLite format 3\0") {
        return Err(node
            .place
            .error(format!("`{name}` is not a SQLite database")));
    }
    if std::fs::metadata(format!("{name}-wal")).is_ok_and(|log| log.len() > 0) {
        let cause = format!("`{name}` has changes that are still in its -wal file");
        return Err(node.place.error(cause).with_help(
            "close the programs that have it open, or run PRAGMA wal_checkpoint(TRUNCATE)",
        ));
    }
    Ok(Database(input))
}

/// The command at `key`, with `folder` and `timeout`.
pub(super) fn read_program(
    section: &mut Section,
    key: &str,
    timeout: f64,
    source: &Source,
) -> Result<Program, Error> {
    let words = section.require(key)?.filled_list(key, "strings")?;
    let command = words.iter().map(|word| Ok(word.text(key)?.to_owned()));
    let command = command.collect::<Result<_, Error>>()?;
    let names = match section.get("env") {
        Some(Node {
            data: Data::List(names),
            ..
        }) => &names[..],
        Some(node) => {
            return Err(node
                .place
                .error("`env` must be a list of the names of environment variables")
                .unquoted());
        }
        None => &[],
    };
    let env = names.iter().map(|name| variable("env", name));
    Ok(Program {
        command,
        env: env.collect::<Result<_, _>>()?,
        folder: read_folder(
            "folder",
            section.or("folder", Data::Text(".".to_owned())),
            source,
        )?,
        timeout: section.seconds("timeout", timeout)?,
    })
}
