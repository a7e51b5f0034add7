//! Reading a request for a chat completion. A field that would change the reply, and that coevo does not
//! implement, is refused by name.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::error::ApiError;
use crate::{Chat, ChatMessage, ToolChoice, Tools};

const MAX_CHOICES: u64 = 128;
const MAX_TOOLS: usize = 128;
const MAX_STOP_STRINGS: usize = 16;
const MAX_STOP_BYTES: usize = 1000;

/// Fields that only label a request, or give hints that a model is free to pass over.
const WITHOUT_EFFECT: [&str; 10] = [
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prediction",
    "reasoning_effort",
    "verbosity",
];

type Result<T> = std::result::Result<T, ApiError>;

pub(super) struct ChatRequest {
    pub model: String,
    pub chat: Chat,
    pub n: usize,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
    pub seed: Option<i64>,
    /// If log-probabilities are wanted, how many alternatives to list for each token.
    pub logprobs: Option<usize>,
    /// How many of a reply's tool calls are passed on.
    pub max_tool_calls: usize,
    pub stream: bool,
    pub streams_usage: bool,
}

/// The fields of a request that have not been read yet. One that is null counts as absent.
pub(super) struct Fields(pub Map<String, Value>);

impl Fields {
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.shift_remove(name).filter(|value| !value.is_null())
    }

    fn read<T>(
        &mut self,
        name: &str,
        wanted: &str,
        parse: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || ApiError::invalid(name, format!("must be {wanted}"));
        self.take(name)
            .map(|value| parse(&value).ok_or_else(wrong))
            .transpose()
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.read(name, "true or false", Value::as_bool)
    }

    pub fn count(&mut self, name: &str, range: RangeInclusive<u64>) -> Result<Option<usize>> {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        let parse = |value: &Value| value.as_u64().filter(|count| range.contains(count));
        Ok(self.read(name, &wanted, parse)?.map(|count| count as usize))
    }

    fn number(&mut self, name: &str, max: f64) -> Result<Option<f64>> {
        let parse = |value: &Value| value.as_f64().filter(|number| (0.0..=max).contains(number));
        self.read(name, &format!("a number from 0 to {max}"), parse)
    }

    /// Takes a field that is supported only with the value that makes no difference.
    pub fn require_default(&mut self, name: &str, default: Value) -> Result<()> {
        match self.take(name) {
            Some(value)
                if value != default
                    && !(default.is_number() && value.as_f64() == default.as_f64()) =>
            {
                Err(ApiError::invalid(
                    name,
                    format!("is not supported, except as {default}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

impl ChatRequest {
    pub fn parse(mut fields: Fields) -> Result<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let model = fields.read("model", "a text", text)?;
        let max_tokens = fields.count("max_tokens", 1..=1 << 30)?;
        let top_logprobs = fields.count("top_logprobs", 0..=20)?;
        let logprobs = fields.flag("logprobs")?.unwrap_or(false);
        if top_logprobs > Some(0) && !logprobs {
            return Err(ApiError::invalid(
                "top_logprobs",
                "needs `logprobs` to be true",
            ));
        }
        let request = Self {
            model: model.ok_or_else(|| ApiError::invalid("model", "is missing"))?,
            chat: Chat {
                messages: parse_messages(fields.take("messages"))?,
                choices: None,
                tools: parse_tools(fields.take("tools"), fields.take("tool_choice"))?,
            },
            n: fields.count("n", 1..=MAX_CHOICES)?.unwrap_or(1),
            temperature: fields.number("temperature", 2.0)?,
            top_p: fields.number("top_p", 1.0)?,
            max_tokens: fields
                .count("max_completion_tokens", 1..=1 << 30)?
                .or(max_tokens),
            stop: parse_stop(fields.take("stop"))?,
            seed: fields.read("seed", "a whole number", Value::as_i64)?,
            logprobs: logprobs.then_some(top_logprobs.unwrap_or(0)),
            max_tool_calls: match fields.flag("parallel_tool_calls")? {
                Some(false) => 1,
                _ => usize::MAX,
            },
            stream: fields.flag("stream")?.unwrap_or(false),
            streams_usage: fields.take("stream_options").unwrap_or_default()["include_usage"]
                == true,
        };
        for (name, default) in [
            ("frequency_penalty", json!(0)),
            ("presence_penalty", json!(0)),
            ("logit_bias", json!({})),
            ("response_format", json!({"type": "text"})),
            ("modalities", json!(["text"])),
        ] {
            fields.require_default(name, default)?;
        }
        let mut unread = fields.0.iter().filter(|(_, value)| !value.is_null());
        match unread.find(|(name, _)| !WITHOUT_EFFECT.contains(&name.as_str())) {
            Some((name, _)) => Err(ApiError::invalid(name, "is not supported")),
            None => Ok(request),
        }
    }
}

fn parse_messages(messages: Option<Value>) -> Result<Vec<ChatMessage>> {
    let messages = messages.as_ref().and_then(Value::as_array);
    let messages = messages.filter(|messages| !messages.is_empty());
    let wrong = || ApiError::invalid("messages", "must be a list of one or more messages");
    let parse = |(index, message)| {
        parse_message(message)
            .map_err(|cause| ApiError::invalid(&format!("messages[{index}]"), cause))
    };
    messages
        .ok_or_else(wrong)?
        .iter()
        .enumerate()
        .map(parse)
        .collect()
}

fn parse_message(message: &Value) -> std::result::Result<ChatMessage, &'static str> {
    let role = match message["role"].as_str() {
        Some("system" | "developer") => "system",
        Some("user") => "user",
        Some("assistant") => "assistant",
        Some("tool") => "tool",
        _ => return Err("needs a `role` of system, developer, user, assistant or tool"),
    };
    let content = match &message["content"] {
        Value::String(text) => text.clone(),
        Value::Null if role == "assistant" => String::new(),
        Value::Array(parts) => {
            let texts = parts.iter().map(|part| part["text"].as_str());
            let texts: Option<Vec<_>> = texts.collect();
            texts
                .ok_or("has a part that is not text, and only text is supported")?
                .join("\n")
        }
        _ => return Err("needs a `content` that is a text or a list of text parts"),
    };
    let mut extra = Map::new();
    for name in ["tool_calls", "tool_call_id", "name", "reasoning_content"] {
        if !message[name].is_null() && message[name] != json!([]) {
            extra.insert(name.to_owned(), message[name].clone());
        }
    }
    Ok(ChatMessage {
        role,
        content,
        extra: (!extra.is_empty()).then(|| Arc::new(extra)),
    })
}

fn parse_tools(tools: Option<Value>, choice: Option<Value>) -> Result<Option<Arc<Tools>>> {
    let is_function =
        |tool: &Value| tool["type"] == "function" && tool["function"]["name"].is_string();
    let definitions = match tools {
        None => Vec::new(),
        Some(Value::Array(tools)) if tools.len() <= MAX_TOOLS && tools.iter().all(is_function) => {
            tools
        }
        Some(_) => {
            let cause =
                format!("must be a list of up to {MAX_TOOLS} named tools of type `function`");
            return Err(ApiError::invalid("tools", cause));
        }
    };
    let choice = choice.unwrap_or_else(|| "auto".into());
    let name = &choice["function"]["name"];
    let is_offered = definitions
        .iter()
        .any(|tool| tool["function"]["name"] == *name);
    let choice = match (choice.as_str(), name.as_str()) {
        (Some("none"), _) => return Ok(None),
        (Some("auto"), _) if definitions.is_empty() => return Ok(None),
        (Some("auto"), _) => ToolChoice::Auto,
        (Some("required"), _) if !definitions.is_empty() => ToolChoice::Required,
        (_, Some(name)) if is_offered => ToolChoice::Named(name.to_owned()),
        _ => {
            let cause = "must be none or auto, or else required or one of the request's `tools`";
            return Err(ApiError::invalid("tool_choice", cause));
        }
    };
    Ok(Some(Arc::new(Tools {
        definitions,
        choice,
    })))
}

fn parse_stop(stop: Option<Value>) -> Result<Vec<String>> {
    let items = match stop {
        Some(Value::Array(items)) => items,
        one => Vec::from_iter(one),
    };
    let text = |item: &Value| {
        let fits = |text: &&str| (1..=MAX_STOP_BYTES).contains(&text.len());
        item.as_str().filter(fits).map(str::to_owned)
    };
    let texts: Option<Vec<_>> = items.iter().map(text).collect();
    texts
        .filter(|texts| texts.len() <= MAX_STOP_STRINGS)
        .ok_or_else(|| {
            let cause =
                format!("must be up to {MAX_STOP_STRINGS} texts of 1 to {MAX_STOP_BYTES} bytes");
            ApiError::invalid("stop", cause)
        })
}
