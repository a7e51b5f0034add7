//! A Model Context Protocol server, on a child's standard input and output.

use std::cell::RefCell;
use std::time::Duration;

use rmcp::model::CallToolRequestParams;
use rmcp::service::{RoleClient, RunningService, ServiceError};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Reply;
use crate::child::Child;
use crate::patience::within;
use crate::{Error, Launch, Result};

pub struct Mcp {
    client: RunningService<RoleClient, ()>,
    /// Taken by the first call that finds it broken.
    child: RefCell<Option<Child>>,
    tools: Value,
    /// Calls queue here, so that `timeout` is for one call and not for a queue of them.
    permits: Semaphore,
    timeout: Duration,
}

impl Mcp {
    pub async fn start(launch: Launch, concurrency: usize) -> Result<Self> {
        let (child, input, output) = launch.start()?;
        let greeting = async {
            let client = rmcp::serve_client((), (output, input))
                .await
                .map_err(|error| error.to_string())?;
            let tools = client
                .list_all_tools()
                .await
                .map_err(|error| error.to_string())?;
            Ok::<_, String>((client, tools))
        };
        match within(launch.timeout, greeting)
            .await
            .unwrap_or_else(|| Err(format!("no answer in {:?}", launch.timeout)))
        {
            Ok((client, tools)) => {
                let tools = tools.iter().map(|tool| json!({"name": tool.name, "description": tool.description, "schema": tool.input_schema}));
                Ok(Self {
                    client,
                    child: RefCell::new(Some(child)),
                    tools: tools.collect(),
                    permits: Semaphore::new(concurrency),
                    timeout: launch.timeout,
                })
            }
            Err(cause) => Err(child
                .failure(&format!("did not start as an MCP server: {cause}"))
                .await),
        }
    }

    /// Each one's `name`, `description` and `schema`.
    pub(super) fn tools(&self) -> Value {
        self.tools.clone()
    }

    pub(super) async fn call(&self, tool: &str, input: &Value) -> Result<Reply> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        match input {
            Value::Object(arguments) => request.arguments = Some(arguments.clone()),
            Value::Null => {}
            _ => return Ok(Err("the arguments must be a JSON object".to_owned())),
        }
        let _permit = self.permits.acquire().await;
        let cause = match within(self.timeout, self.client.call_tool(request)).await {
            Some(Ok(result)) => {
                let texts: Vec<_> = result
                    .content
                    .iter()
                    .filter_map(|block| Some(block.as_text()?.text.as_str()))
                    .collect();
                let structured = result
                    .structured_content
                    .as_ref()
                    .filter(|_| texts.is_empty());
                let text = structured.map_or_else(|| texts.join("\n"), Value::to_string);
                return Ok(if result.is_error == Some(true) {
                    Err(text)
                } else {
                    Ok(text)
                });
            }
            Some(Err(ServiceError::McpError(error))) => return Ok(Err(error.message.into_owned())),
            Some(Err(error)) => format!("failed: {error}"),
            // If the server still answers, it was the model's call that was at fault.
            None => match within(self.timeout, self.client.list_all_tools()).await {
                Some(Ok(_)) => return Ok(Err(format!("no answer in {:?}", self.timeout))),
                _ => format!("gave no answer in {:?}", self.timeout),
            },
        };
        match self.child.take() {
            Some(child) => Err(child.failure(&cause).await),
            None => Err(Error::Failure(format!("the server {cause}"))),
        }
    }
}
