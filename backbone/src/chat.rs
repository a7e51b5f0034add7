//! Messages to ids and ids to text. Only the chat template can write a special token.
//!
//! Where a message spells a special token, a placeholder stands for it while the template is
//! rendered. The special tokens left in the result are then the template's own; the spans between
//! them get their text back, and are encoded with no search for special tokens.

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::template::Template;
use crate::vocabulary::{Piece, Vocabulary};
use crate::{init, plain, tool_calls};

/// One message of a chat.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: &'a str,
    pub content: &'a str,
    /// Its other fields, such as `tool_calls`, `tool_call_id`, `name` and `reasoning_content`.
    pub extra: Option<&'a Map<String, Value>>,
}

/// Encloses a placeholder's number. Unicode keeps it for a program's internal use; where a message
/// holds one all the same, it gets a placeholder too.
const MARK: char = '\u{fdd0}';

pub(crate) struct Chat {
    pub vocabulary: Vocabulary,
    pub template: Template,
    /// Whether the template is the layout for a model that has none.
    pub plain: bool,
    /// Matches any special token, the longest first, or else the mark.
    spelled: Regex,
}

impl Chat {
    /// `template` is `chat_template.jinja`, and `settings` is `tokenizer_config.json`.
    pub fn new(
        vocabulary: Vocabulary,
        template: Option<&str>,
        settings: &Value,
    ) -> Result<Self, String> {
        let source = match (template, &settings["chat_template"]) {
            (Some(source), _) => source.to_owned(),
            (None, Value::String(source)) => source.clone(),
            (None, Value::Null) => String::new(),
            (None, listed) => (listed.as_array().into_iter().flatten())
                .find(|entry| entry["name"] == "default")
                .map_or(&listed["default"], |entry| &entry["template"])
                .as_str()
                .ok_or("tokenizer_config.json: `chat_template` has none named \"default\"")?
                .to_owned(),
        };
        let source = match source.trim() {
            "" => plain::template(&vocabulary.opening(settings)),
            _ => source,
        };
        let template = Template::new(&source, vocabulary.named.clone())?;

        let mut contents: Vec<&String> = vocabulary.special.keys().collect();
        contents.sort_by_key(|content| std::cmp::Reverse(content.len()));
        let mut patterns: Vec<_> = contents.into_iter().map(|c| regex::escape(c)).collect();
        patterns.push(MARK.to_string());
        let spelled = Regex::new(&patterns.join("|"))
            .map_err(|_| "the tokenizer's special tokens are too many or too long")?;
        Ok(Self {
            vocabulary,
            template,
            plain: plain::is_template(&source),
            spelled,
        })
    }

    pub fn encode(&self, messages: &[Message]) -> Result<Vec<u32>, String> {
        let messages = messages.iter().map(tool_calls::to_json);
        let mut messages = messages.collect::<Result<Vec<_>, _>>()?;
        tool_calls::keep_visible(&self.template, &mut messages);
        let mut hidden = Vec::new();
        for message in &mut messages {
            self.hide(message, &mut hidden);
        }
        let rendered = self.template.render(&messages)?;
        let (text, pieces) = self.restore(&rendered, &hidden);
        (self.vocabulary.encode(&text, &pieces)).map_err(|error| error.to_string())
    }

    /// Puts placeholders in every string of `value`, and what they stand for in `hidden`.
    fn hide(&self, value: &mut Value, hidden: &mut Vec<String>) {
        let hide_text = |text: &str, hidden: &mut Vec<String>| {
            let placeholder = |found: &Captures| {
                hidden.push(found[0].to_owned());
                format!("{MARK}{}{MARK}", hidden.len() - 1)
            };
            self.spelled.replace_all(text, placeholder).into_owned()
        };
        match value {
            Value::String(text) => *text = hide_text(text, hidden),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide(item, hidden)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.hide(&mut field, hidden);
                    fields.insert(hide_text(&key, hidden), field);
                }
            }
            _ => {}
        }
    }

    /// The chat with its text put back, cut into pieces that are special tokens or plain.
    fn restore(&self, rendered: &str, hidden: &[String]) -> (String, Vec<Piece>) {
        let mut text = String::new();
        let mut pieces = Vec::new();
        let mut push = |piece: &str, id: Option<u32>| {
            let start = text.len();
            for (index, part) in piece.split(MARK).enumerate() {
                let restored = part.parse().ok().and_then(|i: usize| hidden.get(i));
                text += restored
                    .filter(|_| index % 2 == 1)
                    .map_or(part, String::as_str);
            }
            pieces.push((start..text.len(), id));
        };
        let mut done = 0;
        for found in self.spelled.find_iter(rendered) {
            let Some((id, token)) = self.vocabulary.special.get(found.as_str()) else {
                continue;
            };
            let before = &rendered[done.min(found.start())..found.start()];
            let before = if token.lstrip {
                before.trim_end()
            } else {
                before
            };
            push(before, None);
            push(found.as_str(), Some(*id));
            let rest = &rendered[found.end()..];
            let rest = if token.rstrip {
                rest.trim_start()
            } else {
                rest
            };
            done = rendered.len() - rest.len();
        }
        push(&rendered[done..], None);
        (text, pieces)
    }

    /// A reply as it follows a prompt, without its end. Nothing in it is a special token.
    pub fn encode_reply(&self, text: &str) -> Result<Vec<u32>, String> {
        let encode = |text: &str| {
            let ids = self.vocabulary.encode(text, &[(0..text.len(), None)]);
            ids.map_err(|error| error.to_string())
        };
        if !self.plain || text.is_empty() {
            return encode(text);
        }
        let whole = encode(&format!("{} {text}", plain::CUE))?;
        match whole.strip_prefix(&encode(plain::CUE)?[..]) {
            Some(reply) => Ok(reply.to_vec()),
            None => encode(&format!(" {text}")),
        }
    }

    /// The text of a reply. An `init` model's special tokens only mark roles, and have none.
    pub fn decode(&self, ids: &[u32]) -> crate::Result<String> {
        let skip_special = self.template.source() == init::TEMPLATE;
        (self.vocabulary.decode(ids, skip_special))
            .map_err(|error| crate::Error::Failure(error.to_string()))
    }
}
