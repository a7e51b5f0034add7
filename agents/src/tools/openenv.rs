//! An environment on an OpenEnv server, where each WebSocket connection is one session.

use std::time::Duration;

use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Client, StatusCode, Upgraded, Url};
use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::JoinHandle;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::output::MAX_OUTPUT_BYTES;
use super::session::{Attempt, Failure, Stateful};
use crate::process::with_timeout;
use crate::retry::RequestError;
use crate::{Error, Result};

pub(super) struct OpenEnv {
    client: Client,
    url: Url,
    timeout: Duration,
}

/// A task reads it all the time, because a server hangs up if its pings get no answer.
pub(super) struct Socket {
    sink: SplitSink<WebSocketStream<Upgraded>, Message>,
    received: Receiver<tungstenite::Result<Message>>,
    reader: JoinHandle<()>,
}

impl Socket {
    fn new(socket: WebSocketStream<Upgraded>) -> Self {
        let (sink, mut stream) = socket.split();
        let (sender, received) = channel(1);
        let reader = tokio::spawn(async move {
            while let Some(message) = stream.next().await {
                if !matches!(message, Ok(Message::Ping(_))) && sender.send(message).await.is_err() {
                    break;
                }
            }
        });
        Self {
            sink,
            received,
            reader,
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

impl OpenEnv {
    pub fn new(url: &str, timeout: Duration) -> Result<Self> {
        let mut url = Url::parse(url).map_err(|error| Error::Input(error.to_string()))?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/ws");
        url.set_path(&format!("{base}/ws"));
        let client = Client::builder()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            client: client
                .build()
                .map_err(|error| Error::Failure(error.to_string()))?,
            url,
            timeout,
        })
    }

    async fn connect(&self) -> std::result::Result<Socket, RequestError> {
        let request = self.client.get(self.url.clone());
        let request = request
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, 13)
            .header(SEC_WEBSOCKET_KEY, generate_key());
        let response = request.send().await?;
        let status = response.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            let cause = format!("status {status}, where an OpenEnv server opens a WebSocket");
            return Err(RequestError::from_status(status, cause, None));
        }
        let config = WebSocketConfig::default().max_message_size(Some(MAX_OUTPUT_BYTES));
        let upgraded = response.upgrade().await?;
        Ok(Socket::new(
            WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await,
        ))
    }

    fn transient(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::Transient(format!("{}: {cause}", self.url))
    }

    fn fatal(&self, cause: impl std::fmt::Display) -> Failure {
        Error::Failure(format!("{}: {cause}", self.url)).into()
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Attempt<T> {
        let done = with_timeout(self.timeout, work).await;
        done.ok_or_else(|| self.transient("no answer within `timeout`"))
    }

    /// Returns the answer's `data`, or the message of an error that leaves the session open.
    async fn exchange(
        &self,
        socket: &mut Socket,
        request: Value,
    ) -> Attempt<std::result::Result<Value, String>> {
        let answer = self.in_time(async {
            // A server that is full says so and hangs up, so there may be an answer even if this fails.
            let _ = socket.sink.send(Message::text(request.to_string())).await;
            loop {
                match socket.received.recv().await {
                    Some(Ok(Message::Text(text))) => return Ok(text),
                    Some(Ok(Message::Close(_))) | None => {
                        return Err(self.transient("the server hung up"));
                    }
                    Some(Ok(_)) => {}
                    Some(Err(error @ tungstenite::Error::Capacity(_))) => {
                        return Err(self.fatal(error));
                    }
                    Some(Err(error)) => return Err(self.transient(error)),
                }
            }
        });
        let mut answer = serde_json::from_str(&answer.await??)
            .map(Value::Object)
            .map_err(|error| {
                self.fatal(format_args!("its answer is not a JSON object: {error}"))
            })?;
        let data = answer["data"].take();
        let message = data["message"].as_str().unwrap_or_default();
        match data["code"].as_str().filter(|_| answer["type"] == "error") {
            None => Ok(Ok(data)),
            Some("CAPACITY_REACHED") => Err(Failure::Full(
                data["max_sessions"].as_u64().unwrap_or(0) as usize,
            )),
            Some("FACTORY_ERROR" | "SESSION_ERROR") => {
                Err(self.transient(format_args!("{message:.300}")))
            }
            Some(_) if data["errors"].is_array() => {
                Ok(Err(format!("{message}: {}", data["errors"])))
            }
            Some(_) => Ok(Err(message.to_owned())),
        }
    }
}

impl Stateful for OpenEnv {
    type Instance = Socket;
    const IS_ENVIRONMENT: bool = true;

    /// Its answer has a new `episode_id` in every session.
    fn only_reads(arguments: &str) -> bool {
        arguments == r#"["state"]"#
    }

    async fn start(&self) -> Attempt<Socket> {
        self.in_time(self.connect())
            .await?
            .map_err(|error| match error {
                RequestError::Transient(cause, _) => self.transient(cause),
                RequestError::Rejected(cause) | RequestError::Permanent(cause) => self.fatal(cause),
            })
    }

    async fn call(&self, socket: &mut Socket, arguments: &str) -> Attempt<Value> {
        let arguments: Vec<Value> = serde_json::from_str(arguments).unwrap_or_default();
        let request = match (
            arguments.first().and_then(Value::as_str),
            arguments.get(1..),
        ) {
            (Some("state"), Some([])) => json!({"type": "state"}),
            (Some("reset"), Some([])) => json!({"type": "reset", "data": {}}),
            (Some(kind @ ("reset" | "step")), Some([data])) => json!({"type": kind, "data": data}),
            _ => {
                let cause = "it takes 'reset' and any options, 'step' and an action, or 'state'";
                return Err(Error::Input(cause.to_owned()).into());
            }
        };
        let is_step = request["type"] == "step";
        match self.exchange(socket, request).await? {
            Ok(data) => Ok(data),
            // A bad action is the model's doing. The result keeps its shape, so that formulas can read it.
            Err(error) if is_step => {
                Ok(json!({"observation": null, "reward": null, "done": false, "error": error}))
            }
            Err(error) => Err(self.fatal(format_args!("{error:.300}"))),
        }
    }

    async fn close(&self, mut socket: Socket) -> Result<Option<Socket>> {
        // The server hangs up once it has freed the session. If it has failed, that frees it too.
        let _ = self.exchange(&mut socket, json!({"type": "close"})).await;
        Ok(None)
    }
}
