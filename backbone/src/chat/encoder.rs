//! Encodes chats so that only the chat template can write a special token.
//!
//! If a message contains the text of a special token, that text is replaced by a placeholder while
//! the template is rendered. Any special token in the result is then the template's own. The spans
//! between those get their text back, and are tokenized without looking for special tokens.

use regex::{Captures, Regex};
use serde_json::Value;

use super::builtin::{self, INIT_TEMPLATE, PLAIN_GENERATION_PROMPT};
use super::message::Message;
use super::template::ChatTemplate;
use super::tokenizer::{Piece, Tokenizer};
use super::tool_convention::ToolConvention;
use super::tool_history;
use super::tools::{ToolChoice, Tools};

/// A placeholder is a number between two of these. Unicode reserves this character for a program's
/// internal use. If a message contains it anyway, it is replaced by a placeholder too.
const MARK: char = '\u{fdd0}';

pub(crate) struct ChatEncoder {
    pub tokenizer: Tokenizer,
    pub template: ChatTemplate,
    pub tools: ToolConvention,
    /// Whether the template is the built-in one for a model that has none.
    pub is_plain: bool,
    /// Matches any special token, preferring the longest, or [`MARK`].
    special_pattern: Regex,
}

impl ChatEncoder {
    /// `template_file` is the content of `chat_template.jinja`, if the model has that file.
    pub fn new(
        tokenizer: Tokenizer,
        template_file: Option<&str>,
        tokenizer_config: &Value,
    ) -> Result<Self, String> {
        let source = match template_file {
            Some(source) => source,
            None => configured_template(tokenizer_config)?,
        };
        let source = match source.trim() {
            "" => builtin::plain_template(&tokenizer.special_prefix(tokenizer_config)),
            _ => source.to_owned(),
        };
        let template = ChatTemplate::new(&source, tokenizer.named_tokens.clone())?;

        let mut contents: Vec<&String> = tokenizer.special_tokens.keys().collect();
        contents.sort_by_key(|content| std::cmp::Reverse(content.len()));
        let mut patterns: Vec<_> = contents.into_iter().map(|c| regex::escape(c)).collect();
        patterns.push(MARK.to_string());
        let special_pattern = Regex::new(&patterns.join("|"))
            .map_err(|_| "the tokenizer's special tokens are too many or too long")?;
        Ok(Self {
            tokenizer,
            tools: ToolConvention::of(&template),
            template,
            is_plain: builtin::is_plain_template(&source),
            special_pattern,
        })
    }

    /// The ids of a chat, up to where the reply begins.
    pub fn encode(&self, messages: &[Message], tools: Option<&Tools>) -> Result<Vec<u32>, String> {
        self.encode_chat(messages, tools, true)
    }

    /// The ids of a chat that is over, as a reward model reads it.
    pub fn encode_whole(&self, messages: &[Message]) -> Result<Vec<u32>, String> {
        self.encode_chat(messages, None, false)
    }

    fn encode_chat(
        &self,
        messages: &[Message],
        tools: Option<&Tools>,
        add_generation_prompt: bool,
    ) -> Result<Vec<u32>, String> {
        let messages = messages.iter().copied().map(Message::to_json);
        let mut messages = messages.collect::<Result<Vec<_>, _>>()?;
        let mut definitions = tools.map_or(Vec::new(), |tools| tools.definitions.clone());
        let mut originals = Vec::new();
        for value in messages.iter_mut().chain(&mut definitions) {
            self.escape(value, &mut originals);
        }
        let format = self.tools.format;
        tool_history::inline_unsupported(&self.template, format, &mut messages);
        let offered = tools.map_or(Value::Null, |_| {
            self.tools.offer(definitions, &mut messages)
        });
        let render = |messages: &[Value]| {
            (self.template).render_with(messages, &offered, add_generation_prompt)
        };
        let mut rendered = render(&messages).or_else(|error| {
            let joined = join_system_to_user(&messages);
            joined
                .and_then(|messages| render(&messages).ok())
                .ok_or(error)
        })?;
        rendered += &format.lead_in(&match tools.map(|tools| &tools.choice) {
            Some(ToolChoice::Named(name)) => {
                ToolChoice::Named(self.escape_text(name, &mut originals))
            }
            choice => choice.cloned().unwrap_or(ToolChoice::Auto),
        });
        let (text, pieces) = self.unescape(&rendered, &originals);
        self.tokenizer
            .encode(&text, &pieces)
            .map_err(|error| error.to_string())
    }

    /// The first of `eos_ids` that the template writes after an assistant's message.
    pub fn end_of_turn(&self, eos_ids: &[u32]) -> Option<u32> {
        let chat = ["user", "assistant", "user"].map(|role| Message {
            role,
            content: "a",
            extra: None,
        });
        let prompt = self.encode(&chat[..1], None).ok()?;
        let longer = self.encode(&chat, None).ok()?;
        let shared = prompt.iter().zip(&longer).take_while(|(a, b)| a == b);
        let rest = &longer[shared.count()..];
        rest.iter().copied().find(|id| eos_ids.contains(id))
    }

    /// Replaces the special tokens in every string of `value` with placeholders, which are indices
    /// into `originals`.
    fn escape(&self, value: &mut Value, originals: &mut Vec<String>) {
        match value {
            Value::String(text) => *text = self.escape_text(text, originals),
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.escape(item, originals)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.escape(&mut field, originals);
                    fields.insert(self.escape_text(&key, originals), field);
                }
            }
            _ => {}
        }
    }

    fn escape_text(&self, text: &str, originals: &mut Vec<String>) -> String {
        let placeholder = |found: &Captures| {
            originals.push(found[0].to_owned());
            format!("{MARK}{}{MARK}", originals.len() - 1)
        };
        self.special_pattern
            .replace_all(text, placeholder)
            .into_owned()
    }

    /// Puts the original text back in a rendered chat, and splits the chat into the template's
    /// special tokens and the text between them.
    fn unescape(&self, rendered: &str, originals: &[String]) -> (String, Vec<Piece>) {
        let mut text = String::new();
        let mut pieces = Vec::new();
        let mut push = |piece: &str, id: Option<u32>| {
            let start = text.len();
            for (index, part) in piece.split(MARK).enumerate() {
                let original = part.parse().ok().and_then(|i: usize| originals.get(i));
                text += original
                    .filter(|_| index % 2 == 1)
                    .map_or(part, String::as_str);
            }
            pieces.push((start..text.len(), id));
        };
        let mut done = 0;
        for found in self.special_pattern.find_iter(rendered) {
            let Some((id, token)) = self.tokenizer.special_tokens.get(found.as_str()) else {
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

    /// The ids of a reply as it follows a prompt, without an EOS token or any other special token.
    pub fn encode_reply(&self, text: &str) -> Result<Vec<u32>, String> {
        let encode = |text: &str| {
            let ids = self.tokenizer.encode(text, &[(0..text.len(), None)]);
            ids.map_err(|error| error.to_string())
        };
        if !self.is_plain || text.is_empty() {
            return encode(text);
        }
        // A tokenizer may treat the start of a text specially, so encode the reply in its context.
        let whole = encode(&format!("{PLAIN_GENERATION_PROMPT} {text}"))?;
        match whole.strip_prefix(&encode(PLAIN_GENERATION_PROMPT)?[..]) {
            Some(reply) => Ok(reply.to_vec()),
            None => encode(&format!(" {text}")),
        }
    }

    /// The text of a reply. An `init` model's special tokens only mark roles, so they are left out.
    pub fn decode(&self, ids: &[u32]) -> Result<String, String> {
        let skip_special = self.template.source() == INIT_TEMPLATE;
        self.tokenizer
            .decode(ids, skip_special)
            .map_err(|error| error.to_string())
    }
}

/// The chat with its system message at the start of the first user message. Gemma 2's template and
/// early Mistral's reject a system message, and their successors write it in this way.
fn join_system_to_user(messages: &[Value]) -> Option<Vec<Value>> {
    let [system, user, ..] = messages else {
        return None;
    };
    if system["role"] != "system" || user["role"] != "user" {
        return None;
    }
    let [instructions, question] = [system, user].map(|message| message["content"].as_str());
    let mut joined = messages[1..].to_vec();
    joined[0]["content"] = format!("{}\n\n{}", instructions?, question?).into();
    Some(joined)
}

/// The template in `tokenizer_config.json`, which may hold several by name. Empty if it has none.
fn configured_template(tokenizer_config: &Value) -> Result<&str, &'static str> {
    let templates = &tokenizer_config["chat_template"];
    let default = match templates {
        Value::Null => return Ok(""),
        Value::String(_) => templates,
        Value::Array(entries) => entries
            .iter()
            .find(|entry| entry["name"] == "default")
            .map_or(&Value::Null, |entry| &entry["template"]),
        by_name => &by_name["default"],
    };
    default
        .as_str()
        .ok_or("tokenizer_config.json: `chat_template` has none named \"default\"")
}
