//! Redacts a server's URL down to its origin (scheme, host and port), because the rest may hold a key.

use toml::{Table, Value};

/// Stands for a URL whose host cannot be told from the rest.
const HIDDEN: &str = "(hidden)";

/// Redacts the URLs of a scenario's model servers.
#[derive(Default)]
pub struct Redactor {
    /// The longest comes first.
    endpoints: Vec<String>,
}

impl Redactor {
    pub fn new(scenario: &Table) -> Self {
        let models = scenario.get("models").and_then(Value::as_table);
        let urls = (models.into_iter().flatten())
            .filter_map(|(_, model)| model.get("endpoint")?.as_str())
            .filter(|url| url.contains("://"));
        let mut urls: Vec<_> = urls.map(|url| url.trim().to_owned()).collect();
        // One URL may be a prefix of another. Replacing it first would leave the rest of the other.
        urls.sort_by_key(|url| std::cmp::Reverse(url.len()));
        Self { endpoints: urls }
    }

    pub fn has_endpoints(&self) -> bool {
        !self.endpoints.is_empty()
    }

    /// Redacts the URLs on the model servers. Other URLs stay, as part of a prompt or a reply.
    pub fn redact(&self, text: &str) -> String {
        let origins: Vec<_> = self.endpoints.iter().map(|url| origin(url)).collect();
        let mut text = text.to_owned();
        for (url, origin) in self.endpoints.iter().zip(&origins) {
            text = text.replace(url, origin);
        }
        redact_urls_where(&text, |origin| origins.iter().any(|known| known == origin))
    }

    /// Redacts the scenario setting at the dotted `key`. In a model's settings and in a program's
    /// arguments, every URL is redacted.
    pub fn redact_setting(&self, key: &str, value: &mut Value) {
        match value {
            Value::String(text) => {
                *text = match key.rsplit('.').next() {
                    Some("endpoint") if key.starts_with("models.") => origin(text),
                    Some("command" | "mcp") => redact_all_urls(&self.redact(text)),
                    _ if key.starts_with("models.") => redact_all_urls(&self.redact(text)),
                    _ => self.redact(text),
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.redact_setting(key, item);
                }
            }
            Value::Table(table) => {
                for (name, item) in table {
                    self.redact_setting(&format!("{key}.{name}"), item);
                }
            }
            _ => {}
        }
    }

    /// Redacts a `--set` option, whose value is TOML or else bare text.
    pub fn redact_override(&self, option: &str) -> String {
        let Some((key, written)) = option.split_once('=') else {
            return redact_all_urls(option);
        };
        let parsed = written.trim().parse::<Value>().ok();
        let original = parsed.clone().unwrap_or_else(|| written.into());
        let mut value = original.clone();
        self.redact_setting(&key.replace(['"', '\'', ' '], ""), &mut value);
        redact_all_urls(&match value {
            _ if value == original => option.to_owned(),
            Value::String(text) if parsed.is_none() => format!("{key}={text}"),
            _ => format!("{key}={value}"),
        })
    }
}

/// Redacts every URL in `text`.
pub fn redact_all_urls(text: &str) -> String {
    redact_urls_where(text, |_| true)
}

/// Redacts the URLs whose origin `is_secret` accepts.
fn redact_urls_where(mut text: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let mut redacted = String::new();
    while let Some(separator) = text.find("://") {
        let before = text[..separator].trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let length = text[separator..].find(|c: char| c.is_whitespace() || "\"'`<>".contains(c));
        let end = length.map_or(text.len(), |length| separator + length);
        let url = &text[before.len()..end];
        let origin = origin(url);
        redacted += before;
        redacted += if is_secret(&origin) { &origin } else { url };
        text = &text[end..];
    }
    redacted + text
}

fn origin(url: &str) -> String {
    let parts = || {
        let (scheme, rest) = url.trim().split_once("://")?;
        let authority = rest.split(['/', '\\', '?', '#']).next()?;
        let server = (authority.rsplit('@').next()?)
            .split(|c: char| !c.is_alphanumeric() && !"-._:[]".contains(c))
            .next()?;
        // A password with a slash in it would pass for a port.
        let port = server.rsplit(']').next()?.split_once(':');
        let is_valid = port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
            && scheme.chars().all(|c| c.is_ascii_alphabetic());
        is_valid.then(|| format!("{scheme}://{server}"))
    };
    parts().unwrap_or_else(|| HIDDEN.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_keeps_only_the_scheme_host_and_port() {
        for (value, redacted) in [
            ("https://a.test:8443/v1/KEY", "https://a.test:8443"),
            ("http://a.test?key=KEY", "http://a.test"),
            ("http://a.test#KEY", "http://a.test"),
            ("http://a.test;KEY", "http://a.test"),
            ("http://me:KEY@a.test/v1", "http://a.test"),
            ("http://me:KEY/x@a.test/v1", HIDDEN),
            ("http://[::1]:80/v1?k=a b'KEY", "http://[::1]:80"),
            ("a.test/v1?key=KEY", HIDDEN),
            ("'http://a.test/KEY'", "\"http://a.test\""),
            (r#""http:\u002f/a.test/KEY""#, "\"http://a.test\""),
        ] {
            let option = format!("models.m.endpoint={value}");
            let shown = Redactor::default().redact_override(&option);
            assert_eq!(shown, format!("models.m.endpoint={redacted}"));
        }
    }
}
