//! One running server, reached over its standard input and output.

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
use tokio::process::{ChildStdin, ChildStdout};

use crate::process::{Child, EXIT_TIMEOUT, with_timeout};
use crate::tools::output::{MAX_OUTPUT_BYTES, ToolOutput};
use crate::{Error, ProcessConfig, Result};

type Client = RunningService<RoleClient, ()>;

pub(super) struct Server {
    client: Client,
    /// The first call that finds the server broken takes this, to report its standard error.
    child: RefCell<Option<Child>>,
    /// The length so far of the line that is being read.
    line_length: Arc<AtomicUsize>,
}

impl Server {
    /// Returns the server and the list of its tools.
    pub async fn start(config: &ProcessConfig) -> Result<(Self, Vec<Value>)> {
        let (child, stdin, stdout) = config.start()?;
        let line_length = Arc::<AtomicUsize>::default();
        let stdout = BoundedLines {
            stdout,
            line_length: line_length.clone(),
        };
        let cause = match with_timeout(config.timeout, handshake(stdin, stdout)).await {
            Some(Ok((client, tools))) => {
                let server = Self {
                    client,
                    child: RefCell::new(Some(child)),
                    line_length,
                };
                return Ok((server, tools));
            }
            Some(Err(cause)) => cause,
            None => format!("no answer in {:?}", config.timeout),
        };
        let cause = format!("did not start as an MCP server: {cause}");
        Err(child.into_error(&cause).await)
    }

    /// Closes the server's input, which is the protocol's way of asking it to clean up and exit.
    pub async fn shut_down(self) {
        // Dropping the client closes the pipes.
        drop(self.client);
        if let Some(child) = self.child.take() {
            child.shut_down(EXIT_TIMEOUT).await;
        }
    }

    pub async fn call(
        &self,
        request: CallToolRequestParams,
        timeout: Duration,
    ) -> Result<ToolOutput> {
        let cause = match with_timeout(timeout, self.client.call_tool(request)).await {
            Some(Ok(result)) if result.is_error == Some(true) => return Ok(Err(to_text(&result))),
            Some(Ok(result)) => return Ok(Ok(to_text(&result))),
            Some(Err(ServiceError::McpError(error))) => return Ok(Err(error.message.into_owned())),
            _ if self.line_length.load(Ordering::Relaxed) > MAX_OUTPUT_BYTES => {
                format!("wrote a message of over {} MiB", MAX_OUTPUT_BYTES >> 20)
            }
            Some(Err(error)) => format!("failed: {error}"),
            // If the server still answers other requests, the model's call is to blame for the timeout.
            None => match with_timeout(timeout, self.client.list_all_tools()).await {
                Some(Ok(_)) => return Ok(Err(format!("no answer in {timeout:?}"))),
                _ => format!("gave no answer in {timeout:?}"),
            },
        };
        match self.child.take() {
            Some(child) => Err(child.into_error(&cause).await),
            None => Err(Error::Failure(format!("the server {cause}"))),
        }
    }
}

/// Connects to a server, and lists its tools.
async fn handshake(
    stdin: ChildStdin,
    stdout: BoundedLines,
) -> std::result::Result<(Client, Vec<Value>), String> {
    let client = rmcp::serve_client((), (stdout, stdin))
        .await
        .map_err(|error| error.to_string())?;
    let tools = client
        .list_all_tools()
        .await
        .map_err(|error| error.to_string())?;
    let tools = tools.iter().map(
        |tool| json!({"name": tool.name, "description": tool.description, "schema": tool.input_schema}),
    );
    Ok((client, tools.collect()))
}

/// Joins a result's parts, with a placeholder for each one that is not text. If none is text, the
/// result's structured content is used, where it has any.
fn to_text(result: &CallToolResult) -> String {
    let has_text = result.content.iter().any(|part| part_text(part).is_some());
    if !has_text && let Some(structured) = &result.structured_content {
        return structured.to_string();
    }
    let mut parts = Vec::new();
    for part in &result.content {
        parts.push(part_text(part).unwrap_or(match part {
            ContentBlock::Resource(_) => "[a binary resource]",
            ContentBlock::Image(_) => "[an image]",
            _ => "[content that is not text]",
        }));
    }
    parts.join("\n")
}

fn part_text(part: &ContentBlock) -> Option<&str> {
    match part {
        ContentBlock::Text(text) => Some(&text.text),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => Some(text),
            _ => None,
        },
        ContentBlock::ResourceLink(link) => Some(&link.uri),
        _ => None,
    }
}

/// A reader that fails once a line is too long. Without it, rmcp would hold a line of any length in
/// memory.
struct BoundedLines {
    stdout: ChildStdout,
    line_length: Arc<AtomicUsize>,
}

impl AsyncRead for BoundedLines {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let length = self.line_length.load(Ordering::Relaxed);
        if length > MAX_OUTPUT_BYTES {
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stdout).poll_read(context, buffer))?;
        let new = &buffer.filled()[start..];
        let since_newline = new.iter().rev().position(|&byte| byte == b'\n');
        let length = since_newline.unwrap_or(length + new.len());
        self.line_length.store(length, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}
