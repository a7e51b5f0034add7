//! A model's chat template, rendered as transformers renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::{Map, json};

use super::template_limits::{self, CheckedTemplate, invalid};
use crate::io::read::{MAX_TEMPLATE_BYTES, too_large};

pub(crate) struct ChatTemplate {
    environment: Environment<'static>,
    compiled: CheckedTemplate,
    /// The template's variables: `bos_token` and the like, and those that the user has set.
    variables: Map<String, serde_json::Value>,
}

/// A prompt may be this many times as long as its messages, plus [`MAX_TEMPLATE_BYTES`].
const MAX_GROWTH: usize = 4;

fn describe(error: Error) -> String {
    match error.kind() {
        ErrorKind::OutOfFuel => "the chat template does more work than the limit allows".to_owned(),
        _ => format!("the chat template fails: {error}"),
    }
}

/// An environment with the settings and the functions that transformers gives a chat template.
fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    let syntax = syntax.trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax?);
    template_limits::install(&mut environment);
    environment.add_function("raise_exception", |message: String| -> Result<(), Error> {
        Err(invalid(format!("{message:.1000}")))
    });
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, jiff::Timestamp::now())
            .map_err(|error| invalid(error.to_string()))
    });
    environment.add_filter("tojson", tojson);
    // minijinja counts none as iterable, but templates use this test on `tools` before they take
    // its length.
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    Ok(environment)
}

impl ChatTemplate {
    pub fn new(
        source: &str,
        mut variables: Map<String, serde_json::Value>,
    ) -> Result<Self, String> {
        if source.len() as u64 > MAX_TEMPLATE_BYTES {
            return Err(too_large("the chat template", MAX_TEMPLATE_BYTES));
        }
        let environment = environment().map_err(describe)?;
        // A model that reasons first would spend all of a usual `max_tokens` on that.
        variables.insert("enable_thinking".to_owned(), false.into());
        // transformers marks assistant text with `{% generation %}`, which only prints its body.
        // `{% with %}` does the same.
        let marker = regex::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
            .expect("the pattern is valid");
        // The compiled template borrows its source. Leaking is fine, as a process opens few models.
        let source = marker
            .replace_all(source, "${1}${2}with${3}")
            .into_owned()
            .leak();
        Ok(Self {
            compiled: CheckedTemplate::compile(&environment, source).map_err(describe)?,
            environment,
            variables,
        })
    }

    pub fn source(&self) -> &str {
        self.compiled.source()
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.source().contains(name)
    }

    /// Refuses a name that the template never mentions, which could have no effect.
    pub fn set_variables(
        &mut self,
        variables: &Map<String, serde_json::Value>,
    ) -> Result<(), String> {
        if let Some(name) = variables.keys().find(|name| !self.mentions(name)) {
            return Err(format!("the model's chat template does not use `{name}`"));
        }
        self.variables.extend(variables.clone());
        Ok(())
    }

    /// A chat without tools, up to where the reply begins.
    pub fn render(&self, messages: &[serde_json::Value]) -> Result<String, String> {
        self.render_with(messages, &json!(null), true)
    }

    pub fn render_with(
        &self,
        messages: &[serde_json::Value],
        tools: &serde_json::Value,
        add_generation_prompt: bool,
    ) -> Result<String, String> {
        let mut context = self.variables.clone();
        context.insert("messages".into(), messages.into());
        context.insert("add_generation_prompt".into(), add_generation_prompt.into());
        context.insert("tools".into(), tools.clone());
        context.insert("documents".into(), json!(null));
        let text = self
            .compiled
            .render(&self.environment, Serde(&context).into())
            .map_err(describe)?;
        let excess = text.len().saturating_sub(MAX_TEMPLATE_BYTES as usize);
        if excess > 0 && excess > MAX_GROWTH * serde_json::Value::Object(context).to_string().len()
        {
            return Err(too_large(
                "the text that the chat template adds",
                MAX_TEMPLATE_BYTES,
            ));
        }
        Ok(text)
    }
}

/// minijinja's filter without its escaping of HTML characters, which transformers does not do.
fn tojson(value: &Value, indent: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let ascii = options.get::<Option<bool>>("ensure_ascii")?;
    let indent = indent
        .or(options.get("indent")?)
        .filter(|indent| !indent.is_none());
    template_limits::check_indented_size(
        value,
        indent.as_ref().and_then(Value::as_usize).unwrap_or(2),
    )?;
    let indent = indent.unwrap_or(false.into());
    let escaped = minijinja::filters::tojson(value, Some(indent), options)?.to_string();
    // Split at escaped backslashes first: `\\u003c` is a backslash and five plain characters.
    let pieces = escaped.split(r"\\").map(|piece| {
        piece
            .replace(r"\u003c", "<")
            .replace(r"\u003e", ">")
            .replace(r"\u0026", "&")
            .replace(r"\u0027", "'")
    });
    let text = pieces.collect::<Vec<_>>().join(r"\\");
    Ok(if ascii == Some(true) {
        to_ascii(&text)
    } else {
        text
    })
}

/// Escapes every character that is not ASCII, except the noncharacters that mark our placeholders.
fn to_ascii(json: &str) -> String {
    let escape = |unit: u16| match char::from_u32(unit.into()) {
        Some(kept @ ('\0'..='\x7f' | '\u{fdd0}'..='\u{fdef}')) => kept.to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str, content: &str) -> Result<String, String> {
        ChatTemplate::new(source, Map::new())?
            .render(&[json!({"role": "user", "content": content})])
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
    fn tojson_can_keep_to_ascii() {
        let text = render(
            "{{ messages[0].content | tojson(ensure_ascii=true) }}",
            "é🙂",
        );
        assert_eq!(text.unwrap(), r#""\u00e9\ud83d\ude42""#);
    }

    #[test]
    fn none_is_not_iterable() {
        let source = "{% for each in [tools, messages] if each is iterable %}x{% endfor %}";
        assert_eq!(render(source, "").unwrap(), "x");
    }

    #[test]
    fn generation_markers_print_their_body() {
        let source = "a {%- generation %}{{ messages[0].content }}{% endgeneration -%} b";
        assert_eq!(render(source, "x").unwrap(), "axb");
    }

    #[test]
    fn a_template_can_refuse_a_chat() {
        let error = render("{{ raise_exception('no system role') }}", "").unwrap_err();
        assert!(error.contains("no system role"));
    }
}
