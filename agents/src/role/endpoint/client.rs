//! Sending a request until it succeeds, or until there is no hope that it will.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::{Client, Response, Url};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::request::{self, Body};
use super::response;
use super::settings::EndpointSettings;
use crate::process::with_timeout;
use crate::retry::{MAX_RETRY_AFTER, RequestError, backoff, retry_after};
use crate::role::completion::{Completion, FinishReason};
use crate::{Chat, Error, Result};

/// The user is told of any wait that is at least this long.
const MIN_ANNOUNCED_WAIT: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub struct Endpoint {
    settings: EndpointSettings,
    client: Client,
    url: Url,
    /// These must never be shown, even if the server quotes them.
    secrets: Vec<String>,
    permits: Semaphore,
    /// Whether to ask for a choice with a `response_format`. This is turned off once the server has
    /// refused a request with one and accepted it without.
    use_response_format: AtomicBool,
    /// Whether some request is in a wait that the user has been told of.
    wait_announced: AtomicBool,
}

impl Endpoint {
    pub fn new(settings: EndpointSettings) -> Result<Self> {
        let url = settings.completions_url()?;
        let mut secrets = settings.secrets_in(&url);
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(settings.header_map(&mut secrets)?)
            .build()
            .map_err(|error| Error::Failure(error.to_string()))?;
        Ok(Self {
            permits: Semaphore::new(settings.concurrency),
            use_response_format: AtomicBool::new(!settings.extra.contains_key("response_format")),
            wait_announced: AtomicBool::new(false),
            settings,
            client,
            url,
            secrets,
        })
    }

    /// `sampling` holds the role's sampling settings as fields of a request. Only a chat that is too long gives
    /// [`Error::Input`].
    pub(crate) async fn complete(
        &self,
        chat: &Chat,
        sampling: &Body,
        seed: [u8; 32],
    ) -> Result<Completion> {
        // The permit is held between tries too, so that a server that asks us to slow down gets fewer
        // requests.
        let _permit = self.permits.acquire().await;
        let body = request::body(&self.settings, chat, sampling, seed);
        let mut format = self.response_format(chat, &body);
        let mut format_refused = false;
        let mut tries = 1;
        let cause = loop {
            match self.attempt(&body, format.as_ref()).await {
                Ok(completion) => {
                    if format_refused {
                        self.use_response_format.store(false, Ordering::Relaxed);
                    }
                    return Ok(completion);
                }
                Err(error) if format.is_some() && error.may_concern_response_format() => {
                    format = None;
                    format_refused = true;
                }
                Err(RequestError::Transient(cause, Some(wait))) if wait > MAX_RETRY_AFTER => {
                    break format!("{cause}; it asks for a wait of {wait:?}");
                }
                Err(RequestError::Transient(cause, wait)) if tries <= self.settings.retries => {
                    self.wait(wait.unwrap_or(backoff(tries)), &cause).await;
                    tries += 1;
                }
                Err(RequestError::Transient(cause, _)) => break format!("{cause} ({tries} tries)"),
                Err(RequestError::Rejected(cause)) if response::is_context_full(&cause) => {
                    let name = self.name();
                    return Err(Error::Input(format!(
                        "the prompt does not fit the model's context at {name}: {cause}"
                    )));
                }
                Err(RequestError::Rejected(cause) | RequestError::Permanent(cause)) => break cause,
            }
        };
        Err(Error::Failure(format!("{}: {cause}", self.name())))
    }

    fn response_format(&self, chat: &Chat, body: &Body) -> Option<Value> {
        if !self.use_response_format.load(Ordering::Relaxed) {
            return None;
        }
        request::response_format(chat.choices.as_deref()?, body)
    }

    /// Tries once, within the time limit.
    async fn attempt(
        &self,
        body: &Body,
        format: Option<&Value>,
    ) -> std::result::Result<Completion, RequestError> {
        let mut body = body.clone();
        if let Some(format) = format {
            body.insert("response_format".to_owned(), format.clone());
        }
        let timed_out = || RequestError::Transient("no answer within `timeout`".to_owned(), None);
        with_timeout(self.settings.timeout, self.post(&body))
            .await
            .ok_or_else(timed_out)?
    }

    async fn post(&self, body: &Body) -> std::result::Result<Completion, RequestError> {
        let response = self.client.post(self.url.clone()).json(body).send().await?;
        let status = response.status();
        let wait = retry_after(response.headers());
        let bytes = read_body(response).await?;
        if let Some(mut completion) =
            response::parse(status, &parse_json(&bytes)?, body.contains_key("tools"))
        {
            if completion.finish_reason == FinishReason::Withheld {
                completion.text = self.redact(&completion.text);
            }
            return Ok(completion);
        }
        let text = self.redact(&String::from_utf8_lossy(&bytes));
        let cause = format!(
            "status {status}, and no chat completion: {:.300}",
            text.trim()
        );
        Err(RequestError::from_status(status, cause, wait))
    }

    /// Many requests often wait together, and only one of them tells the user.
    async fn wait(&self, wait: Duration, cause: &str) {
        let announce =
            wait >= MIN_ANNOUNCED_WAIT && !self.wait_announced.swap(true, Ordering::Relaxed);
        if announce {
            let seconds = wait.as_secs_f64();
            let name = self.name();
            (self.settings.notify)(&format!("waiting {seconds:.0} s to retry {name}: {cause}"));
        }
        tokio::time::sleep(wait).await;
        if announce {
            self.wait_announced.store(false, Ordering::Relaxed);
        }
    }

    /// The URL as messages show it.
    fn name(&self) -> String {
        let origin = self.url.origin().ascii_serialization();
        self.redact(&format!("{origin}{}", self.url.path()))
    }

    fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "(the key)");
        }
        text
    }
}

async fn read_body(mut response: Response) -> std::result::Result<Vec<u8>, RequestError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > MAX_RESPONSE_BYTES {
            return Err(RequestError::Permanent(format!(
                "its answer is larger than {} MiB",
                MAX_RESPONSE_BYTES >> 20
            )));
        }
    }
    Ok(bytes)
}

/// A body that is not JSON gives null, which holds no completion.
fn parse_json(bytes: &[u8]) -> std::result::Result<Value, RequestError> {
    match serde_json::from_slice(bytes) {
        Err(error) if error.to_string().starts_with("recursion limit") => Err(
            RequestError::Permanent("its answer is nested over 128 deep".to_owned()),
        ),
        parsed => Ok(parsed.unwrap_or_default()),
    }
}
