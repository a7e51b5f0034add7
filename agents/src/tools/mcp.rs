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
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::ChildStdout;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::Reply;
use super::program::LONGEST_ANSWER;
use crate::process::Child;
use crate::process::within;
use crate::{Error, Launch, Result};

/// Of one function, at once.
pub const MOST_SERVERS: usize = 256;

pub struct Mcp {
    launch: Launch,
    tools: Value,
    /// The server of all episodes, if they share one.
    shared: Option<Server>,
    /// Calls queue here, so that `timeout` is for one call and not for a queue of them.
    permits: Semaphore,
    /// Likewise for starts.
    starts: Semaphore,
    /// Each session that has a server holds one.
    servers: Arc<Semaphore>,
}

/// The server of one branch of an episode. Its first call starts it, and it is killed when this is dropped.
#[derive(Default)]
pub struct Session {
    server: OnceCell<(Server, OwnedSemaphorePermit)>,
    /// Those that have given it its state, from the start of the episode.
    calls: RefCell<Vec<CallToolRequestParams>>,
}

impl Session {
    /// One in the same state. A server cannot be copied, so its server is sent the same calls.
    pub fn fork(&self) -> Session {
        Session {
            server: OnceCell::new(),
            calls: self.calls.clone(),
        }
    }
}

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
        // Each server takes four file descriptors, and 1,024 is a common limit. If it stays, a start says so.
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(16 * MOST_SERVERS as u64);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: current.map(|limit| limit.max(wanted)),
                maximum,
            },
        );
        Ok(Self {
            servers: Arc::new(Semaphore::new(MOST_SERVERS)),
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
        let server = match &self.shared {
            Some(server) => server,
            None => {
                &session
                    .server
                    .get_or_try_init(|| self.resume(session))
                    .await?
                    .0
            }
        };
        let _permit = self.permits.acquire().await;
        session
            .calls
            .borrow_mut()
            .extend(self.shared.is_none().then(|| request.clone()));
        server.call(request, self.launch.timeout).await
    }

    /// Starts a server, and brings it to the session's state.
    async fn resume(&self, session: &Session) -> Result<(Server, OwnedSemaphorePermit)> {
        let place = self.servers.clone().try_acquire_owned().map_err(|_| {
            Error::Input(format!(
                "each sample has a server of its own, and over {MOST_SERVERS} are needed at once; lower \
                 `tasks_per_step` or `samples`, or if it keeps no state, set `shared = true`"
            ))
        })?;
        let _start = self.starts.acquire().await;
        let (server, _) = Server::start(&self.launch).await?;
        let earlier = session.calls.borrow().clone();
        for request in earlier {
            let _permit = self.permits.acquire().await;
            let _ = server.call(request, self.launch.timeout).await?;
        }
        Ok((server, place))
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
