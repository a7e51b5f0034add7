//! A chat message, and the form in which a chat template receives it.

use serde_json::{Map, Value, json};

pub(super) const TOOL_CALLS: &str = "tool_calls";

/// One message of a chat.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: &'a str,
    pub content: &'a str,
    /// Its other fields, such as `tool_calls`, `tool_call_id`, `name` and `reasoning_content`.
    pub extra: Option<&'a Map<String, Value>>,
}

impl Message<'_> {
    /// The message as transformers gives it to a template.
    pub(super) fn to_json(self) -> Result<Value, String> {
        let mut json = json!({"role": self.role, "content": self.content});
        for (key, value) in self.extra.into_iter().flatten() {
            // A data set gives every message every field, with nulls where it has no value. But
            // templates test whether a field is present, so those are dropped.
            if value.is_null() || key == "role" || key == "content" {
                continue;
            }
            if key != TOOL_CALLS {
                json[key] = value.clone();
                continue;
            }
            let calls = parse_tool_calls(value)?;
            if !calls.is_empty() {
                json[key] = calls.into();
            }
        }
        Ok(json)
    }
}

fn parse_tool_calls(value: &Value) -> Result<Vec<Value>, String> {
    let mut calls = match parse_if_json(value) {
        Value::Array(calls) if calls.iter().all(Value::is_object) => calls,
        _ => {
            return Err(format!(
                "a message's `{TOOL_CALLS}` must be a list of objects"
            ));
        }
    };
    for call in &mut calls {
        if let Some(arguments) = function_of(call).get_mut("arguments") {
            *arguments = parse_if_json(arguments);
        }
    }
    Ok(calls)
}

/// OpenAI's API gives objects as strings of JSON, whereas templates expect the objects.
fn parse_if_json(value: &Value) -> Value {
    value
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .filter(|parsed: &Value| parsed.is_object() || parsed.is_array())
        .unwrap_or_else(|| value.clone())
}

/// The part of a tool call that has its name and arguments.
pub(super) fn function_of(call: &mut Value) -> &mut Value {
    if call["function"].is_object() {
        &mut call["function"]
    } else {
        call
    }
}
