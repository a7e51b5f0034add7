//! An endpoint's settings, and the URL, the headers and the secrets that follow from them.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// How to reach a server, and what to send it.
pub struct EndpointSettings {
    /// The part of the URL before `/chat/completions`.
    pub url: String,
    /// The same URL without any secret in it.
    pub public_url: String,
    pub model: String,
    /// The environment variable that holds the API key.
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
    /// This is called with a message for the user before each long wait.
    pub notify: Arc<dyn Fn(&str) + Send + Sync>,
}

impl EndpointSettings {
    pub(super) fn completions_url(&self) -> Result<Url> {
        let mut url = Url::parse(&self.url)
            .map_err(|error| Error::Input(format!("`endpoint` is not a URL: {error}")))?;
        let base = url
            .path()
            .trim_end_matches('/')
            .trim_end_matches("/chat/completions");
        url.set_path(&format!("{base}/chat/completions"));
        Ok(url)
    }

    /// The parts of the URL that `public_url` leaves out. A server may quote a query's value as it was
    /// written or decoded, so both forms are listed.
    pub(super) fn secrets_in(&self, url: &Url) -> Vec<String> {
        let mut secrets = Vec::new();
        for part in self.url.split(['/', '?', '&', '#']) {
            let value = part.split_once('=').map_or(part, |(_, value)| value);
            secrets.push(value.to_owned());
        }
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        secrets.retain(|part| part.len() > 3 && !self.public_url.contains(part));
        secrets
    }

    /// The headers of every request. Each value that comes from the environment is added to `secrets`.
    pub(super) fn header_map(&self, secrets: &mut Vec<String>) -> Result<HeaderMap> {
        let mut headers = self.headers.clone();
        if let Some(variable) = &self.key_env {
            let key = read_env("key_env", variable)?;
            headers.push((AUTHORIZATION.to_string(), format!("Bearer {key}")));
            secrets.push(key);
        }
        for (name, variable) in &self.header_env {
            let value = read_env("header_env", variable)?;
            headers.push((name.clone(), value.clone()));
            secrets.push(value);
        }
        let mut map = HeaderMap::new();
        for (name, value) in &headers {
            let invalid = || {
                Error::Input(format!(
                    "the header `{name}` has a character that a header cannot have"
                ))
            };
            map.append(
                HeaderName::try_from(name).map_err(|_| invalid())?,
                HeaderValue::try_from(value).map_err(|_| invalid())?,
            );
        }
        Ok(map)
    }
}

/// Reads the environment variable that the scenario's `key` names.
fn read_env(key: &str, variable: &str) -> Result<String> {
    let value = std::env::var(variable).unwrap_or_default();
    if !value.trim().is_empty() {
        return Ok(value.trim().to_owned());
    }
    // A name with lowercase letters may be the secret itself, written there by mistake.
    let which = if variable.contains(char::is_lowercase) {
        "that".to_owned()
    } else {
        format!("the {variable}")
    };
    Err(Error::Input(format!(
        "`{key}`: {which} environment variable is not set"
    )))
}
