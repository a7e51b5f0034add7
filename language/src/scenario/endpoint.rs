//! A model behind an OpenAI-compatible server.

use std::time::Duration;

use serde_json::{Map, Value};
use url::Url;

use crate::document::{Data, Node, Section};
use crate::error::Error;

pub(super) const KEYS: [&str; 8] = [
    "key_env",
    "concurrency",
    "timeout",
    "retries",
    "seed",
    "extra",
    "headers",
    "header_env",
];

/// Stands for each part of a URL that may be a secret, wherever the URL is stored or shown.
const REDACTED: &str = "REDACTED";

/// How to reach a model on a server.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// What comes before `/chat/completions`. It may hold a secret: see [`public_url`].
    pub url: String,
    /// The server's name for the model.
    pub model: String,
    /// The environment variable that holds the key.
    pub key_env: Option<String>,
    /// The most requests under way at once.
    pub concurrency: usize,
    /// For one request.
    pub timeout: Duration,
    /// Tries after the first.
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

impl Endpoint {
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

/// No message quotes a value, which may be a key in the wrong place.
pub(super) fn read(model: &mut Section) -> Result<Endpoint, Error> {
    let url = model
        .require("endpoint")?
        .text("endpoint")?
        .trim()
        .to_owned();
    let plain = |url: Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    if !Url::parse(&url).is_ok_and(plain) {
        let cause = "`endpoint` must be a URL like \"http://localhost:8000/v1\", with any key left to `key_env`";
        return Err(model.error("endpoint", cause));
    }
    let key_env = model.get("key_env").map(|node| variable("key_env", node));
    let extra = model.each("extra", |name, node| match name {
        "model" | "messages" | "stream" | "n" => {
            Err(node.key.error(format!("`extra` cannot set `{name}`")))
        }
        _ if ["api_key", "apikey", "secret", "password", "_token", "authorization"].iter().any(|end| name.to_lowercase().ends_with(end)) => {
            Err(node.key.error(format!("`extra` is stored with the run, so it cannot hold `{name}`; use `key_env` or `header_env`")))
        }
        _ => Ok(to_json(node)),
    })?;
    let headers = model.each("headers", |name, node| {
        let lower = name.to_lowercase();
        match ["auth", "key", "token", "secret", "cookie"].iter().any(|word| lower.contains(word)) {
            true => Err(node.key.error(format!(
                "`headers` are stored with the run; put `{name}` in `header_env`, which names an environment variable"
            ))),
            false => Ok(node.text(name)?.to_owned()),
        }
    })?;
    let header_env = model.each("header_env", |_, node| variable("header_env", node))?;
    Ok(Endpoint {
        model: model.require("source")?.text("source")?.to_owned(),
        concurrency: model.count("concurrency", 8, 1..=4096)?,
        timeout: model.seconds("timeout", 60.0)?,
        retries: model.count("retries", 4, 0..=100)?,
        seed: model.optional_flag("seed")?,
        extra: extra.into_iter().collect(),
        headers: headers.into_iter().collect(),
        header_env: header_env.into_iter().collect(),
        key_env: key_env.transpose()?,
        url,
    })
}

/// The name of an environment variable.
pub(super) fn variable(key: &str, node: &Node) -> Result<String, Error> {
    let name = node.text(key)?;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        let cause = format!(
            "`{key}` takes the name of an environment variable, and not the key or another value"
        );
        return Err(node.place.error(cause).unquoted());
    }
    Ok(name.to_owned())
}

pub(super) fn to_json(node: &Node) -> Value {
    match &node.data {
        Data::Text(text) => text.as_str().into(),
        Data::Integer(whole) => i64::try_from(*whole).map_or((*whole as f64).into(), Value::from),
        Data::Float(number) => (*number).into(),
        Data::Boolean(value) => (*value).into(),
        Data::List(items) => items.iter().map(to_json).collect(),
        Data::Table { entries, .. } => entries
            .iter()
            .map(|(key, node)| (key.clone(), to_json(node)))
            .collect(),
    }
}
