//! Passing a call to the right kind of tool.

use std::time::Duration;

use serde_json::Value;

use super::calculator;
use super::mcp::Mcp;
use super::openenv::OpenEnv;
use super::output::{argument_text as text, to_value};
use super::pooling::Pooling;
use super::program::{Program, ProgramEnvironment};
use super::python::{Python, StatefulPython};
use super::session::{Instances, MAX_INSTANCES, Session};
use super::sql::Sql;
use crate::{Error, ProcessConfig, Result};

/// Gives the documents that best match a query.
type Search = Box<dyn Fn(&str) -> Vec<String>>;

pub enum Tool {
    Program(Program),
    Mcp(Box<Mcp>),
    Calculator,
    Search(Search),
    Sql(Sql),
    /// Says whether two queries give the same table.
    Rex(Sql),
    Python(Python),
    Pooling(Pooling),
    Stateful(Box<StatefulTool>),
}

/// A function of which each session has an instance.
pub struct StatefulTool(Kind);

enum Kind {
    Program(Instances<ProgramEnvironment>),
    OpenEnv(Instances<OpenEnv>),
    Python(Instances<StatefulPython>),
}

impl Tool {
    /// A program that keeps state, in at most this many processes.
    pub fn environment(config: ProcessConfig, processes: usize) -> Self {
        let instances = Instances::new(ProgramEnvironment::new(config), processes, processes);
        Self::stateful(Kind::Program(instances))
    }

    pub fn openenv(url: &str, timeout: Duration, sessions: usize) -> Result<Self> {
        let instances = Instances::new(OpenEnv::new(url, timeout)?, sessions, sessions);
        Ok(Self::stateful(Kind::OpenEnv(instances)))
    }

    pub fn stateful_python(python: Python) -> Self {
        let calls_at_once = python.limits.processes;
        let instances = Instances::new(StatefulPython(python), MAX_INSTANCES, calls_at_once);
        Self::stateful(Kind::Python(instances))
    }

    fn stateful(kind: Kind) -> Self {
        Self::Stateful(Box::new(StatefulTool(kind)))
    }

    /// `line` is a JSON array of arguments. `session` is the calling branch's session with this tool.
    pub async fn call(&self, line: &str, session: &Session) -> Result<Value> {
        if let Self::Program(program) = self {
            return program.call(line).await;
        }
        // Some tools never wait, so without this an interrupt would not be noticed between their calls.
        tokio::task::yield_now().await;
        let arguments: Vec<Value> =
            serde_json::from_str(line).map_err(|error| Error::Failure(error.to_string()))?;
        Ok(match (self, &arguments[..]) {
            (Self::Mcp(mcp), []) => mcp.tools().into(),
            (Self::Mcp(mcp), [_] | [_, _]) => mcp.call(session, line).await?,
            (Self::Calculator, [expression]) => to_value(calculator::evaluate(&text(expression))),
            (Self::Search(search), [query]) => match &search(&text(query))[..] {
                [] => "no results".into(),
                best => best.join("\n").into(),
            },
            (Self::Sql(sql), [query]) => to_value(sql.query(text(query)).await?),
            (Self::Rex(sql), [query, reference]) => {
                sql.same_result(text(query), text(reference)).await?.into()
            }
            (Self::Python(python), [code]) => to_value(python.run(&text(code)).await?),
            (Self::Stateful(tool), arguments) => match &tool.0 {
                Kind::Program(instances) => instances.call(session, line).await?,
                Kind::OpenEnv(instances) => instances.call(session, line).await?,
                Kind::Python(instances) if arguments.len() == 1 => {
                    instances.call(session, line).await?
                }
                Kind::Python(_) => return Err(self.wrong_argument_count(arguments.len())),
            },
            (Self::Pooling(model), arguments) => model.call(arguments).await?,
            _ => return Err(self.wrong_argument_count(arguments.len())),
        })
    }

    /// Ends the session's state, if this tool keeps any.
    pub async fn close(&self, session: &Session) -> Result<()> {
        match self {
            Self::Mcp(mcp) => mcp.close(session).await,
            Self::Stateful(tool) => match &tool.0 {
                Kind::Program(instances) => instances.close(session).await,
                Kind::OpenEnv(instances) => instances.close(session).await,
                Kind::Python(instances) => instances.close(session).await,
            },
            _ => Ok(()),
        }
    }

    fn wrong_argument_count(&self, given: usize) -> Error {
        let expected = match self {
            Self::Mcp(_) => "a tool's name and its arguments",
            Self::Rex(_) => "a query and a reference query",
            _ => "one argument",
        };
        Error::Input(format!("it takes {expected}, and was given {given}"))
    }
}
