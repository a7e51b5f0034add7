//! How tools reach a model through its chat template.

use serde_json::{Value, json};

use super::template::ChatTemplate;
use super::tool_format::{CallFormat, python_json};

/// Where a chat template takes the tools' definitions from.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Variable,
    /// A field of the system message, as JSON text.
    SystemField,
    /// The template knows nothing of tools, so they are described in the system prompt.
    SystemText,
}

/// How one model is shown tools, and how it calls them.
#[derive(Clone, Copy)]
pub(crate) struct ToolConvention {
    place: Place,
    pub format: CallFormat,
}

impl ToolConvention {
    /// A fine-tuned model often has another family's template, so the template decides, and not the
    /// architecture.
    pub fn of(template: &ChatTemplate) -> Self {
        let has = |text| template.mentions(text);
        let (place, format) = match () {
            _ if !has("tools") => (Place::SystemText, CallFormat::Tagged),
            _ if has("<|tool|>") => (Place::SystemField, CallFormat::Phi),
            _ if has("<|tool_call|>") => (Place::Variable, CallFormat::Granite),
            _ if has("[TOOL_CALLS]") && has("[ARGS]") => (Place::Variable, CallFormat::MistralArgs),
            _ if has("[TOOL_CALLS]") => (Place::Variable, CallFormat::Mistral),
            _ if has("<tool_call>") && has("<function=") => (Place::Variable, CallFormat::Xml),
            _ if has("<tool_call>") => (Place::Variable, CallFormat::Tagged),
            _ if has("ipython") => (Place::Variable, CallFormat::Llama),
            _ => (Place::SystemText, CallFormat::Tagged),
        };
        Self { place, format }
    }

    /// Returns the value of the template's `tools`. If it has no use for that, the definitions go into
    /// `messages`.
    pub fn offer(self, definitions: Vec<Value>, messages: &mut Vec<Value>) -> Value {
        if self.place == Place::Variable {
            return definitions.into();
        }
        if messages
            .first()
            .is_none_or(|first| first["role"] != "system")
        {
            messages.insert(0, json!({"role": "system", "content": ""}));
        }
        let system = &mut messages[0];
        let functions = definitions
            .iter()
            .map(|tool| python_json(&tool["function"]));
        let functions: Vec<_> = functions.collect();
        if self.place == Place::SystemField {
            system["tools"] = format!("[{}]", functions.join(", ")).into();
            return Value::Null;
        }
        let text = format!(
            "{}\n\nYou can call these tools:\n{}\n\nTo call one, reply with:\n<tool_call>\n\
             {{\"name\": NAME, \"arguments\": {{...}}}}\n</tool_call>",
            system["content"].as_str().unwrap_or_default(),
            functions.join("\n")
        );
        system["content"] = text.trim_start().into();
        Value::Null
    }
}
