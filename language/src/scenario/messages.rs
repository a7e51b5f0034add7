//! A chat's messages, made from templates and from the lists of messages that data sets hold.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;
use serde_json::Map;

use super::names::Bound;
use super::rules::ChatFormulas;
use crate::expr::{Failure, describe, from_json, items};

/// Each chat role, and the other names that OpenAI's and ShareGPT's formats have for it.
const ROLES: [(&str, &[&str]); 4] = [
    ("system", &["developer"]),
    ("user", &["human"]),
    (
        "assistant",
        &["gpt", "chatgpt", "bot", "model", "ai", "function_call"],
    ),
    ("tool", &["function", "observation", "ipython"]),
];

/// What chat templates and servers read of a message, besides its role and its content.
const EXTRA: [&str; 4] = ["tool_calls", "tool_call_id", "name", "reasoning_content"];

/// One message of a chat.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Message {
    /// `"system"`, `"user"`, `"assistant"` or `"tool"`.
    pub role: &'static str,
    /// The rendered text.
    pub content: String,
    /// Its other fields, such as `tool_calls`, if it has any.
    pub extra: Option<Arc<Map<String, serde_json::Value>>>,
}

impl Message {
    pub(crate) fn new(role: &'static str, content: String) -> Message {
        Message {
            role,
            content,
            extra: None,
        }
    }
}

/// Checkpoints key the moving baselines of `by = ["state"]` by this text, so it must not change.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = f.debug_struct("Message");
        message.field("role", &self.role);
        message.field("content", &self.content);
        if let Some(extra) = &self.extra {
            message.field("extra", extra);
        }
        message.finish()
    }
}

/// What a role is shown, before any history.
pub(crate) struct RenderedChat {
    pub(crate) system: Option<Message>,
    /// The listed messages, and then the prompt.
    pub(crate) own: Vec<Message>,
    /// The assistant's messages that the list ended with: the data set's own answer.
    pub(crate) answer: Vec<Message>,
}

/// Renders a chat. `value` evaluates one of its formulas, and `fail` makes the error for one.
pub(crate) fn render_chat<E>(
    chat_formulas: &ChatFormulas,
    value: impl Fn(&Bound) -> Result<Value, E>,
    fail: impl Fn(&Bound, Failure) -> E,
) -> Result<RenderedChat, E> {
    let render = |role, template: &Option<Bound>| {
        let content = template.as_ref().map(&value).transpose()?;
        Ok(content.map(|content| Message::new(role, content.to_string())))
    };
    let mut system = render("system", &chat_formulas.system)?;
    let mut own = Vec::new();
    let mut answer = Vec::new();
    if let Some(bound) = &chat_formulas.messages {
        own = parse_messages(&value(bound)?).map_err(|failure| fail(bound, failure))?;
        // Many chat templates take only one system message.
        if own[0].role == "system" {
            let given = own.remove(0);
            match &mut system {
                Some(own) => own.content = format!("{}\n\n{}", own.content, given.content),
                None => system = Some(given),
            }
        }
        if chat_formulas.prompt.is_none() && !own.is_empty() {
            let asked = own.iter().rposition(|message| message.role != "assistant");
            let cause = "these messages are all the assistant's, and so ask nothing";
            answer = own.split_off(asked.ok_or_else(|| fail(bound, cause.to_owned().into()))? + 1);
        }
    }
    own.extend(render("user", &chat_formulas.prompt)?);
    Ok(RenderedChat {
        system,
        own,
        answer,
    })
}

fn parse_messages(value: &Value) -> Result<Vec<Message>, Failure> {
    let numbered = (1..).zip(items(value)?);
    let messages = numbered
        .map(|(number, item)| {
            parse_message(&item).map_err(|cause| format!("message {number}: {cause}"))
        })
        .collect::<Result<Vec<_>, _>>()?;
    if messages.is_empty() {
        return Err("the list of messages is empty".to_owned().into());
    }
    Ok(messages)
}

/// The first of these fields that has a value. In a table, a missing field is present as `none`.
fn field(item: &Value, names: &[&str]) -> Option<Value> {
    let mut values = names.iter().flat_map(|name| item.get_attr(name));
    values.find(|value| !value.is_undefined() && !value.is_none())
}

fn parse_message(item: &Value) -> Result<Message, String> {
    let written = field(item, &["role", "from"]).ok_or_else(|| {
        format!(
            "expected `role` and `content`, or `from` and `value`, in {}",
            describe(item)
        )
    })?;
    let word = written.as_str().unwrap_or_default().trim().to_lowercase();
    let mut roles = ROLES.into_iter();
    let Some((role, _)) = roles.find(|(role, others)| *role == word || others.contains(&&*word))
    else {
        return Err(format!(
            "its `role` must be system, user, assistant or tool, not {}",
            describe(&written)
        ));
    };
    let mut extra = Map::new();
    for name in EXTRA {
        if let Some(value) = field(item, &[name]).filter(Value::is_true) {
            let value = serde_json::to_value(value).map_err(|error| error.to_string())?;
            extra.insert(name.to_owned(), value);
        }
    }
    // A CSV cell holds the calls as JSON text.
    if let Some(calls) = extra.get_mut("tool_calls")
        && let Some(text) = calls.as_str()
    {
        *calls = serde_json::from_str(text)
            .map_err(|error| format!("its `tool_calls` is not JSON: {error}"))?;
    }
    // OpenAI's older format has a single `function_call`. ShareGPT's has a message of that role,
    // whose text is the call.
    let mut content = field(item, &["content", "value"]);
    let call_in_text = content
        .as_ref()
        .filter(|_| word == "function_call")
        .and_then(|text| serde_json::from_str(text.as_str()?).ok());
    let call_in_text = call_in_text
        .filter(serde_json::Value::is_object)
        .map(from_json)
        .inspect(|_| content = None);
    if let Some(call) = field(item, &["function_call"]).or(call_in_text) {
        let calls = serde_json::json!([{"type": "function", "function": call}]);
        extra.entry("tool_calls").or_insert(calls);
    }
    let content = match content {
        // A tool's result can be any JSON.
        Some(result) if role == "tool" && text(&result).is_err() => {
            serde_json::to_string(&result).map_err(|error| error.to_string())?
        }
        None if extra.contains_key("tool_calls") => String::new(),
        content => text(&content.into())?,
    };
    Ok(Message {
        role,
        content,
        extra: (!extra.is_empty()).then(|| Arc::new(extra)),
    })
}

/// The text of a `content`, which is a string or a list of text parts.
fn text(content: &Value) -> Result<String, String> {
    let part = |part: Value| {
        let kind = field(&part, &["type"]).map(|kind| kind.to_string());
        match kind.as_deref() {
            None if part.as_str().is_some() => Ok(part.to_string()),
            None | Some("text" | "input_text" | "output_text") => field(&part, &["text"])
                .and_then(|text| text.as_str().map(str::to_owned))
                .ok_or_else(|| "a part of its `content` has no `text`".to_owned()),
            Some(other) => Err(format!(
                "its `content` has a part of type `{other}`, and only text can be shown to a model"
            )),
        }
    };
    match content.kind() {
        ValueKind::String => Ok(content.to_string()),
        ValueKind::Seq => content.try_iter().into_iter().flatten().map(part).collect(),
        _ => Err(format!(
            "its `content` must be a text or a list of text parts, not {}",
            describe(content)
        )),
    }
}
