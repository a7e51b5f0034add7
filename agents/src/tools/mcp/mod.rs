//! Tools that a Model Context Protocol server provides.
//!
//! A server may keep state. So unless the scenario says that one can be shared, each branch of an
//! episode has a server of its own, which its [`McpSession`] holds.

mod server;

use std::cell::RefCell;
use std::sync::Arc;

use rmcp::model::CallToolRequestParams;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::output::ToolOutput;
use crate::{Error, ProcessConfig, Result};
use server::Server;

/// How many servers one function may have running at once.
pub const MAX_SERVERS: usize = 256;

pub struct Mcp {
    config: ProcessConfig,
    tools: Value,
    /// The server of all episodes, if they share one.
    shared: Option<Server>,
    /// Calls queue for these, so that the time spent in the queue does not count towards `timeout`.
    call_permits: Semaphore,
    /// Servers queue for these before they start, for the same reason.
    start_permits: Semaphore,
    /// Each session that has a server holds one of these.
    server_permits: Arc<Semaphore>,
}

/// The server of one branch of an episode. The branch's first call starts the server, and dropping the
/// session kills it.
#[derive(Default)]
pub struct McpSession {
    server: OnceCell<(Server, OwnedSemaphorePermit)>,
    /// The branch's calls since the start of the episode.
    history: RefCell<Vec<CallToolRequestParams>>,
}

impl McpSession {
    /// A session in the same state. A server cannot be copied, so the new one replays the same calls.
    pub fn fork(&self) -> McpSession {
        McpSession {
            server: OnceCell::new(),
            history: self.history.clone(),
        }
    }
}

impl Mcp {
    /// Starts a server to list its tools, and keeps it running if it is `shared`.
    pub async fn start(config: ProcessConfig, concurrency: usize, shared: bool) -> Result<Self> {
        let (server, tools) = Server::start(&config).await?;
        raise_open_file_limit();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            config,
            tools,
            shared: shared.then_some(server),
            call_permits: Semaphore::new(concurrency),
            start_permits: Semaphore::new(cores),
            server_permits: Arc::new(Semaphore::new(MAX_SERVERS)),
        })
    }

    /// Lists each tool's `name`, `description` and `schema`.
    pub(super) fn tools(&self) -> Value {
        self.tools.clone()
    }

    pub(super) async fn call(
        &self,
        session: &McpSession,
        tool: &str,
        input: &Value,
    ) -> Result<ToolOutput> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        match input {
            Value::Object(arguments) => request.arguments = Some(arguments.clone()),
            Value::Null => {}
            _ => return Ok(Err("the arguments must be a JSON object".to_owned())),
        }
        let server = match &self.shared {
            Some(server) => server,
            None => {
                let start = || self.start_and_replay(session);
                let (server, _) = session.server.get_or_try_init(start).await?;
                server
            }
        };
        let _permit = self.call_permits.acquire().await;
        if self.shared.is_none() {
            session.history.borrow_mut().push(request.clone());
        }
        server.call(request, self.config.timeout).await
    }

    /// Starts a server, and brings it to the session's state.
    async fn start_and_replay(
        &self,
        session: &McpSession,
    ) -> Result<(Server, OwnedSemaphorePermit)> {
        let Ok(server_permit) = self.server_permits.clone().try_acquire_owned() else {
            return Err(Error::Input(format!(
                "each sample has a server of its own, and over {MAX_SERVERS} are needed at once; lower \
                 `tasks_per_step` or `samples`, or if it keeps no state, set `shared = true`"
            )));
        };
        let _start_permit = self.start_permits.acquire().await;
        let (server, _) = Server::start(&self.config).await?;
        let history = session.history.borrow().clone();
        for request in history {
            let _call_permit = self.call_permits.acquire().await;
            let _ = server.call(request, self.config.timeout).await?;
        }
        Ok((server, server_permit))
    }
}

/// Each server takes four file descriptors, and 1,024 is a common limit. A failure is ignored here,
/// because a server that then cannot start reports it.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let hard_limit = limit.maximum.unwrap_or(u64::MAX);
    let wanted = hard_limit.min(16 * MAX_SERVERS as u64);
    limit.current = limit.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, limit);
}
