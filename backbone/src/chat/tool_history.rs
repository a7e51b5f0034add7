//! Writes tool calls and their results as text, for a chat template that would leave them out.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::message::{TOOL_CALLS, function_of};
use super::template::ChatTemplate;
use super::tool_format::{CallFormat, python_json};

fn calls(message: &mut Value) -> impl Iterator<Item = &mut Value> {
    let calls = message.get_mut(TOOL_CALLS).and_then(Value::as_array_mut);
    calls.into_iter().flatten().map(function_of)
}

fn append(text: &mut Value, separator: &str, more: &str) {
    *text = match text.as_str().unwrap_or_default() {
        "" => more.into(),
        before => format!("{before}{separator}{more}").into(),
    };
}

/// Moves the calls and results that `template` would not show into the messages' content.
pub(crate) fn inline_unsupported(
    template: &ChatTemplate,
    format: CallFormat,
    messages: &mut Vec<Value>,
) {
    let uses_tools =
        |message: &Value| message["role"] == "tool" || message.get(TOOL_CALLS).is_some();
    if !messages.iter().any(uses_tools) {
        return;
    }
    let [shows_calls, shows_results] = probe_template(template, messages.clone());
    if !shows_calls {
        for message in messages.iter_mut() {
            inline_calls(message, format);
        }
    }
    if !shows_results {
        *messages = inline_results(std::mem::take(messages));
    }
}

/// Whether the template shows every call, and whether it shows every result. To find out, this
/// adds a unique mark to each of them, renders the chat, and looks for the marks.
fn probe_template(template: &ChatTemplate, mut messages: Vec<Value>) -> [bool; 2] {
    const EDGE: char = '\u{fdd1}';
    const CALL: usize = 0;
    const RESULT: usize = 1;
    let mut marks = [Vec::new(), Vec::new()];
    let mut mark = |kind: usize| {
        let name = format!("{kind}_{}", marks[kind].len());
        let mark = format!("{EDGE}{name}{EDGE}");
        marks[kind].push(name);
        mark
    };
    for message in &mut messages {
        for call in calls(message) {
            let mark = mark(CALL);
            append(&mut call["name"], "", &mark);
            if let Some(arguments) = call.get_mut("arguments").and_then(Value::as_object_mut) {
                arguments.insert("mark".to_owned(), mark.into());
            }
        }
        if message["role"] == "tool" {
            append(&mut message["content"], "", &mark(RESULT));
        }
    }
    match template.render(&messages) {
        Ok(text) => {
            let found: HashSet<&str> = text.split(EDGE).collect();
            marks.map(|marks| marks.iter().all(|mark| found.contains(mark.as_str())))
        }
        // If a template that supports tools rejects this chat, leave the chat as it is, so that
        // rendering it reports the reason.
        Err(_) => [template.mentions(TOOL_CALLS); 2],
    }
}

fn inline_calls(message: &mut Value, format: CallFormat) {
    let inlined: Vec<String> = calls(message).map(|call| call_json(call)).collect();
    if !inlined.is_empty() {
        append(&mut message["content"], "\n", &format.write(&inlined));
    }
    if let Some(fields) = message.as_object_mut() {
        fields.shift_remove(TOOL_CALLS);
    }
}

/// A call on one line, with its name first.
fn call_json(call: &Value) -> String {
    let mut fields = Map::new();
    for key in ["name", "arguments"] {
        fields.extend(call.get(key).map(|value| (key.to_owned(), value.clone())));
    }
    match fields.len() {
        2 => python_json(&fields.into()),
        _ => python_json(call),
    }
}

/// Turns results into user messages. Consecutive ones are joined, because many templates require
/// the user and the assistant to alternate.
fn inline_results(messages: Vec<Value>) -> Vec<Value> {
    let mut inlined: Vec<Value> = Vec::new();
    let mut follows_result = false;
    for message in messages {
        let is_result = message["role"] == "tool";
        let content = message["content"].as_str().unwrap_or_default();
        let content = if is_result {
            format!("<tool_response>\n{content}\n</tool_response>")
        } else {
            content.to_owned()
        };
        match inlined.last_mut() {
            Some(last) if follows_result && (is_result || message["role"] == "user") => {
                append(&mut last["content"], "\n", &content);
            }
            _ if is_result => inlined.push(json!({"role": "user", "content": content})),
            _ => inlined.push(message),
        }
        follows_result = is_result;
    }
    inlined
}
