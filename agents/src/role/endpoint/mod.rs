//! A model behind an OpenAI-compatible server.

mod completion;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::process::within;
use crate::{Chat, ChatMessage, Error, Result};

pub use completion::{Completion, Finish};

/// The first wait between tries, which doubles; and the longest that it grows to.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// A wait this long is announced.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(2);
/// A server that asks for a longer wait ends the run, which can be resumed later.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const LARGEST_BODY: usize = 16 << 20;
/// What the JSON round a choice can take.
const JSON_TOKENS: usize = 16;

/// How to reach a server, and what to send it.
pub struct EndpointSettings {
    /// What comes before `/chat/completions`.
    pub url: String,
    /// The same without any secret in it, for messages.
    pub public_url: String,
    pub model: String,
    pub key_env: Option<String>,
    pub concurrency: usize,
    pub timeout: Duration,
    pub retries: u32,
    /// Whether each request has a `seed`.
    pub seed: bool,
    /// More fields for each request.
    pub extra: Map<String, Value>,
    pub headers: Vec<(String, String)>,
    /// Each header's name, and the environment variable that holds its value.
    pub header_env: Vec<(String, String)>,
    /// Is told of each long wait.
    pub notify: Arc<dyn Fn(&str) + Send + Sync>,
}

pub struct Endpoint {
    settings: EndpointSettings,
    client: Client,
    url: Url,
    /// What must not be shown, though a server may quote it.
    secrets: Vec<String>,
    permits: Semaphore,
    /// Whether the server has yet to refuse a `response_format`.
    structured: AtomicBool,
    /// Whether some request has announced a wait that is not over.
    announced: AtomicBool,
}

/// Why a try failed.
enum Fault {
    /// With the wait that the server asked for.
    Passing(String, Option<Duration>),
    /// The server will not take this request.
    Rejected(String),
    Lasting(String),
}

fn variable(key: &str, name: &str) -> Result<String> {
    let value = std::env::var(name).map(|value| value.trim().to_owned());
    value.ok().filter(|value| !value.is_empty()).ok_or_else(|| {
        // A name with small letters may be the key itself.
        let shown = match name.contains(char::is_lowercase) {
            true => "that".to_owned(),
            false => format!("the {name}"),
        };
        Error::Input(format!("`{key}`: {shown} environment variable is not set"))
    })
}

impl Endpoint {
    pub fn new(settings: EndpointSettings) -> Result<Self> {
        let mut url = Url::parse(&settings.url)
            .map_err(|error| Error::Input(format!("`endpoint` is not a URL: {error}")))?;
        let base = url
            .path()
            .trim_end_matches('/')
            .trim_end_matches("/chat/completions");
        url.set_path(&format!("{base}/chat/completions"));

        let parts = settings
            .url
            .split(['/', '?', '&', '#'])
            .map(|part| part.split_once('=').map_or(part, |(_, value)| value));
        let decoded = url.query_pairs().map(|(_, value)| value.into_owned());
        let mut secrets: Vec<_> = parts.map(str::to_owned).chain(decoded).collect();
        secrets.retain(|part| part.len() > 3 && !settings.public_url.contains(part));
        let mut headers = settings.headers.clone();
        if let Some(name) = &settings.key_env {
            let key = variable("key_env", name)?;
            headers.push((AUTHORIZATION.to_string(), format!("Bearer {key}")));
            secrets.push(key);
        }
        for (header, name) in &settings.header_env {
            let value = variable("header_env", name)?;
            headers.push((header.clone(), value.clone()));
            secrets.push(value);
        }
        let headers = headers.iter().map(|(name, value)| {
            let header = HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value).ok());
            header.ok_or_else(|| {
                Error::Input(format!(
                    "the header `{name}` has a character that a header cannot have"
                ))
            })
        });
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(headers.collect::<Result<HeaderMap>>()?)
            .build();
        Ok(Self {
            client: client.map_err(|error| Error::Failure(error.to_string()))?,
            permits: Semaphore::new(settings.concurrency),
            structured: AtomicBool::new(!settings.extra.contains_key("response_format")),
            announced: AtomicBool::new(false),
            settings,
            url,
            secrets,
        })
    }

    /// `sampling` holds the role's settings, as the request's fields.
    pub(crate) async fn complete(
        &self,
        chat: &Chat,
        sampling: &Map<String, Value>,
        seed: [u8; 32],
    ) -> Result<Completion> {
        // Held through the waits too, so that a server that asks for less gets less.
        let _permit = self.permits.acquire().await;
        let mut body = Map::new();
        body.insert("model".to_owned(), self.settings.model.as_str().into());
        body.insert(
            "messages".to_owned(),
            chat.messages.iter().map(message).collect(),
        );
        body.extend(sampling.clone());
        if self.settings.seed {
            let [a, b, c, d, ..] = seed;
            body.insert(
                "seed".to_owned(),
                (u32::from_le_bytes([a, b, c, d]) >> 1).into(),
            );
        }
        body.extend(self.settings.extra.clone());
        let format = chat
            .choices
            .as_deref()
            .filter(|_| self.structured.load(Ordering::Relaxed));
        let mut format = format.and_then(|choices| response_format(choices, &body));
        let asked_for_format = format.is_some();
        let mut tries = 1;
        let cause = loop {
            let mut body = body.clone();
            body.extend(
                format
                    .clone()
                    .map(|format| ("response_format".to_owned(), format)),
            );
            let late = || {
                Err(Fault::Passing(
                    "no answer within `timeout`".to_owned(),
                    None,
                ))
            };
            match within(self.settings.timeout, self.attempt(&body))
                .await
                .unwrap_or_else(late)
            {
                Ok(completion) => {
                    self.structured
                        .fetch_and(format.is_some() || !asked_for_format, Ordering::Relaxed);
                    return Ok(completion);
                }
                Err(Fault::Rejected(_)) if format.is_some() => format = None,
                Err(Fault::Passing(cause, _))
                    if format.is_some() && cause.contains("response_format") =>
                {
                    format = None
                }
                Err(Fault::Passing(cause, Some(wait))) if wait > LONGEST_WAIT => {
                    break format!("{cause}; it asks for a wait of {wait:?}");
                }
                Err(Fault::Passing(cause, wait)) if tries <= self.settings.retries => {
                    let backoff = (BACKOFF[0] * (1 << (tries - 1).min(8))).min(BACKOFF[1]);
                    self.wait(wait.unwrap_or(backoff), &cause).await;
                    tries += 1;
                }
                Err(Fault::Passing(cause, _)) => break format!("{cause} ({tries} tries)"),
                Err(Fault::Rejected(cause) | Fault::Lasting(cause)) => break cause,
            }
        };
        Err(Error::Failure(format!("{}: {cause}", self.name())))
    }

    fn name(&self) -> String {
        self.hide_secrets(&format!(
            "{}{}",
            self.url.origin().ascii_serialization(),
            self.url.path()
        ))
    }

    fn hide_secrets(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "(the key)");
        self.secrets.iter().fold(text.to_owned(), hide)
    }

    async fn wait(&self, wait: Duration, cause: &str) {
        let announces = wait >= NOTICEABLE_WAIT && !self.announced.swap(true, Ordering::Relaxed);
        if announces {
            let seconds = wait.as_secs_f64();
            (self.settings.notify)(&format!(
                "waiting {seconds:.0} s to retry {}: {cause}",
                self.name()
            ));
        }
        tokio::time::sleep(wait).await;
        self.announced.fetch_and(!announces, Ordering::Relaxed);
    }

    async fn attempt(&self, body: &Map<String, Value>) -> std::result::Result<Completion, Fault> {
        let lost = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            });
            Fault::Passing(
                causes.last().map_or(String::new(), ToString::to_string),
                None,
            )
        };
        let request = self.client.post(self.url.clone()).json(body);
        let mut response = request.send().await.map_err(lost)?;
        let status = response.status();
        let wait = response.headers().get(RETRY_AFTER);
        let wait = wait.and_then(|value| retry_after(value.to_str().ok()?));
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            bytes.extend(chunk);
            if bytes.len() > LARGEST_BODY {
                return Err(Fault::Lasting(format!(
                    "its answer is larger than {} MiB",
                    LARGEST_BODY >> 20
                )));
            }
        }
        let answer = match serde_json::from_slice(&bytes) {
            Err(error) if error.to_string().starts_with("recursion limit") => {
                return Err(Fault::Lasting(
                    "its answer is nested over 128 deep".to_owned(),
                ));
            }
            answer => answer.unwrap_or_default(),
        };
        if let Some(mut completion) = completion::read(status, &answer) {
            if completion.finish == Finish::Withheld {
                completion.text = self.hide_secrets(&completion.text);
            }
            return Ok(completion);
        }
        let text = self.hide_secrets(&String::from_utf8_lossy(&bytes));
        let cause = format!(
            "status {status}, and no chat completion: {:.300}",
            text.trim()
        );
        Err(match status {
            StatusCode::BAD_REQUEST
            | StatusCode::UNPROCESSABLE_ENTITY
            | StatusCode::NOT_IMPLEMENTED => Fault::Rejected(cause),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Fault::Passing(cause, wait)
            }
            _ if status.is_server_error() || status.is_success() => Fault::Passing(cause, wait),
            _ => Fault::Lasting(cause),
        })
    }
}

fn message(message: &ChatMessage) -> Value {
    let mut sent = json!({"role": message.role, "content": message.content});
    for (name, value) in message.extra.iter().flat_map(|extra| extra.iter()) {
        sent[name] = value.clone();
    }
    // Data sets often have a call's arguments as an object, and the API takes their JSON.
    for call in sent
        .get_mut("tool_calls")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if let Some(arguments @ Value::Object(_)) = call.pointer_mut("/function/arguments") {
            *arguments = arguments.to_string().into();
        }
    }
    sent
}

/// Asks for one of the choices as JSON, unless the limit on tokens leaves no room for that.
fn response_format(choices: &[String], body: &Map<String, Value>) -> Option<Value> {
    let longest = choices.iter().map(String::len).max()?;
    let mut limits = ["max_tokens", "max_completion_tokens"]
        .into_iter()
        .filter_map(|key| body.get(key)?.as_u64());
    let schema = json!({
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": choices}},
        "required": ["answer"],
        "additionalProperties": false,
    });
    let format = json!({"type": "json_schema", "json_schema": {"name": "choice", "strict": true, "schema": schema}});
    limits
        .all(|limit| limit >= (longest + JSON_TOKENS) as u64)
        .then_some(format)
}

/// The header holds seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until = || {
        Some(
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(value)
                .ok()?
                .duration_since(jiff::Timestamp::now()),
        )
    };
    let seconds = value
        .trim()
        .parse()
        .ok()
        .or_else(|| Some(until()?.as_secs_f64()))?;
    Duration::try_from_secs_f64(f64::max(seconds, 0.0)).ok()
}
