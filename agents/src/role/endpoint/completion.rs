//! What a server's answer says: a reply, that a filter withheld one, or neither.

use reqwest::StatusCode;
use serde_json::Value;

/// What servers call a content filter in an error's code or type, or as a reason to finish.
const CODES: &str = "content_filter content_policy responsibleaipolicyviolation moderation guardrail safety \
    prohibited_content blocklist recitation data_inspection_failed sensitive spii";
/// What they say of one in a message. The bare words above could be a model's name or a field's.
const PHRASES: [&str; 10] = [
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
/// Reasons to finish that are the server's fault.
const FAULTS: [&str; 3] = ["error", "abort", "insufficient_system_resource"];

/// A server's reply.
pub struct Completion {
    /// With any reasoning before it, in `<think>` tags.
    pub text: String,
    pub finish: Finish,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Finish {
    Stop,
    Length,
    /// The text is the model's refusal.
    Refusal,
    /// A filter stopped it, or it has no answer in it.
    Withheld,
}

fn names_a_filter(text: &str) -> bool {
    let text = text.to_lowercase();
    CODES.split(' ').any(|word| text.contains(word))
}

/// `None` if the answer is a failure.
pub(super) fn read(status: StatusCode, answer: &Value) -> Option<Completion> {
    // Google's server puts an error in a list.
    let answer = answer.get(0).unwrap_or(answer);
    let choice = &answer["choices"][0];
    let reason = choice["finish_reason"].as_str().unwrap_or_default();
    let error = [answer, choice]
        .into_iter()
        .map(|part| &part["error"])
        .find(|error| !error.is_null());
    let withheld = |text| Completion {
        text,
        finish: Finish::Withheld,
    };
    if !status.is_success() || error.is_some() || FAULTS.contains(&reason) {
        // Not the rest of the body, which can quote the prompt.
        let error = error.unwrap_or(answer);
        let message = [error, &error["message"], &error["detail"]]
            .into_iter()
            .find_map(Value::as_str);
        let message = message.unwrap_or_default();
        let mut codes = ["code", "type"]
            .into_iter()
            .filter_map(|field| error[field].as_str());
        let filtered = matches!(status.as_u16(), 200 | 400 | 403 | 422 | 451)
            && (codes.any(names_a_filter)
                || PHRASES
                    .iter()
                    .any(|phrase| message.to_lowercase().contains(phrase)));
        return filtered.then(|| withheld(message.to_owned()));
    }
    let message = &choice["message"];
    if !message.is_object() {
        let blocked = names_a_filter(reason) || answer["promptFeedback"]["blockReason"].is_string();
        return blocked.then(|| withheld(String::new()));
    }
    let content = texts(message, &["content"], &["text", "output_text"]);
    let refusal = texts(message, &["refusal"], &["refusal"]);
    let reasoning = texts(
        message,
        &["reasoning_content", "reasoning"],
        &["thinking", "reasoning"],
    );
    let calls = message["tool_calls"]
        .as_array()
        .filter(|calls| !calls.is_empty());
    let (text, finish) = match (reason, calls) {
        _ if names_a_filter(reason) => (content, Finish::Withheld),
        _ if !refusal.is_empty() => (content + &refusal, Finish::Refusal),
        ("refusal" | "length", _) if content.trim().is_empty() => (content, Finish::Withheld),
        ("refusal", _) => (content, Finish::Refusal),
        ("length" | "max_tokens", _) => (content, Finish::Length),
        (_, Some(_)) if content.is_empty() => (message["tool_calls"].to_string(), Finish::Stop),
        _ if content.is_empty() && !message["content"].is_string() => (content, Finish::Withheld),
        _ => (content, Finish::Stop),
    };
    let text = match reasoning.is_empty() {
        true => text,
        false => format!("<think>{}</think>{text}", reasoning.replace("</think>", "")),
    };
    Some(Completion { text, finish })
}

/// The first of these fields that is a text, or else the parts of the content of these types.
fn texts(message: &Value, fields: &[&str], types: &[&str]) -> String {
    if let Some(text) = fields.iter().find_map(|field| message[field].as_str()) {
        return text.to_owned();
    }
    let parts = message["content"].as_array().into_iter().flatten();
    let texts = parts.filter_map(|part| {
        let kind = part["type"].as_str().unwrap_or("text");
        let text = [part, &part["text"], &part[kind]]
            .into_iter()
            .find_map(Value::as_str);
        text.filter(|_| types.contains(&kind))
    });
    texts.collect()
}
