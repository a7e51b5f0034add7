//! A model behind an OpenAI-compatible server.

use std::time::Duration;

use serde_json::{Map, Value};
use url::Url;

use crate::config::{Cursor, ModelConfig};
use crate::error::Error;

/// Stands for each part of a URL that may be a secret, wherever the URL is stored or shown.
const REDACTED: &str = "REDACTED";

/// How to reach a model on a server.
#[derive(Clone, Debug, PartialEq)]
pub struct EndpointSettings {
    /// What comes before `/chat/completions`. It may hold a secret: see [`public_url`].
    pub url: String,
    /// The server's name for the model.
    pub model: String,
    /// The environment variable that holds the key.
    pub key_env: Option<String>,
    /// The most requests under way at once.
    pub concurrency: usize,
    /// How long one request may take.
    pub timeout: Duration,
    /// How many times a failed request is tried again.
    pub retries: u32,
    /// Whether each request has its sample's `seed`.
    pub seed: bool,
    /// More fields for each request.
    pub extra: Map<String, Value>,
    /// More headers, each a name and its value.
    pub headers: Vec<(String, String)>,
    /// More headers, each a name and the environment variable that holds its value.
    pub header_env: Vec<(String, String)>,
}

impl EndpointSettings {
    /// Whether the URL is a run folder's copy of one that had a secret.
    pub fn is_redacted(&self) -> bool {
        self.url.contains(REDACTED)
    }
}

/// The URL without what may be a secret: the values in its query, other than an API's version,
/// and any part of its path that looks like a token.
pub fn public_url(written: &str) -> String {
    let Ok(original) = Url::parse(written) else {
        return REDACTED.to_owned();
    };
    let is_token = |part: &str| {
        let mut words = part.split(|c: char| !c.is_ascii_alphanumeric());
        part.starts_with("sk-")
            || words.any(|word| {
                word.len() >= 16 || word.len() >= 12 && word.contains(|c: char| c.is_ascii_digit())
            })
    };
    let mut url = original.clone();
    let parts = original.path().split('/');
    let parts: Vec<_> = parts
        .map(|part| if is_token(part) { REDACTED } else { part })
        .collect();
    url.set_path(&parts.join("/"));
    url.set_fragment(None);
    url.set_query(None);
    for (name, value) in original.query_pairs() {
        match (&*name, &*value) {
            ("api-version" | "api_version" | "version", _) => {
                url.query_pairs_mut().append_pair(&name, &value)
            }
            (_, "") => url.query_pairs_mut().append_key_only(REDACTED),
            _ => url.query_pairs_mut().append_pair(&name, REDACTED),
        };
    }
    if url == original {
        written.to_owned()
    } else {
        url.into()
    }
}

pub(super) fn compile(model: &ModelConfig) -> Result<EndpointSettings, Error> {
    let url = model.endpoint.get()?.trim().to_owned();
    let is_plain = |url: Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    if !Url::parse(&url).is_ok_and(is_plain) {
        let cause = "`endpoint` must be a URL like \"http://localhost:8000/v1\", with any key left to `key_env`";
        return Err(model.endpoint.error(cause));
    }
    let extra = model.extra.try_map(|name, value| {
        check_extra_field(name, value)?;
        Ok(value.node()?.to_json())
    })?;
    let headers = model.headers.try_map(|name, value| {
        check_header(name, value)?;
        value.labeled(name).get()
    })?;
    let header_env = model
        .header_env
        .try_map(|_, value| value.labeled("header_env").get())?;
    Ok(EndpointSettings {
        url,
        model: model.source.text()?,
        concurrency: model.concurrency.get()?,
        timeout: model.timeout.get()?,
        retries: model.retries.get()?,
        seed: model.seed.get()?,
        key_env: model.key_env.optional()?,
        extra: extra.into_iter().collect(),
        headers: headers.into_iter().collect(),
        header_env: header_env.into_iter().collect(),
    })
}

fn check_extra_field(name: &str, entry: &Cursor) -> Result<(), Error> {
    const SECRET_ENDINGS: [&str; 6] = [
        "api_key",
        "apikey",
        "secret",
        "password",
        "_token",
        "authorization",
    ];
    let lower = name.to_lowercase();
    let cause = if matches!(name, "model" | "messages" | "stream" | "n") {
        format!("`extra` cannot set `{name}`")
    } else if SECRET_ENDINGS.iter().any(|end| lower.ends_with(end)) {
        format!(
            "`extra` is stored with the run, so it cannot hold `{name}`; use `key_env` or `header_env`"
        )
    } else {
        return Ok(());
    };
    Err(entry.key_place().error(cause))
}

fn check_header(name: &str, entry: &Cursor) -> Result<(), Error> {
    const SECRET_WORDS: [&str; 5] = ["auth", "key", "token", "secret", "cookie"];
    let lower = name.to_lowercase();
    if SECRET_WORDS.iter().any(|word| lower.contains(word)) {
        return Err(entry.key_place().error(format!(
            "`headers` are stored with the run; put `{name}` in `header_env`, which names an environment variable"
        )));
    }
    Ok(())
}
