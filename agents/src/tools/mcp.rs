//! A Model Context Protocol server, on a child's standard input and output.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use rmcp::service::{RoleClient, RunningService, ServiceError};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::ChildStdout;
use tokio::sync::{OnceCell, Semaphore};

use super::Reply;
use crate::child::Child;
use crate::patience::within;
use crate::program::LONGEST_ANSWER;
use crate::{Error, Launch, Result};

pub struct Mcp {
    launch: Launch,
    tools: Value,
    /// The server of all episodes, if they share one.
    shared: Option<Server>,
    /// Calls queue here, so that `timeout` is for one call and not for a queue of them.
    permits: Semaphore,
    /// Likewise for starts.
    starts: Semaphore,
}

/// An episode's own server. Its first call starts it, and it is killed when this is dropped.
#[derive(Default)]
pub struct Session(OnceCell<Server>);

struct Server {
    client: RunningService<RoleClient, ()>,
    /// Taken by the first call that finds it broken.
    child: RefCell<Option<Child>>,
    line_length: Arc<AtomicUsize>,
}

impl Mcp {
    /// Starts a server, if only to list its tools.
    pub async fn start(launch: Launch, concurrency: usize, shared: bool) -> Result<Self> {
        let (server, tools) = Server::start(&launch).await?;
        Ok(Self {
            shared: shared.then_some(server),
            permits: Semaphore::new(concurrency),
            starts: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)),
            launch,
            tools,
        })
    }

    /// Each one's `name`, `description` and `schema`.
    pub(super) fn tools(&self) -> Value {
        self.tools.clone()
    }

    pub(super) async fn call(&self, session: &Session, tool: &str, input: &Value) -> Result<Reply> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        match input {
            Value::Object(arguments) => request.arguments = Some(arguments.clone()),
            Value::Null => {}
            _ => return Ok(Err("the arguments must be a JSON object".to_owned())),
        }
        let start = || async {
            let _permit = self.starts.acquire().await;
            Server::start(&self.launch).await.map(|(server, _)| server)
        };
        let server = match &self.shared {
            Some(server) => server,
            None => session.0.get_or_try_init(start).await?,
        };
        let _permit = self.permits.acquire().await;
        server.call(request, self.launch.timeout).await
    }
}

impl Server {
    /// The server, and its tools.
    async fn start(launch: &Launch) -> Result<(Self, Value)> {
        let (child, input, output) = launch.start()?;
        let line_length = Arc::<AtomicUsize>::default();
        let output = BoundedLines {
            output,
            line_length: line_length.clone(),
        };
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
        let late = || Err(format!("no answer in {:?}", launch.timeout));
        match within(launch.timeout, greeting).await.unwrap_or_else(late) {
            Ok((client, tools)) => {
                let tools = tools.iter().map(|tool| {
                    json!({"name": tool.name, "description": tool.description, "schema": tool.input_schema})
                });
                let child = RefCell::new(Some(child));
                Ok((
                    Self {
                        client,
                        child,
                        line_length,
                    },
                    tools.collect(),
                ))
            }
            Err(cause) => Err(child
                .failure(&format!("did not start as an MCP server: {cause}"))
                .await),
        }
    }

    async fn call(&self, request: CallToolRequestParams, timeout: Duration) -> Result<Reply> {
        let cause = match within(timeout, self.client.call_tool(request)).await {
            Some(Ok(result)) if result.is_error == Some(true) => return Ok(Err(text(&result))),
            Some(Ok(result)) => return Ok(Ok(text(&result))),
            Some(Err(ServiceError::McpError(error))) => return Ok(Err(error.message.into_owned())),
            _ if self.line_length.load(Ordering::Relaxed) > LONGEST_ANSWER => {
                format!("wrote a message of over {} MiB", LONGEST_ANSWER >> 20)
            }
            Some(Err(error)) => format!("failed: {error}"),
            // If the server still answers, it was the model's call that was at fault.
            None => match within(timeout, self.client.list_all_tools()).await {
                Some(Ok(_)) => return Ok(Err(format!("no answer in {timeout:?}"))),
                _ => format!("gave no answer in {timeout:?}"),
            },
        };
        match self.child.take() {
            Some(child) => Err(child.failure(&cause).await),
            None => Err(Error::Failure(format!("the server {cause}"))),
        }
    }
}

/// A result's texts, with a mark in the place of each part that is none; or else its structured content.
fn text(result: &CallToolResult) -> String {
    let parts = result.content.iter().map(|block| match block {
        ContentBlock::Text(text) => Ok(text.text.clone()),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => Ok(text.clone()),
            _ => Err("[a binary resource]".to_owned()),
        },
        ContentBlock::ResourceLink(link) => Ok(link.uri.clone()),
        ContentBlock::Image(_) => Err("[an image]".to_owned()),
        _ => Err("[content that is not text]".to_owned()),
    });
    let parts: Vec<_> = parts.collect();
    match &result.structured_content {
        Some(structured) if !parts.iter().any(Reply::is_ok) => structured.to_string(),
        _ => Vec::from_iter(parts.into_iter().map(|(Ok(part) | Err(part))| part)).join("\n"),
    }
}

/// A server's output, which fails once a line is too long. rmcp would hold any line in memory.
struct BoundedLines {
    output: ChildStdout,
    line_length: Arc<AtomicUsize>,
}

impl AsyncRead for BoundedLines {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let length = self.line_length.load(Ordering::Relaxed);
        if length > LONGEST_ANSWER {
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.output).poll_read(context, buffer))?;
        let new = &buffer.filled()[start..];
        let last_line = new.iter().rev().position(|&byte| byte == b'\n');
        self.line_length
            .store(last_line.unwrap_or(length + new.len()), Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}
