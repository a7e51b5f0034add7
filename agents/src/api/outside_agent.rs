//! One run of a user's own agent, which finds its policy through `OPENAI_BASE_URL`.
//!
//! Each run has a server and a key of its own, so every call is known to be that run's. Its calls are
//! taken one at a time, and its clock stops while one is answered.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::future::{Either, select};
use hyper::StatusCode;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};

use super::answer::{Answer, ApiCall, Choice, random_id, token_logprob};
use super::error::ApiError;
use super::server::{ApiServer, ServerSettings};
use crate::process::Child;
use crate::{Chat, Error, Generation, Model, ProcessConfig, ReplyLimits, Result};

const MAX_PRINTED_BYTES: usize = 1 << 20;
const MAX_WAITING_CALLS: usize = 64;
/// The time limit is counted in this many parts.
const TICKS: u32 = 256;

pub struct OutsideAgent {
    child: Child,
    /// Gives the program its prompt, and collects what it prints until it closes its output.
    pipes: Option<Pin<Box<dyn Future<Output = Vec<u8>>>>>,
    printed: Vec<u8>,
    server: ApiServer,
    /// The call that is being answered.
    call: Option<ApiCall>,
    timeout: Duration,
    time_used: Duration,
    /// This comes after `child`, so that it is removed when nothing writes to it any more.
    _folder: Option<TempDir>,
}

pub enum AgentEvent {
    /// It wants `n` replies, and waits for [`OutsideAgent::answer`] or a refusal.
    Call {
        chat: Chat,
        n: usize,
        limits: ReplyLimits,
    },
    End(AgentEnd),
}

pub enum AgentEnd {
    /// It exited with status 0, and had printed this.
    Printed(String),
    /// It exited with another status. The text is the rest of a sentence that starts with its name.
    Crashed(String),
    /// It passed a limit, and was killed. The text is the same kind.
    Killed(String),
}

impl OutsideAgent {
    /// `role` is the name that `/v1/models` lists. A request may name any model.
    pub async fn start(
        config: &ProcessConfig,
        fresh_folder: bool,
        role: &str,
        prompt: String,
    ) -> Result<Self> {
        let key = random_id(48);
        let server = ApiServer::bind(ServerSettings {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            key: Some(key.clone()),
            models: vec![role.to_owned()],
            max_requests: MAX_WAITING_CALLS,
        });
        let server = server.await?;
        let folder = fresh_folder.then(tempfile::tempdir).transpose();
        let folder = folder.map_err(|error| {
            Error::Failure(format!("cannot make a folder for the agent: {error}"))
        })?;
        let words = config.command.iter().enumerate().map(|(index, word)| {
            // A file that the command names must still be found from the fresh folder.
            let path = config.folder.join(word);
            let is_file = path.is_file() && (index > 0 || word.contains('/'));
            if fresh_folder && is_file {
                path.into()
            } else {
                OsString::from(word)
            }
        });
        let mut command = config.command_of(words)?;
        if let Some(folder) = &folder {
            command.current_dir(folder);
        }
        let url = format!("http://{}/v1", server.address);
        command.envs([
            ("OPENAI_BASE_URL", &*url),
            // LangChain and LiteLLM read this one first.
            ("OPENAI_API_BASE", &url),
            ("OPENAI_API_KEY", &key),
            // The Agents SDK would otherwise send every conversation to OpenAI.
            ("OPENAI_AGENTS_DISABLE_TRACING", "1"),
        ]);
        for name in ["NO_PROXY", "no_proxy"] {
            let own = config.env.iter().find(|passed| *passed == name);
            let own = own.and_then(|name| std::env::var(name).ok());
            command.env(
                name,
                own.map_or(String::new(), |own| own + ",") + "127.0.0.1",
            );
        }
        let (child, stdin, stdout) = config.spawn(&mut command)?;
        Ok(Self {
            child,
            pipes: Some(Box::pin(serve_pipes(stdin, stdout, prompt))),
            printed: Vec::new(),
            server,
            call: None,
            timeout: config.timeout,
            time_used: Duration::ZERO,
            _folder: folder,
        })
    }

    /// Waits for the program's next call, or for its end.
    pub async fn next(&mut self) -> AgentEvent {
        let tick = self.timeout / TICKS;
        while self.time_used < self.timeout {
            let start = std::time::Instant::now();
            let event = tokio::time::timeout(tick, self.wait()).await;
            // This thread also steps the optimizers, and such a stall must not count against the program.
            self.time_used += start.elapsed().min(2 * tick);
            match event {
                Ok(Some(event)) => return event,
                _ if self.child.has_exited() && self.pipes.is_some() => {
                    // A process that it left behind holds its output open.
                    self.child.kill();
                }
                _ => {}
            }
        }
        self.child.kill();
        AgentEvent::End(AgentEnd::Killed(format!(
            "did not finish in {:?}",
            self.timeout
        )))
    }

    /// Returns `None` after a call that it has refused. It can be cancelled at any point.
    async fn wait(&mut self) -> Option<AgentEvent> {
        let ended = async {
            if let Some(pipes) = &mut self.pipes {
                self.printed = pipes.await;
                self.pipes = None;
            }
            if self.printed.len() > MAX_PRINTED_BYTES {
                self.child.kill();
                return AgentEnd::Killed(format!("printed over {} MiB", MAX_PRINTED_BYTES >> 20));
            }
            match self.child.process.wait().await {
                Ok(status) if status.success() => {
                    AgentEnd::Printed(String::from_utf8_lossy(&self.printed).trim().to_owned())
                }
                Ok(status) => AgentEnd::Crashed(format!("ended with {status}")),
                Err(error) => AgentEnd::Crashed(error.to_string()),
            }
        };
        let call = match select(pin!(self.server.calls.recv()), pin!(ended)).await {
            Either::Left((call, _)) => call?,
            Either::Right((end, _)) => return Some(AgentEvent::End(end)),
        };
        let request = &call.request;
        if request.logprobs > Some(0) {
            call.fail(ApiError::invalid(
                "top_logprobs",
                "is not supported in training",
            ));
            return None;
        }
        // The program never sees the reply to a call that it has given up, so it must not be trained.
        let event = (!call.answer.is_closed()).then(|| AgentEvent::Call {
            chat: request.chat.clone(),
            n: request.n,
            limits: ReplyLimits {
                max_tokens: request.max_tokens,
                stop: request.stop.clone(),
            },
        });
        self.call = Some(call);
        event
    }

    /// Whether the program has stopped waiting for the answer to its call.
    pub fn has_given_up(&self) -> bool {
        self.call
            .as_ref()
            .is_none_or(|call| call.answer.is_closed())
    }

    /// `ids` has the ids of each completion's tool calls. `model` is the one that sampled, if it is local.
    pub fn answer(&mut self, generation: &Generation, ids: &[Vec<String>], model: Option<&Model>) {
        let Some(ApiCall { request, answer }) = self.call.take() else {
            return;
        };
        let mut choices = vec![Choice::default(); request.n];
        for ((choice, completion), ids) in choices.iter_mut().zip(&generation.completions).zip(ids)
        {
            choice.finish(completion, ids.iter().take(request.max_tool_calls).cloned());
        }
        for (choice, sample) in choices.iter_mut().zip(&generation.samples) {
            choice.tokens = sample.tokens.len();
            if let Some(model) = model.filter(|_| request.logprobs.is_some()) {
                let tokens = sample.tokens.iter().zip(&sample.logprobs);
                let tokens = tokens.filter(|(token, _)| !model.is_end_token(**token));
                let entry = |(&token, &logprob)| token_logprob(model, token, logprob, &[]);
                choice.logprobs = tokens.map(entry).collect();
            }
        }
        let prompt_tokens = generation
            .samples
            .first()
            .map_or(0, |sample| sample.prompt.ids.len());
        let _ = answer.send(Ok(Answer {
            prompt_tokens,
            choices,
        }));
    }

    /// Refuses a chat that the model cannot take.
    pub fn reject(&mut self, cause: String) {
        self.call
            .take()
            .inspect(|call| call.fail(ApiError::rejected(cause)));
    }

    /// Refuses a call past the limit, with a status that clients do not retry.
    pub fn refuse_more_than(&mut self, calls: usize) {
        let cause = format!("the agent has made the {calls} calls that `agent.calls` allows");
        let error = ApiError::new(StatusCode::BAD_REQUEST, Some("call_limit_reached"), cause);
        self.call.take().inspect(|call| call.fail(error));
    }

    /// Ends the program, and describes its failure with the end of its standard error.
    pub async fn into_error(self, cause: &str) -> String {
        let name = self.child.name.clone();
        let stderr = self.child.into_stderr_tail().await;
        format!("`{name}` {cause}\n{stderr}").trim_end().to_owned()
    }
}

async fn serve_pipes(mut stdin: ChildStdin, stdout: ChildStdout, prompt: String) -> Vec<u8> {
    // A program need not read its prompt.
    let send = tokio::spawn(async move { drop(stdin.write_all(prompt.as_bytes()).await) });
    let mut printed = Vec::new();
    let _ = stdout
        .take(MAX_PRINTED_BYTES as u64 + 1)
        .read_to_end(&mut printed)
        .await;
    send.abort();
    printed
}
