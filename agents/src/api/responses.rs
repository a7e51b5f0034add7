//! `/v1/responses`, which the OpenAI Agents SDK calls by default. Nothing is stored, so a request must
//! hold its whole conversation. It is read as the chat completion that it amounts to.

use serde_json::{Value, json};

use super::answer::{Answer, AnswerFormat, Choice, random_id, unsent};
use super::error::ApiError;
use super::request::{ChatRequest, Fields};

pub(super) fn parse(mut fields: Fields) -> Result<ChatRequest, ApiError> {
    let instructions = fields.take("instructions");
    let mut messages =
        Vec::from_iter(instructions.map(|text| json!({"role": "system", "content": text})));
    match fields.take("input") {
        Some(text @ Value::String(_)) => messages.push(json!({"role": "user", "content": text})),
        Some(Value::Array(items)) => {
            for (index, item) in items.into_iter().enumerate() {
                add_item(&mut messages, item)
                    .map_err(|cause| ApiError::invalid(&format!("input[{index}]"), cause))?;
            }
        }
        _ => {
            return Err(ApiError::invalid(
                "input",
                "must be a text or a list of items",
            ));
        }
    }
    let format = &fields.take("text").unwrap_or_default()["format"]["type"];
    if !format.is_null() && format != "text" {
        return Err(ApiError::invalid(
            "text.format",
            "is not supported, except as text",
        ));
    }
    fields.take("reasoning");
    fields.require_default("include", json!([]))?;
    fields.require_default("truncation", json!("disabled"))?;
    fields.require_default("background", json!(false))?;
    for name in ["n", "logprobs", "messages"] {
        fields.require_default(name, Value::Null)?;
    }
    let tools = fields.take("tools").map(|tools| match tools {
        Value::Array(tools) => tools.into_iter().map(nest_function).collect(),
        other => other,
    });
    let renamed = [
        ("messages", Some(messages.into())),
        ("tools", tools),
        ("tool_choice", fields.take("tool_choice").map(nest_function)),
        (
            "max_tokens",
            fields
                .count("max_output_tokens", 1..=1 << 30)?
                .map(Value::from),
        ),
    ];
    for (name, value) in renamed {
        fields.0.insert(name.to_owned(), value.into());
    }
    ChatRequest::parse(fields)
}

/// The chat API has a function's fields one level further down.
fn nest_function(tool: Value) -> Value {
    match tool {
        Value::Object(mut function) => {
            let kind = function.shift_remove("type");
            function.retain(|_, value| !value.is_null());
            json!({"type": kind, "function": function})
        }
        other => other,
    }
}

fn add_item(messages: &mut Vec<Value>, item: Value) -> Result<(), &'static str> {
    match item["type"].as_str() {
        None | Some("message") => {
            messages.push(json!({"role": item["role"], "content": item["content"]}))
        }
        Some("function_call") => {
            let function = json!({"name": item["name"], "arguments": item["arguments"]});
            let call = json!({"id": item["call_id"], "type": "function", "function": function});
            match messages.last_mut() {
                Some(last) if last["role"] == "assistant" => match &mut last["tool_calls"] {
                    Value::Array(calls) => calls.push(call),
                    none => *none = json!([call]),
                },
                _ => messages.push(json!({"role": "assistant", "tool_calls": [call]})),
            }
        }
        Some("function_call_output") => messages.push(
            json!({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}),
        ),
        Some(_) => return Err("must be a message, a function_call or a function_call_output"),
    }
    Ok(())
}

pub(super) struct Responses {
    id: String,
    /// The fields that do not depend on the answer.
    head: Value,
    events_sent: usize,
    /// `None` until the message has been announced.
    bytes_sent: Option<usize>,
}

impl Responses {
    pub fn new(request: &ChatRequest) -> Self {
        let id = random_id(24);
        Self {
            head: json!({
                "id": format!("resp_{id}"),
                "object": "response",
                "created_at": jiff::Timestamp::now().as_second(),
                "model": request.model,
                "status": "in_progress",
                "output": [],
                "parallel_tool_calls": request.max_tool_calls > 1,
                "tool_choice": "auto",
                "tools": [],
            }),
            id,
            events_sent: 0,
            bytes_sent: None,
        }
    }

    fn message(&self, status: &str, content: Value) -> Value {
        let id = format!("msg_{}", self.id);
        json!({"id": id, "type": "message", "role": "assistant", "status": status, "content": content})
    }

    fn event(&mut self, kind: &str, mut fields: Value) -> String {
        fields["type"] = kind.into();
        fields["sequence_number"] = self.events_sent.into();
        self.events_sent += 1;
        format!("event: {kind}\ndata: {fields}\n\n")
    }

    /// An event about the message's one text.
    fn text_event(&mut self, kind: &str, name: &str, value: Value) -> String {
        let id = format!("msg_{}", self.id);
        let fields = json!({"item_id": id, "output_index": 0, "content_index": 0, name: value, "logprobs": []});
        self.event(kind, fields)
    }

    fn item_event(&mut self, kind: &str, index: usize, item: &Value) -> String {
        self.event(kind, json!({"output_index": index, "item": item}))
    }

    /// The events that end the stream.
    fn last_events(&mut self, answer: &Answer) -> String {
        let mut events = String::new();
        let response = self.whole(answer);
        for (index, item) in response["output"]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
        {
            if item["type"] == "message" {
                let part = &item["content"][0];
                events +=
                    &self.text_event("response.output_text.done", "text", part["text"].clone());
                events += &self.text_event("response.content_part.done", "part", part.clone());
            } else {
                let mut empty = item.clone();
                let arguments = std::mem::replace(&mut empty["arguments"], "".into());
                events += &self.item_event("response.output_item.added", index, &empty);
                for (kind, key) in [("delta", "delta"), ("done", "arguments")] {
                    let fields = json!({"item_id": item["id"], "output_index": index, "name": item["name"], key: arguments});
                    events +=
                        &self.event(&format!("response.function_call_arguments.{kind}"), fields);
                }
            }
            events += &self.item_event("response.output_item.done", index, item);
        }
        let kind = format!(
            "response.{}",
            response["status"].as_str().unwrap_or_default()
        );
        events + &self.event(&kind, json!({"response": response}))
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

fn has_message(choice: &Choice) -> bool {
    !choice.content.is_empty() || choice.finish_reason.is_some() && choice.tool_calls.is_empty()
}

impl AnswerFormat for Responses {
    fn whole(&self, answer: &Answer) -> Value {
        let choice = &answer.choices[0];
        let mut response = self.head.clone();
        let reason = match choice.finish_reason {
            Some("length") => Some("max_output_tokens"),
            reason => reason.filter(|reason| *reason == "content_filter"),
        };
        let status = reason.map_or("completed", |_| "incomplete");
        response["status"] = status.into();
        response["incomplete_details"] = reason.map(|reason| json!({"reason": reason})).into();
        let message =
            has_message(choice).then(|| self.message(status, json!([text_part(&choice.content)])));
        let calls = choice.tool_calls.iter().map(|(id, call)| {
            json!({
                "id": format!("fc_{id}"),
                "type": "function_call",
                "call_id": id,
                "name": call.name,
                "arguments": call.arguments.to_string(),
                "status": "completed",
            })
        });
        response["output"] = message.into_iter().chain(calls).collect();
        response["usage"] = json!({
            "input_tokens": answer.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": choice.tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.prompt_tokens + choice.tokens,
        });
        response
    }

    fn events(&mut self, answer: &Answer) -> String {
        let choice = &answer.choices[0];
        let mut events = String::new();
        if self.events_sent == 0 {
            events += &self.event("response.created", json!({"response": self.head}));
        }
        if has_message(choice) {
            if self.bytes_sent.is_none() {
                let empty = self.message("in_progress", json!([]));
                events += &self.item_event("response.output_item.added", 0, &empty);
                events += &self.text_event("response.content_part.added", "part", text_part(""));
            }
            let text = unsent(&choice.content, self.bytes_sent.get_or_insert(0));
            if !text.is_empty() {
                events += &self.text_event("response.output_text.delta", "delta", text.into());
            }
        }
        if answer.is_complete() {
            events += &self.last_events(answer);
        }
        events
    }

    fn error_event(&mut self, error: &ApiError) -> String {
        self.event("error", error.to_json()["error"].take())
    }
}
