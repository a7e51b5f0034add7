//! Tools that a Model Context Protocol server provides.
//!
//! A server may keep state. So unless the scenario says that one can be shared, each branch of an
//! episode has a server of its own.

mod server;

use rmcp::model::CallToolRequestParams;
use serde_json::Value;

use super::output::{argument_text, to_value};
use super::session::{Attempt, Instances, MAX_INSTANCES, Session, Stateful};
use crate::{ProcessConfig, Result};
use server::Server;

pub struct Mcp {
    tools: Vec<Value>,
    /// The server of all episodes, if they share one.
    shared: Option<Server>,
    servers: Instances<Launcher>,
}

struct Launcher(ProcessConfig);

impl Mcp {
    /// Starts a server to list its tools, and keeps it running if it is `shared`.
    pub async fn start(config: ProcessConfig, concurrency: usize, shared: bool) -> Result<Self> {
        let (server, tools) = Server::start(&config).await?;
        let shared = if shared {
            Some(server)
        } else {
            server.shut_down().await;
            None
        };
        Ok(Self {
            tools,
            shared,
            servers: Instances::new(Launcher(config), MAX_INSTANCES, concurrency),
        })
    }

    /// Each tool's `name`, `description` and `schema`.
    pub fn tools(&self) -> &[Value] {
        &self.tools
    }

    /// `arguments` is a JSON array of the tool's name and its input.
    pub(super) async fn call(&self, session: &Session, arguments: &str) -> Result<Value> {
        let Some(server) = &self.shared else {
            return self.servers.call(session, arguments).await;
        };
        let _permit = self.servers.call_permits.acquire().await;
        self.servers.kind.call_tool(server, arguments).await
    }

    pub(super) async fn close(&self, session: &Session) -> Result<()> {
        self.servers.close(session).await
    }
}

impl Launcher {
    async fn call_tool(&self, server: &Server, arguments: &str) -> Result<Value> {
        let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
        let mut request = CallToolRequestParams::new(argument_text(&arguments[0]));
        match &arguments[1] {
            Value::Object(input) => request.arguments = Some(input.clone()),
            Value::Null => {}
            _ => {
                return Ok(to_value(Err(
                    "the arguments must be a JSON object".to_owned()
                )));
            }
        }
        server.call(request, self.0.timeout).await.map(to_value)
    }
}

impl Stateful for Launcher {
    type Instance = Server;
    const IS_ENVIRONMENT: bool = false;

    async fn start(&self) -> Attempt<Server> {
        Ok(Server::start(&self.0).await?.0)
    }

    async fn call(&self, server: &mut Server, arguments: &str) -> Attempt<Value> {
        Ok(self.call_tool(server, arguments).await?)
    }

    async fn close(&self, server: Server) -> Result<Option<Server>> {
        server.shut_down().await;
        Ok(None)
    }
}
