//! What a scenario's formulas can call.
//!
//! A model's bad call gets a reply that starts with `error:`. Only a fault of the tool itself, or of
//! the scenario, is an [`Error`].

mod calculator;
mod mcp;
mod program;
mod python;
mod rex;
mod search;
mod sql;
mod sql_maths;

use serde_json::Value;

use crate::{Error, Result};
pub use mcp::{MOST_SERVERS, Mcp, Session};
pub use program::Program;
pub use python::{Python, PythonLimits};
pub use search::Search;
pub use sql::Sql;

pub enum Tool {
    Program(Program),
    Mcp(Box<Mcp>),
    Calculator,
    Search(Search),
    Sql(Sql),
    /// Compares two queries' results.
    Rex(Sql),
    Python(Python),
}

impl Tool {
    /// `arguments` is a JSON array, and `session` is the calling branch's for this tool.
    pub async fn call(&self, arguments: &str, session: &Session) -> Result<Value> {
        if let Self::Program(program) = self {
            return program.call(arguments).await;
        }
        // Some tools never wait, and an interrupt must get its turn between their calls.
        tokio::task::yield_now().await;
        let arguments: Vec<Value> =
            serde_json::from_str(arguments).map_err(|e| Error::Failure(e.to_string()))?;
        Ok(match (self, &arguments[..]) {
            (Self::Mcp(server), []) => server.tools(),
            (Self::Mcp(server), [tool]) => {
                reply(server.call(session, &text(tool), &Value::Null).await?)
            }
            (Self::Mcp(server), [tool, input]) => {
                reply(server.call(session, &text(tool), input).await?)
            }
            (Self::Calculator, [sum]) => reply(calculator::evaluate(&text(sum))),
            (Self::Search(index), [query]) => index.find(&text(query)).into(),
            (Self::Sql(database), [query]) => {
                let query = text(query);
                reply(
                    database
                        .with(move |database| Ok(database.show(&query)))
                        .await?,
                )
            }
            (Self::Rex(database), [query, reference]) => {
                let [query, reference] = [query, reference].map(text);
                database
                    .with(move |database| rex::matches(database, &query, &reference))
                    .await?
                    .into()
            }
            (Self::Python(python), [code]) => reply(python.run(&text(code)).await?),
            (tool, _) => {
                let wanted = match tool {
                    Self::Mcp(_) => "a tool's name and its arguments",
                    Self::Rex(_) => "a query and a reference query",
                    _ => "one argument",
                };
                return Err(Error::Input(format!(
                    "it takes {wanted}, and was given {}",
                    arguments.len()
                )));
            }
        })
    }
}

/// A tool's output, or what was wrong with the call.
type Reply = std::result::Result<String, String>;

fn reply(reply: Reply) -> Value {
    reply
        .unwrap_or_else(|cause| format!("error: {cause}"))
        .into()
}

/// `none`, which is what `find` gives for a reply without a call, is no text at all.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
