//! Passing a call to the right kind of tool.

use serde_json::Value;

use super::calculator;
use super::mcp::{Mcp, McpSession};
use super::output::ToolOutput;
use super::program::Program;
use super::python::Python;
use super::sql::Sql;
use crate::{Error, Result};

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
}

impl Tool {
    /// `arguments` is a JSON array. `session` is the calling branch's session with this tool.
    pub async fn call(&self, arguments: &str, session: &McpSession) -> Result<Value> {
        if let Self::Program(program) = self {
            return program.call(arguments).await;
        }
        // Some tools never wait, so without this an interrupt would not be noticed between their calls.
        tokio::task::yield_now().await;
        let arguments: Vec<Value> =
            serde_json::from_str(arguments).map_err(|error| Error::Failure(error.to_string()))?;
        Ok(match (self, &arguments[..]) {
            (Self::Mcp(mcp), []) => mcp.tools(),
            (Self::Mcp(mcp), [tool]) => reply(mcp.call(session, &text(tool), &Value::Null).await?),
            (Self::Mcp(mcp), [tool, input]) => reply(mcp.call(session, &text(tool), input).await?),
            (Self::Calculator, [expression]) => reply(calculator::evaluate(&text(expression))),
            (Self::Search(search), [query]) => match &search(&text(query))[..] {
                [] => "no results".into(),
                best => best.join("\n").into(),
            },
            (Self::Sql(sql), [query]) => reply(sql.query(text(query)).await?),
            (Self::Rex(sql), [query, reference]) => {
                sql.same_result(text(query), text(reference)).await?.into()
            }
            (Self::Python(python), [code]) => reply(python.run(&text(code)).await?),
            _ => return Err(self.wrong_argument_count(arguments.len())),
        })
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

fn reply(output: ToolOutput) -> Value {
    match output {
        Ok(text) => text.into(),
        Err(cause) => format!("error: {cause}").into(),
    }
}

/// An argument as text. A formula's `find` gives `none` for a reply that has no call in it, and that
/// becomes the empty text.
fn text(argument: &Value) -> String {
    match argument {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
