//! The body of a request for a chat completion.

use serde_json::{Map, Value, json};

use super::settings::EndpointSettings;
use crate::{Chat, ChatMessage, ToolChoice};

/// How many tokens the JSON around a choice may take.
const JSON_OVERHEAD_TOKENS: usize = 16;

pub(super) type Body = Map<String, Value>;

/// `sampling` holds the role's sampling settings as fields of a request.
pub(super) fn body(
    settings: &EndpointSettings,
    chat: &Chat,
    sampling: &Body,
    seed: [u8; 32],
) -> Body {
    let messages = chat.messages.iter().map(message_to_json).collect();
    let mut body = Body::new();
    body.insert("model".to_owned(), settings.model.as_str().into());
    body.insert("messages".to_owned(), messages);
    if let Some(tools) = &chat.tools {
        body.insert("tools".to_owned(), tools.definitions.clone().into());
        let choice = match &tools.choice {
            ToolChoice::Auto => None,
            ToolChoice::Required => Some("required".into()),
            ToolChoice::Named(name) => {
                Some(json!({"type": "function", "function": {"name": name}}))
            }
        };
        body.extend(choice.map(|choice| ("tool_choice".to_owned(), choice)));
    }
    body.extend(sampling.clone());
    if settings.seed {
        // With 31 bits, the seed also fits a signed 32-bit integer.
        let seed = u32::from_le_bytes([seed[0], seed[1], seed[2], seed[3]]) >> 1;
        body.insert("seed".to_owned(), seed.into());
    }
    body.extend(settings.extra.clone());
    body
}

fn message_to_json(message: &ChatMessage) -> Value {
    let mut json = json!({"role": message.role, "content": message.content});
    for (name, value) in message.extra.as_deref().into_iter().flatten() {
        json[name] = value.clone();
    }
    // Data sets often hold a call's arguments as an object, whereas the API takes them as JSON text.
    if let Some(Value::Array(calls)) = json.get_mut("tool_calls") {
        for call in calls {
            if let Some(arguments @ Value::Object(_)) = call.pointer_mut("/function/arguments") {
                *arguments = arguments.to_string().into();
            }
        }
    }
    json
}

/// A `response_format` that asks for one of the choices as JSON. It is `None` if the body's limit on
/// tokens leaves no room for the JSON.
pub(super) fn response_format(choices: &[String], body: &Body) -> Option<Value> {
    let needed = choices.iter().map(String::len).max()? + JSON_OVERHEAD_TOKENS;
    for key in ["max_tokens", "max_completion_tokens"] {
        let limit = body.get(key).and_then(Value::as_u64);
        if limit.is_some_and(|limit| limit < needed as u64) {
            return None;
        }
    }
    let schema = json!({
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": choices}},
        "required": ["answer"],
        "additionalProperties": false,
    });
    Some(json!({
        "type": "json_schema",
        "json_schema": {"name": "choice", "strict": true, "schema": schema},
    }))
}
