//! Reading a server's response. It may hold a reply, say that a content filter withheld one, or neither.

use reqwest::StatusCode;
use serde_json::Value;

use crate::ToolCall;
use crate::role::completion::{Completion, FinishReason};

/// What servers call a content filter in an error's code or type, or in a finish reason.
const FILTER_CODES: &str = "content_filter content_policy responsibleaipolicyviolation moderation guardrail safety \
    prohibited_content blocklist recitation data_inspection_failed sensitive spii";
/// What they call one in an error's message. There, the single words above could also be the name of a
/// model or of a field.
const FILTER_PHRASES: [&str; 10] = [
    "content filter",
    "content_filter",
    "content policy",
    "content management policy",
    "content exists risk",
    "usage polic",
    "flagged",
    "safety system",
    "safety filter",
    "guardrail",
];
/// How OpenAI, vLLM, llama.cpp and Anthropic say that a prompt is too long.
const CONTEXT_PHRASES: [&str; 6] = [
    "context_length",
    "context length",
    "context window",
    "context size",
    "maximum model length",
    "prompt is too long",
];
/// The finish reasons that mean that the server failed.
const FAILURE_REASONS: [&str; 3] = ["error", "abort", "insufficient_system_resource"];

/// Returns `None` if the request failed.
pub(super) fn parse(status: StatusCode, body: &Value, has_tools: bool) -> Option<Completion> {
    let withheld = |text: &str| Completion {
        text: text.to_owned(),
        finish_reason: FinishReason::Withheld,
        tool_calls: Ok(Vec::new()),
    };
    // Google's server puts an error in a list.
    let body = body.get(0).unwrap_or(body);
    let choice = &body["choices"][0];
    let reason = choice["finish_reason"].as_str().unwrap_or_default();
    let error = [&body["error"], &choice["error"]]
        .into_iter()
        .find(|error| !error.is_null());
    if !status.is_success() || error.is_some() || FAILURE_REASONS.contains(&reason) {
        return filter_message(status, error.unwrap_or(body)).map(withheld);
    }
    if !choice["message"].is_object() {
        let blocked = is_filter_code(reason) || body["promptFeedback"]["blockReason"].is_string();
        return blocked.then(|| withheld(""));
    }
    Some(parse_message(&choice["message"], reason, has_tools))
}

/// The error's message, if the error comes from a content filter. The rest of the body is not searched,
/// because it can quote the prompt.
fn filter_message(status: StatusCode, error: &Value) -> Option<&str> {
    if !matches!(status.as_u16(), 200 | 400 | 403 | 422 | 451) {
        return None;
    }
    let message = first_string([error, &error["message"], &error["detail"]]).unwrap_or_default();
    let lowercase = message.to_lowercase();
    let has_phrase = FILTER_PHRASES
        .iter()
        .any(|phrase| lowercase.contains(phrase));
    let has_code = |field: &str| error[field].as_str().is_some_and(is_filter_code);
    (has_phrase || has_code("code") || has_code("type")).then_some(message)
}

pub(super) fn is_context_full(refusal: &str) -> bool {
    CONTEXT_PHRASES
        .iter()
        .any(|phrase| refusal.contains(phrase))
}

fn is_filter_code(text: &str) -> bool {
    let text = text.to_lowercase();
    FILTER_CODES.split(' ').any(|code| text.contains(code))
}

fn parse_message(message: &Value, reason: &str, has_tools: bool) -> Completion {
    let content = text_of(message, &["content"], &["text", "output_text"]);
    let refusal = text_of(message, &["refusal"], &["refusal"]);
    let reasoning = text_of(
        message,
        &["reasoning_content", "reasoning"],
        &["thinking", "reasoning"],
    );
    let calls = &message["tool_calls"];
    let has_calls = calls.as_array().is_some_and(|calls| !calls.is_empty());
    let (mut text, finish_reason) = match reason {
        _ if is_filter_code(reason) => (content, FinishReason::Withheld),
        _ if !refusal.is_empty() => (content + &refusal, FinishReason::Refusal),
        "refusal" | "length" if content.trim().is_empty() => (content, FinishReason::Withheld),
        "refusal" => (content, FinishReason::Refusal),
        "length" | "max_tokens" => (content, FinishReason::Length),
        _ if has_calls && has_tools => (content, FinishReason::Stop),
        _ if content.is_empty() && has_calls => (calls.to_string(), FinishReason::Stop),
        _ if content.is_empty() && !message["content"].is_string() => {
            (content, FinishReason::Withheld)
        }
        _ => (content, FinishReason::Stop),
    };
    if !reasoning.is_empty() {
        text = format!("<think>{}</think>{text}", reasoning.replace("</think>", ""));
    }
    let offered = calls.as_array().filter(|_| has_tools).into_iter().flatten();
    let tool_calls: Result<_, _> = offered
        .map(|call| ToolCall::new(&call["function"]["name"], &call["function"]["arguments"]))
        .collect();
    if tool_calls.is_err() {
        // The model must see what it got wrong.
        text += &calls.to_string();
    }
    Completion {
        text,
        finish_reason,
        tool_calls,
    }
}

/// The first of the message's `fields` that is a string. If none is, the parts of its content that have
/// one of the `part_types` are joined.
fn text_of(message: &Value, fields: &[&str], part_types: &[&str]) -> String {
    if let Some(text) = fields.iter().find_map(|field| message[field].as_str()) {
        return text.to_owned();
    }
    let mut text = String::new();
    for part in message["content"].as_array().into_iter().flatten() {
        let part_type = part["type"].as_str().unwrap_or("text");
        if part_types.contains(&part_type) {
            text += first_string([part, &part["text"], &part[part_type]]).unwrap_or_default();
        }
    }
    text
}

fn first_string(values: [&Value; 3]) -> Option<&str> {
    values.into_iter().find_map(Value::as_str)
}
