//! A model behind an OpenAI-compatible server.

use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::patience::within;
use crate::{Chat, Error, Result, Sampling};

/// The first wait between tries, which doubles; and the longest that it grows to.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// A server that asks for a longer wait ends the run, which can be resumed later.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const LARGEST_BODY: usize = 16 << 20;

pub struct Endpoint {
    client: Client,
    url: Url,
    model: String,
    key: Option<String>,
    permits: Semaphore,
    timeout: Duration,
    retries: u32,
}

/// Why a try failed.
enum Fault {
    /// With the wait that the server asked for.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl Endpoint {
    pub fn new(
        url: &str,
        model: &str,
        key_env: Option<&str>,
        concurrency: usize,
        timeout: Duration,
        retries: u32,
    ) -> Result<Self> {
        let key = key_env.map(|name| {
            let key = std::env::var(name)
                .ok()
                .map(|key| key.trim().to_owned())
                .filter(|key| !key.is_empty());
            // A name with small letters may be the key itself.
            let shown = if name.contains(char::is_lowercase) {
                "that".to_owned()
            } else {
                format!("the {name}")
            };
            key.ok_or_else(|| {
                Error::Input(format!(
                    "`key_env`: {shown} environment variable is not set"
                ))
            })
        });
        let mut url = Url::parse(url)
            .map_err(|error| Error::Input(format!("`endpoint` is not a URL: {error}")))?;
        let base = url
            .path()
            .trim_end_matches('/')
            .trim_end_matches("/chat/completions");
        url.set_path(&format!("{base}/chat/completions"));
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .build();
        Ok(Self {
            client: client.map_err(|error| Error::Failure(error.to_string()))?,
            model: model.to_owned(),
            key: key.transpose()?,
            permits: Semaphore::new(concurrency),
            url,
            timeout,
            retries,
        })
    }

    pub(crate) async fn complete(
        &self,
        chat: &Chat,
        sampling: &Sampling,
        seed: [u8; 32],
    ) -> Result<String> {
        let messages = chat
            .messages
            .iter()
            .map(|(role, content)| json!({"role": role, "content": content}));
        let mut body = json!({
            "model": self.model,
            "messages": messages.collect::<Value>(),
            "temperature": sampling.temperature,
            "max_tokens": sampling.max_tokens,
            "top_p": sampling.truncation.map_or(1.0, |truncation| truncation.top_p),
            "seed": u32::from_le_bytes([seed[0], seed[1], seed[2], seed[3]]) >> 1,
        });
        if !sampling.stop.is_empty() {
            body["stop"] = json!(sampling.stop);
        }
        // Held through the waits too, so that a server that asks for less gets less.
        let _permit = self.permits.acquire().await;
        let mut tries = 1;
        let cause = loop {
            let late = || {
                Err(Fault::Passing(
                    "no answer within `timeout`".to_owned(),
                    None,
                ))
            };
            match within(self.timeout, self.attempt(&body))
                .await
                .unwrap_or_else(late)
            {
                Ok(text) => return Ok(text),
                Err(Fault::Passing(cause, Some(wait))) if wait > LONGEST_WAIT => {
                    break format!("{cause}; it asks for a wait of {wait:?}");
                }
                Err(Fault::Passing(_, wait)) if tries <= self.retries => {
                    tokio::time::sleep(
                        wait.unwrap_or((BACKOFF[0] * (1 << (tries - 1).min(8))).min(BACKOFF[1])),
                    )
                    .await;
                }
                Err(Fault::Passing(cause, _)) => break format!("{cause} ({tries} tries)"),
                Err(Fault::Lasting(cause)) => break cause,
            }
            tries += 1;
        };
        Err(Error::Failure(format!(
            "{}{}: {cause}",
            self.url.origin().ascii_serialization(),
            self.url.path()
        )))
    }

    async fn attempt(&self, body: &Value) -> std::result::Result<String, Fault> {
        let lost = |error: reqwest::Error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            });
            let cause = causes.last().map_or(String::new(), ToString::to_string);
            Fault::Passing(cause, None)
        };
        let mut request = self.client.post(self.url.clone()).json(body);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let mut response = request.send().await.map_err(lost)?;
        let (status, mut bytes) = (response.status(), Vec::new());
        let wait = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?));
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(lost)?
            .filter(|_| bytes.len() < LARGEST_BODY)
        {
            bytes.extend(chunk);
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = &answer["choices"][0]["message"];
        if status.is_success() && message.is_object() {
            // A refusal has no content, and is a reply that nothing can be read from.
            return Ok(message["content"].as_str().unwrap_or_default().to_owned());
        }
        // Some servers quote the key that they refuse.
        let text = String::from_utf8_lossy(&bytes);
        let text = self
            .key
            .as_ref()
            .map_or(text.to_string(), |key| text.replace(key, "(the key)"));
        let cause = format!(
            "status {status}, and no chat completion: {:.300}",
            text.trim()
        );
        let passing = matches!(
            status,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
        );
        Err(
            if passing || status.is_server_error() || status.is_success() {
                Fault::Passing(cause, wait)
            } else {
                Fault::Lasting(cause)
            },
        )
    }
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
