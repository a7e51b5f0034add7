//! The forms in which model families write a tool call, and reading calls out of a reply.

use serde_json::{Map, Value};

use super::tools::{ToolCall, ToolChoice, Tools};

/// What a Llama writes before a call of one of its built-in tools, and at times before any other.
const PYTHON_TAG: &str = "<|python_tag|>";
const END_OF_REASONING: &str = "</think>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallFormat {
    /// `<tool_call>{"name": ..., "arguments": ...}</tool_call>`, as in Qwen, Hermes and Granite 4.
    Tagged,
    /// `<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>`, as in
    /// Qwen3-Coder.
    Xml,
    /// The whole reply is `{"name": ..., "parameters": ...}`.
    Llama,
    /// `[TOOL_CALLS] [{"name": ..., "arguments": ...}]`
    Mistral,
    /// `[TOOL_CALLS]NAME[ARGS]{...}`
    MistralArgs,
    /// `<|tool_call|>[{"name": ..., "arguments": ...}]`
    Granite,
    /// As Granite's, and then `<|/tool_call|>`.
    Phi,
}

/// A reply, split into its text and its tool calls.
#[derive(Clone, Debug, PartialEq)]
pub struct ParsedReply {
    /// What comes before the first call. If a call is malformed, this is the whole reply.
    pub content: String,
    /// The error says, in words for the model, why a call cannot be read.
    pub calls: Result<Vec<ToolCall>, String>,
}

impl CallFormat {
    /// What stands before and after a call. Either may be missing from a reply.
    fn tags(self) -> [&'static str; 2] {
        match self {
            Self::Tagged | Self::Xml => ["<tool_call>", "</tool_call>"],
            Self::Llama => [PYTHON_TAG, "<|eom_id|>"],
            Self::Mistral | Self::MistralArgs => ["[TOOL_CALLS]", "</s>"],
            Self::Granite | Self::Phi => ["<|tool_call|>", "<|/tool_call|>"],
        }
    }

    /// The first words of a reply that must be a call.
    pub fn lead_in(self, choice: &ToolChoice) -> String {
        let arguments = "\", \"arguments\":";
        let [before_name, after_name] = match self {
            Self::Tagged => ["<tool_call>\n{\"name\": \"", arguments],
            Self::Xml => ["<tool_call>\n<function=", ">\n"],
            Self::Llama => ["{\"name\": \"", "\", \"parameters\":"],
            Self::Mistral => ["[TOOL_CALLS] [{\"name\": \"", arguments],
            Self::MistralArgs => ["[TOOL_CALLS]", "[ARGS]"],
            Self::Granite | Self::Phi => ["<|tool_call|>[{\"name\": \"", arguments],
        };
        match choice {
            ToolChoice::Auto => String::new(),
            ToolChoice::Required => before_name.to_owned(),
            ToolChoice::Named(name) => format!("{before_name}{name}{after_name}"),
        }
    }

    /// Calls as text, for a template that does not write them itself. Each is a line of JSON.
    pub fn write(self, calls: &[String]) -> String {
        let [open, close] = self.tags();
        match self {
            Self::Granite => format!("{open}[{}]", calls.join(", ")),
            Self::Phi => format!("{open}[{}]{close}", calls.join(", ")),
            _ => {
                let tagged = |call| format!("<tool_call>\n{call}\n</tool_call>");
                Vec::from_iter(calls.iter().map(tagged)).join("\n")
            }
        }
    }

    /// Where the first call starts. A call that the model only reasons about is none.
    fn first_call(self, text: &str) -> Option<usize> {
        let start = match text.rfind(END_OF_REASONING) {
            Some(end) if text.trim_start().starts_with("<think>") => end + END_OF_REASONING.len(),
            None if text.trim_start().starts_with("<think>") => return None,
            _ => 0,
        };
        let answer = &text[start..];
        let first_key = answer.trim_start().strip_prefix('{').map(str::trim_start);
        let is_call = |rest: &str| rest.starts_with("\"name\"") || rest.starts_with("\"type\"");
        if self == Self::Llama && first_key.is_some_and(is_call) {
            return Some(start);
        }
        answer.find(self.tags()[0]).map(|offset| start + offset)
    }

    /// The beginning of an unfinished reply that cannot turn out to be part of a call.
    pub fn settled_content<'t>(self, text: &'t str, tools: &Tools) -> &'t str {
        let may_be_call = self == Self::Llama && text.trim_start().starts_with('{');
        if may_be_call || tools.choice != ToolChoice::Auto {
            return "";
        }
        let open = self.tags()[0];
        without_beginning_of(text.split(open).next().unwrap_or_default(), open).trim_end()
    }

    pub fn parse(self, reply: &str, tools: &Tools) -> ParsedReply {
        let text = self.lead_in(&tools.choice) + reply;
        let Some(start) = self.first_call(&text) else {
            return ParsedReply {
                content: text,
                calls: Ok(Vec::new()),
            };
        };
        let [open, close] = self.tags();
        let rest = &text[start..];
        let bodies = rest.strip_prefix(open).unwrap_or(rest).split(open);
        let bodies = bodies.map(|body| body.split(close).next().unwrap_or_default().trim());
        let calls = bodies.map(|body| match self {
            Self::Xml => xml_call(body, tools).map(|call| vec![call]),
            Self::MistralArgs => named_call(body).map(|call| vec![call]),
            _ => json_calls(body),
        });
        let calls = calls.collect::<Result<Vec<_>, _>>();
        ParsedReply {
            content: match calls {
                Ok(_) => text[..start].trim_end().to_owned(),
                Err(_) => text.clone(),
            },
            calls: calls.map(|calls| calls.concat()),
        }
    }
}

/// `text` without the longest end that `pattern` starts with.
pub(crate) fn without_beginning_of<'t>(text: &'t str, pattern: &str) -> &'t str {
    let mut starts = text.len().saturating_sub(pattern.len())..text.len();
    let found = starts.find(|&at| text.get(at..).is_some_and(|end| pattern.starts_with(end)));
    &text[..found.unwrap_or(text.len())]
}

/// One call or a list of them. Llama puts a semicolon between two.
fn json_calls(body: &str) -> Result<Vec<ToolCall>, String> {
    let mut calls = Vec::new();
    let mut rest = body;
    while calls.is_empty() || rest.starts_with('{') {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let found = match values.next().ok_or("the tool call is empty")? {
            Ok(Value::Array(items)) if !items.is_empty() => items,
            Ok(value) => vec![value],
            Err(error) => return Err(format!("the tool call is not valid JSON: {error}")),
        };
        for call in &found {
            let arguments = call.get("arguments").unwrap_or(&call["parameters"]);
            calls.push(ToolCall::new(&call["name"], arguments)?);
        }
        rest = rest[values.byte_offset()..].trim_start_matches([';', ' ', '\n']);
    }
    Ok(calls)
}

fn named_call(body: &str) -> Result<ToolCall, String> {
    let (name, arguments) = body
        .split_once("[ARGS]")
        .ok_or("the tool call has no [ARGS]")?;
    let name = name.split("[CALL_ID]").next().unwrap_or_default();
    ToolCall::new(&name.trim().into(), &arguments.into())
}

fn xml_call(body: &str, tools: &Tools) -> Result<ToolCall, String> {
    let malformed = "a tool call must be <function=NAME>, each <parameter=KEY>VALUE</parameter>, \
                     and </function>";
    let inner = body.strip_prefix("<function=");
    let inner = inner.and_then(|inner| inner.strip_suffix("</function>")?.split_once('>'));
    let (name, parameters) = inner.ok_or(malformed)?;
    let mut functions = tools.definitions.iter().map(|tool| &tool["function"]);
    let function = functions.find(|function| function["name"] == name);
    let mut arguments = Map::new();
    for parameter in parameters.split("<parameter=").skip(1) {
        let parameter = parameter.trim_end().strip_suffix("</parameter>");
        let (key, text) = parameter
            .and_then(|parameter| parameter.split_once('>'))
            .ok_or(malformed)?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        // A value has no quotes, so only its schema tells a text from a number.
        let kind = function.map(|function| &function["parameters"]["properties"][key]["type"]);
        let value = match (kind.and_then(Value::as_str), text) {
            (Some("string"), _) => text.into(),
            (Some("boolean"), "True" | "False") => (text == "True").into(),
            _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        };
        arguments.insert(key.to_owned(), value);
    }
    ToolCall::new(&name.into(), &arguments.into())
}

impl ToolCall {
    /// `arguments` is an object, the JSON text of one, or null. The error is in words for the model.
    pub fn new(name: &Value, arguments: &Value) -> Result<Self, String> {
        let name = name.as_str().filter(|name| !name.is_empty());
        let name = name.ok_or("the tool call has no \"name\"")?.to_owned();
        let arguments = match arguments {
            Value::Null => Map::new().into(),
            Value::String(text) if text.trim().is_empty() => Map::new().into(),
            Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
            other => other.clone(),
        };
        match arguments {
            Value::Object(_) => Ok(Self { name, arguments }),
            _ => Err("the arguments of a tool call must be a JSON object".to_owned()),
        }
    }
}

/// JSON on one line, spaced as Python's `json.dumps` does.
pub(super) fn python_json(value: &Value) -> String {
    // Line breaks within strings are escaped, so the only ones left are the pretty-printer's.
    let lines = format!("{value:#}");
    let lines = lines.lines().map(str::trim_start);
    lines
        .map(|line| line.to_owned() + if line.ends_with(',') { " " } else { "" })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::CallFormat::*;
    use super::*;

    fn tools(choice: ToolChoice) -> Tools {
        let properties = json!({"a": {"type": "string"}, "b": {"type": "integer"}});
        let function = json!({"name": "f", "parameters": {"properties": properties}});
        Tools {
            definitions: vec![json!({"type": "function", "function": function})],
            choice,
        }
    }

    fn call() -> ToolCall {
        ToolCall::new(&"f".into(), &json!({"a": "1", "b": 2})).unwrap()
    }

    const JSON: &str = r#"{"name": "f", "arguments": {"a": "1", "b": 2}}"#;
    const XML: &str = "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n\
                       <parameter=b>\n2\n</parameter>\n</function>\n</tool_call>";

    fn two_calls() -> [(CallFormat, String); 7] {
        let tagged = format!("<tool_call>\n{JSON}\n</tool_call>");
        let llama = JSON.replace("arguments", "parameters");
        let named = r#"[TOOL_CALLS]f[ARGS]{"a": "1", "b": 2}"#;
        [
            (Tagged, format!("{tagged}\n{tagged}")),
            (Xml, format!("{XML}\n{XML}")),
            (Llama, format!("{llama}; {llama}")),
            (Mistral, format!("[TOOL_CALLS] [{JSON}, {JSON}]")),
            (MistralArgs, named.repeat(2)),
            (Granite, format!("<|tool_call|>[{JSON}, {JSON}]")),
            (Phi, format!("<|tool_call|>[{JSON}, {JSON}]<|/tool_call|>")),
        ]
    }

    #[test]
    fn each_format_is_read_whole_and_after_its_lead_in() {
        for (format, text) in two_calls() {
            for choice in [
                ToolChoice::Auto,
                ToolChoice::Required,
                ToolChoice::Named("f".into()),
            ] {
                let reply = text.strip_prefix(&format.lead_in(&choice)).unwrap();
                let parsed = format.parse(reply, &tools(choice));
                assert_eq!(parsed.calls, Ok(vec![call(), call()]), "{format:?}");
                assert_eq!(parsed.content, "");
            }
        }
    }

    #[test]
    fn streamed_text_is_always_a_beginning_of_the_content() {
        let tools = tools(ToolChoice::Auto);
        for (format, calls) in two_calls() {
            for text in [format!("Wait é <b> [x]. \n{calls}"), calls] {
                let content = format.parse(&text, &tools).content;
                for (end, _) in text.char_indices() {
                    let settled = format.settled_content(&text[..end], &tools);
                    assert!(content.starts_with(settled), "{format:?}: {settled}");
                }
            }
        }
        assert_eq!(Tagged.settled_content("a <b> <tool", &tools), "a <b>");
    }

    #[test]
    fn a_malformed_call_keeps_the_whole_reply_and_says_why() {
        for (format, text, cause) in [
            (Tagged, "So <tool_call>{\"name\": \"f\", ", "not valid JSON"),
            (Tagged, "<tool_call></tool_call>", "is empty"),
            (Tagged, "<tool_call>[]</tool_call>", "no \"name\""),
            (Llama, r#"{"name": "f", "parameters": 3}"#, "JSON object"),
            (MistralArgs, "[TOOL_CALLS]f{}", "no [ARGS]"),
            (Xml, "<tool_call><function=f><parameter=a>1", "</function>"),
        ] {
            let parsed = format.parse(text, &tools(ToolChoice::Auto));
            assert_eq!(parsed.content, text);
            assert!(parsed.calls.unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn other_json_and_calls_in_reasoning_are_only_text() {
        let thought = format!("<think><tool_call>{JSON}</tool_call></think>No.");
        for (format, text) in [(Llama, r#"{"answer": 4}"#), (Tagged, &thought)] {
            let parsed = format.parse(text, &tools(ToolChoice::Auto));
            assert_eq!((&*parsed.content, parsed.calls), (text, Ok(Vec::new())));
        }
    }
}
