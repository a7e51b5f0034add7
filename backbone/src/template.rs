//! A model's chat template, rendered as transformers renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::{Map, json};

pub(crate) struct Template {
    environment: Environment<'static>,
    /// `bos_token` and the like, and what the user has set.
    tokens: Map<String, serde_json::Value>,
}

const NAME: &str = "chat template";
/// Far above any real template on any prompt that fits a context; a runaway one ends.
const FUEL: u64 = 50_000_000;

impl Template {
    pub fn new(source: &str, tokens: Map<String, serde_json::Value>) -> Result<Self, Error> {
        let mut environment = Environment::new();
        let mut syntax = SyntaxConfig::builder();
        environment.set_syntax(syntax.trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<(), Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, jiff::Timestamp::now())
                .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        environment.add_filter("tojson", tojson);
        // transformers' marker for assistant text prints its body and nothing else.
        let marker = regex::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
            .expect("the pattern is valid");
        environment.add_template_owned(
            NAME,
            marker.replace_all(source, "${1}${2}with${3}").into_owned(),
        )?;
        Ok(Self {
            environment,
            tokens,
        })
    }

    /// Refuses a name that the template never mentions, which could have no effect.
    pub fn set(&mut self, values: &Map<String, serde_json::Value>) -> Result<(), String> {
        let template = self
            .environment
            .get_template(NAME)
            .map_err(|e| e.to_string())?;
        if let Some(name) = values
            .keys()
            .find(|&name| !template.source().contains(name))
        {
            return Err(format!("the model's chat template does not use `{name}`"));
        }
        self.tokens.extend(values.clone());
        Ok(())
    }

    /// `messages` are pairs of a role and its content.
    pub fn render(&self, messages: &[(&str, String)]) -> Result<String, Error> {
        let mut context = self.tokens.clone();
        let messages = messages.iter();
        let messages = messages.map(|(role, content)| json!({"role": role, "content": content}));
        context.insert("messages".into(), messages.collect());
        context.insert("add_generation_prompt".into(), true.into());
        context.insert("tools".into(), json!(null));
        context.insert("documents".into(), json!(null));
        self.environment.get_template(NAME)?.render(Serde(context))
    }
}

/// minijinja's filter without its escaping of HTML characters, which transformers does not do.
fn tojson(value: &Value, indent: Option<Value>, options: Kwargs) -> Result<String, Error> {
    options.get::<Option<bool>>("ensure_ascii")?;
    let escaped = minijinja::filters::tojson(value, indent, options)?.to_string();
    // Split at escaped backslashes first: `\\u003c` is a backslash and five plain characters.
    let pieces = escaped.split(r"\\").map(|piece| {
        piece
            .replace(r"\u003c", "<")
            .replace(r"\u003e", ">")
            .replace(r"\u0026", "&")
            .replace(r"\u0027", "'")
    });
    Ok(pieces.collect::<Vec<_>>().join(r"\\"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str, content: &str) -> Result<String, Error> {
        Template::new(source, Map::new())?.render(&[("user", content.to_owned())])
    }

    #[test]
    fn tojson_matches_python() {
        let text = render("{{ messages | tojson }}", r"<a> & 'é' \u003c").unwrap();
        assert_eq!(
            text,
            r#"[{"role": "user", "content": "<a> & 'é' \\u003c"}]"#
        );
    }

    #[test]
    fn generation_markers_print_their_body() {
        let source = "a {%- generation %}{{ messages[0].content }}{% endgeneration -%} b";
        assert_eq!(render(source, "x").unwrap(), "axb");
    }

    #[test]
    fn a_template_can_refuse_a_chat() {
        let error = render("{{ raise_exception('no system role') }}", "").unwrap_err();
        assert!(error.to_string().contains("no system role"));
    }
}
