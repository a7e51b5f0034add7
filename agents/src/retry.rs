//! Which failed requests are worth sending again, and after how long.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A server that asks for a longer wait than this ends the run, which can be resumed later.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

/// Why one attempt at a request failed.
pub(crate) enum RequestError {
    /// The same request may succeed later. The server may have said how long to wait.
    Transient(String, Option<Duration>),
    /// The server will not take this request, but may take a simpler one.
    Rejected(String),
    Permanent(String),
}

impl RequestError {
    /// For a response that holds no completion.
    pub fn from_status(status: StatusCode, cause: String, wait: Option<Duration>) -> Self {
        match status {
            StatusCode::BAD_REQUEST
            | StatusCode::UNPROCESSABLE_ENTITY
            | StatusCode::NOT_IMPLEMENTED => Self::Rejected(cause),
            // OpenAI gives status 429 for an empty account too, which no wait mends.
            _ if cause.contains("insufficient_quota") => Self::Permanent(cause),
            StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {
                Self::Transient(cause, wait)
            }
            _ if status.is_server_error() || status.is_success() => Self::Transient(cause, wait),
            _ => Self::Permanent(cause),
        }
    }

    /// Whether the request's `response_format` may be what the server objects to.
    pub fn may_concern_response_format(&self) -> bool {
        match self {
            Self::Rejected(_) => true,
            Self::Transient(cause, _) => cause.contains("response_format"),
            Self::Permanent(_) => false,
        }
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        // The URL may have a secret in it.
        let error = error.without_url();
        let mut root_cause: &dyn std::error::Error = &error;
        while let Some(source) = root_cause.source() {
            root_cause = source;
        }
        Self::Transient(root_cause.to_string(), None)
    }
}

/// The wait after that many failed tries. It doubles with each.
pub(crate) fn backoff(tries: u32) -> Duration {
    let doublings = (tries - 1).min(8);
    (INITIAL_BACKOFF * (1 << doublings)).min(MAX_BACKOFF)
}

/// Reads OpenAI's `retry-after-ms`, or else `Retry-After`, which holds either seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let milliseconds = || {
        headers
            .get("retry-after-ms")?
            .to_str()
            .ok()?
            .trim()
            .parse::<f64>()
            .ok()
    };
    if let Some(milliseconds) = milliseconds() {
        return Duration::try_from_secs_f64(milliseconds / 1000.0).ok();
    }
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let seconds = match value.trim().parse::<f64>() {
        Ok(seconds) => seconds,
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(value).ok()?;
            date.duration_since(Timestamp::now()).as_secs_f64()
        }
    };
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}
