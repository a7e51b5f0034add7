//! Cuts a server's URL down to its scheme, host and port, because the rest may hold a key.

use toml::{Table, Value};

/// Stands for a URL whose host cannot be told from the rest.
const HIDDEN: &str = "(hidden)";

/// The URLs of a scenario's models.
#[derive(Default)]
pub struct Endpoints(Vec<String>);

impl Endpoints {
    pub fn of(scenario: &Table) -> Self {
        let models = scenario.get("models").and_then(Value::as_table);
        let urls = (models.into_iter().flatten())
            .filter_map(|(_, model)| model.get("endpoint")?.as_str())
            .filter(|url| url.contains("://"));
        let mut urls: Vec<_> = urls.map(|url| url.trim().to_owned()).collect();
        // One may start with another, and would lose only that start.
        urls.sort_by_key(|url| std::cmp::Reverse(url.len()));
        Self(urls)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Cuts the URLs on these servers. Others are part of what a prompt or a reply says.
    pub fn cut(&self, text: &str) -> String {
        let origins: Vec<_> = self.0.iter().map(|url| origin(url)).collect();
        let mut text = text.to_owned();
        for (url, origin) in self.0.iter().zip(&origins) {
            text = text.replace(url, origin);
        }
        cut_if(&text, |origin| origins.iter().any(|known| known == origin))
    }

    /// Cuts them wherever they are in a setting named `key`, and any URL that a program is given.
    pub fn cut_setting(&self, key: &str, value: &mut Value) {
        match value {
            Value::String(text) => {
                *text = match key.rsplit('.').next() {
                    Some("endpoint") if key.starts_with("models.") => origin(text),
                    Some("command" | "mcp") => cut_all(&self.cut(text)),
                    _ if key.starts_with("models.") => cut_all(&self.cut(text)),
                    _ => self.cut(text),
                }
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.cut_setting(key, item)),
            Value::Table(table) => table
                .iter_mut()
                .for_each(|(name, item)| self.cut_setting(&format!("{key}.{name}"), item)),
            _ => {}
        }
    }

    /// Cuts those in a `--set` option, whose value is TOML or else bare text.
    pub fn cut_option(&self, option: &str) -> String {
        let Some((key, written)) = option.split_once('=') else {
            return cut_all(option);
        };
        let parsed = written.trim().parse::<Value>().ok();
        let original = parsed.clone().unwrap_or_else(|| written.into());
        let mut value = original.clone();
        self.cut_setting(&key.replace(['"', '\'', ' '], ""), &mut value);
        cut_all(&match value {
            _ if value == original => option.to_owned(),
            Value::String(text) if parsed.is_none() => format!("{key}={text}"),
            _ => format!("{key}={value}"),
        })
    }
}

/// Cuts every URL in `text`.
pub fn cut_all(text: &str) -> String {
    cut_if(text, |_| true)
}

fn cut_if(mut text: &str, wanted: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    while let Some(mark) = text.find("://") {
        let before = text[..mark].trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let length = text[mark..].find(|c: char| c.is_whitespace() || "\"'`<>".contains(c));
        let end = length.map_or(text.len(), |length| mark + length);
        let url = &text[before.len()..end];
        let origin = origin(url);
        kept += before;
        kept += if wanted(&origin) { &origin } else { url };
        text = &text[end..];
    }
    kept + text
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
        let plain = port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
            && scheme.chars().all(|c| c.is_ascii_alphabetic());
        plain.then(|| format!("{scheme}://{server}"))
    };
    parts().unwrap_or_else(|| HIDDEN.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_keeps_only_the_scheme_host_and_port() {
        for (value, kept) in [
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
            let cut = Endpoints::default().cut_option(&option);
            assert_eq!(cut, format!("models.m.endpoint={kept}"));
        }
    }
}
