//! A model's chat template, rendered as transformers renders it.

use std::collections::BTreeMap;

use minijinja::machinery::{Instructions, eval, make_string_output};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use serde_json::{Map, json};

use crate::bounds::{TEMPLATE_BYTES, too_large};
use crate::template_limits::{self, invalid};

pub(crate) struct Template {
    environment: Environment<'static>,
    code: Instructions<'static>,
    /// `bos_token` and the like, and what the user has set.
    values: Map<String, serde_json::Value>,
}

const NAME: &str = "chat template";
/// A prompt may be this many times as long as its messages, and [`TEMPLATE_BYTES`] more.
const GROWTH: usize = 4;

fn describe(error: Error) -> String {
    match error.kind() {
        ErrorKind::OutOfFuel => "the chat template does more work than the limit allows".to_owned(),
        _ => format!("the chat template fails: {error}"),
    }
}

impl Template {
    pub fn new(source: &str, mut values: Map<String, serde_json::Value>) -> Result<Self, String> {
        if source.len() as u64 > TEMPLATE_BYTES {
            return Err(too_large("the chat template", TEMPLATE_BYTES));
        }
        let mut environment = Environment::new();
        let mut syntax = SyntaxConfig::builder();
        let syntax = syntax.trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(describe)?);
        template_limits::install(&mut environment);
        environment.add_function("raise_exception", |message: String| -> Result<(), Error> {
            Err(invalid(format!("{message:.1000}")))
        });
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, jiff::Timestamp::now())
                .map_err(|error| invalid(error.to_string()))
        });
        environment.add_filter("tojson", tojson);
        // minijinja can loop over none, and templates ask this of `tools` before taking its length.
        environment.add_test("iterable", |value: &Value| {
            !value.is_none() && value.try_iter().is_ok()
        });
        // A model that reasons first would spend all of a usual `max_tokens` on that.
        values.insert("enable_thinking".to_owned(), false.into());
        // transformers' marker for assistant text prints its body and nothing else.
        let marker = regex::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
            .expect("the pattern is valid");
        // The instructions borrow their source, and a process opens few models.
        let source = marker
            .replace_all(source, "${1}${2}with${3}")
            .into_owned()
            .leak();
        Ok(Self {
            code: template_limits::compile(&environment, NAME, source).map_err(describe)?,
            environment,
            values,
        })
    }

    pub fn source(&self) -> &str {
        self.code.source()
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.source().contains(name)
    }

    /// Refuses a name that the template never mentions, which could have no effect.
    pub fn set(&mut self, values: &Map<String, serde_json::Value>) -> Result<(), String> {
        if let Some(name) = values.keys().find(|name| !self.mentions(name)) {
            return Err(format!("the model's chat template does not use `{name}`"));
        }
        self.values.extend(values.clone());
        Ok(())
    }

    pub fn render(&self, messages: &[serde_json::Value]) -> Result<String, String> {
        let mut context = self.values.clone();
        context.insert("messages".into(), messages.into());
        context.insert("add_generation_prompt".into(), true.into());
        context.insert("tools".into(), json!(null));
        context.insert("documents".into(), json!(null));
        let mut text = String::new();
        eval(
            &self.environment,
            &self.code,
            Serde(&context).into(),
            &BTreeMap::new(),
            &mut make_string_output(&mut text),
            AutoEscape::None,
        )
        .map_err(describe)?;
        let excess = text.len().saturating_sub(TEMPLATE_BYTES as usize);
        if excess > 0 && excess > GROWTH * serde_json::Value::Object(context).to_string().len() {
            return Err(too_large(
                "the text that the chat template adds",
                TEMPLATE_BYTES,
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
    template_limits::limit_indented(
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

/// Escapes all else, but for the noncharacters that mark our placeholders.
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
        Template::new(source, Map::new())?.render(&[json!({"role": "user", "content": content})])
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
