//! Tool calls and their results in a chat: as templates expect them, and as text for a template
//! that would leave them out.

use serde_json::{Map, Value, json};

use crate::Message;
use crate::template::Template;

const CALLS: &str = "tool_calls";

/// A message as transformers gives it to a template.
pub(crate) fn to_json(message: &Message) -> Result<Value, String> {
    let mut json = json!({"role": message.role, "content": message.content});
    for (key, value) in message.extra.into_iter().flatten() {
        // A table gives every message every field, and templates ask whether a field is there.
        if value.is_null() || key == "role" || key == "content" {
            continue;
        }
        if key != CALLS {
            json[key] = value.clone();
            continue;
        }
        let mut calls = match parsed(value) {
            Value::Array(calls) if calls.iter().all(Value::is_object) => calls,
            _ => return Err(format!("a message's `{CALLS}` must be a list of objects")),
        };
        for call in &mut calls {
            if let Some(arguments) = function(call).get_mut("arguments") {
                *arguments = parsed(arguments);
            }
        }
        if !calls.is_empty() {
            json[key] = calls.into();
        }
    }
    Ok(json)
}

/// OpenAI's API gives an object as a string of JSON.
fn parsed(value: &Value) -> Value {
    let inner = value
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    let inner = inner.filter(|inner: &Value| inner.is_object() || inner.is_array());
    inner.unwrap_or_else(|| value.clone())
}

/// The part of a call that has its name and arguments.
fn function(call: &mut Value) -> &mut Value {
    match call["function"].is_object() {
        true => &mut call["function"],
        false => call,
    }
}

fn calls(message: &mut Value) -> impl Iterator<Item = &mut Value> {
    let calls = message.get_mut(CALLS).and_then(Value::as_array_mut);
    calls.into_iter().flatten().map(function)
}

fn append(text: &mut Value, separator: &str, more: &str) {
    *text = match text.as_str().unwrap_or_default() {
        "" => more.into(),
        before => format!("{before}{separator}{more}").into(),
    };
}

/// Moves into the messages' content the calls and the results that `template` would not show.
pub(crate) fn keep_visible(template: &Template, messages: &mut Vec<Value>) {
    let concerned = |message: &Value| message["role"] == "tool" || message.get(CALLS).is_some();
    if !messages.iter().any(concerned) {
        return;
    }
    let [shows_calls, shows_results] = shown(template, messages.clone());
    if !shows_calls {
        messages.iter_mut().for_each(write_calls);
    }
    if !shows_results {
        *messages = write_results(std::mem::take(messages));
    }
}

/// Whether the template shows every call, and every result: each is marked, and looked for.
fn shown(template: &Template, mut messages: Vec<Value>) -> [bool; 2] {
    const EDGE: char = '\u{fdd1}';
    let mut marks = [Vec::new(), Vec::new()];
    let mut mark = |kind: usize| {
        let name = format!("{kind}_{}", marks[kind].len());
        let mark = format!("{EDGE}{name}{EDGE}");
        marks[kind].push(name);
        mark
    };
    for message in &mut messages {
        for call in calls(message) {
            let mark = mark(0);
            append(&mut call["name"], "", &mark);
            if let Some(arguments) = call.get_mut("arguments").and_then(Value::as_object_mut) {
                arguments.insert("mark".to_owned(), mark.into());
            }
        }
        if message["role"] == "tool" {
            append(&mut message["content"], "", &mark(1));
        }
    }
    match template.render(&messages) {
        Ok(text) => {
            let found: std::collections::HashSet<&str> = text.split(EDGE).collect();
            marks.map(|marks| marks.iter().all(|mark| found.contains(mark.as_str())))
        }
        // One that knows of tools has its reasons, which rendering the chat will report.
        Err(_) => [template.mentions(CALLS); 2],
    }
}

fn write_calls(message: &mut Value) {
    let written: Vec<String> = calls(message).map(|call| spaced(call)).collect();
    for call in written {
        let call = format!("<tool_call>\n{call}\n</tool_call>");
        append(&mut message["content"], "\n", &call);
    }
    message
        .as_object_mut()
        .map(|fields| fields.shift_remove(CALLS));
}

/// A call as Python writes JSON, with its name first.
fn spaced(call: &Value) -> String {
    let mut fields = Map::new();
    for key in ["name", "arguments"] {
        fields.extend(call.get(key).map(|value| (key.to_owned(), value.clone())));
    }
    let call = if fields.len() == 2 {
        &fields.into()
    } else {
        call
    };
    // Line breaks within strings are escaped, so those that are left are the printer's.
    let lines = format!("{call:#}");
    let lines = lines.lines().map(str::trim_start);
    lines
        .map(|line| line.to_owned() + if line.ends_with(',') { " " } else { "" })
        .collect()
}

/// Results in a row become one message, since many templates make user and assistant take turns.
fn write_results(messages: Vec<Value>) -> Vec<Value> {
    let mut written: Vec<Value> = Vec::new();
    let mut follows_result = false;
    for message in messages {
        let is_result = message["role"] == "tool";
        let content = message["content"].as_str().unwrap_or_default();
        let content = match is_result {
            true => format!("<tool_response>\n{content}\n</tool_response>"),
            false => content.to_owned(),
        };
        match written.last_mut() {
            Some(last) if follows_result && (is_result || message["role"] == "user") => {
                append(&mut last["content"], "\n", &content);
            }
            _ if is_result => written.push(json!({"role": "user", "content": content})),
            _ => written.push(message),
        }
        follows_result = is_result;
    }
    written
}
