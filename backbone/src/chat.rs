//! Messages to ids and ids to text. Only the chat template can write a control token.
//!
//! Where a message spells an added token, a placeholder stands for it while the template is
//! rendered. The added tokens left in the result are then the template's own; the spans between
//! them get their text back, and are encoded whole with added-token matching off.

use std::collections::HashMap;

use regex::{Captures, Regex};
use serde_json::{Map, Value};
use tokenizers::normalizer::Range;
use tokenizers::{
    AddedToken, Model, NormalizedString, Normalizer, OffsetReferential, OffsetType,
    PreTokenizedString, PreTokenizer, Token, Tokenizer,
};

use crate::template::Template;

/// One message of a chat.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// `system`, `user` or `assistant`.
    pub role: &'a str,
    pub content: &'a str,
}

/// Encloses a placeholder's number. Unicode keeps it for a program's internal use; where a message
/// holds one all the same, it gets a placeholder too.
const MARK: char = '\u{fdd0}';

pub(crate) struct Chat {
    tokenizer: Tokenizer,
    pub template: Template,
    /// By content.
    added: HashMap<String, (u32, AddedToken)>,
    /// Matches any added token, the longest first, or else the mark.
    spelled: Regex,
    end: Option<String>,
}

impl Chat {
    /// `settings` is `tokenizer_config.json`, and `specials` is `special_tokens_map.json`.
    pub fn new(
        tokenizer: &str,
        template: Option<&str>,
        settings: &Value,
        specials: &Value,
    ) -> Result<Self, String> {
        let tokenizer =
            Tokenizer::from_bytes(tokenizer).map_err(|error| format!("tokenizer.json: {error}"))?;
        let mut tokens = Map::new();
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            let token = [settings, specials]
                .into_iter()
                .find_map(|file| file[name].as_str().or(file[name]["content"].as_str()));
            tokens.extend(token.map(|token| (name.to_owned(), token.into())));
        }
        let listed = &settings["chat_template"];
        let default = || {
            let mut named = listed.as_array()?.iter();
            named.find(|entry| entry["name"] == "default")?["template"].as_str()
        };
        let source = template.or(listed.as_str()).or_else(default).ok_or(
            "the model has no chat template; use an instruction-tuned model, or a folder with a \
             chat_template.jinja",
        )?;
        let end = tokens
            .get("eos_token")
            .and_then(Value::as_str)
            .map(str::to_owned);
        let template = Template::new(source, tokens).map_err(|error| error.to_string())?;

        let added: HashMap<_, _> = (tokenizer.get_added_tokens_decoder().into_iter())
            .map(|(id, token)| (token.content.clone(), (id, token)))
            .collect();
        let mut contents: Vec<&String> = added.keys().collect();
        contents.sort_by_key(|content| std::cmp::Reverse(content.len()));
        let mut patterns: Vec<_> = contents.into_iter().map(|c| regex::escape(c)).collect();
        patterns.push(MARK.to_string());
        let spelled = Regex::new(&patterns.join("|")).map_err(|error| error.to_string())?;
        Ok(Self {
            tokenizer,
            template,
            added,
            spelled,
            end,
        })
    }

    pub fn end_token(&self) -> Option<u32> {
        self.tokenizer.token_to_id(self.end.as_ref()?)
    }

    pub fn encode(&self, messages: &[Message]) -> Result<Vec<u32>, String> {
        let mut hidden = Vec::new();
        let mut hide = |found: &Captures| {
            hidden.push(found[0].to_owned());
            format!("{MARK}{}{MARK}", hidden.len() - 1)
        };
        let messages: Vec<_> = messages
            .iter()
            .map(|m| {
                (
                    m.role,
                    self.spelled.replace_all(m.content, &mut hide).into_owned(),
                )
            })
            .collect();
        let rendered = self.template.render(&messages).map_err(|e| e.to_string())?;

        // The chat with its text restored, cut into spans that are control tokens or plain.
        let mut text = String::new();
        let mut spans = Vec::new();
        let mut push = |piece: &str, id: Option<u32>| {
            let start = text.len();
            for (index, part) in piece.split(MARK).enumerate() {
                let restored = part.parse().ok().and_then(|i: usize| hidden.get(i));
                text += restored
                    .filter(|_| index % 2 == 1)
                    .map_or(part, String::as_str);
            }
            spans.push((start..text.len(), id));
        };
        let mut done = 0;
        for found in self.spelled.find_iter(&rendered) {
            let Some((id, token)) = self.added.get(found.as_str()) else {
                continue;
            };
            let before = &rendered[done.min(found.start())..found.start()];
            push(
                if token.lstrip {
                    before.trim_end()
                } else {
                    before
                },
                None,
            );
            push(found.as_str(), Some(*id));
            let rest = &rendered[found.end()..];
            done = rendered.len()
                - if token.rstrip {
                    rest.trim_start()
                } else {
                    rest
                }
                .len();
        }
        push(&rendered[done..], None);
        self.tokenize(&text, &spans)
            .map_err(|error| error.to_string())
    }

    /// A text on its own, in which nothing is a control token.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>, String> {
        self.tokenize(text, &[(0..text.len(), None)])
            .map_err(|error| error.to_string())
    }

    /// The tokenizer's own pipeline, with our spans in place of its search for added tokens. The
    /// spans stay parts of one string because SentencePiece marks only the start of the whole.
    fn tokenize(
        &self,
        text: &str,
        spans: &[(std::ops::Range<usize>, Option<u32>)],
    ) -> tokenizers::Result<Vec<u32>> {
        let mut pieces = PreTokenizedString::from(text);
        pieces.split(|_, whole: NormalizedString| {
            let pieces = spans.iter().filter_map(|(span, id)| {
                let token = id.map(|id| vec![Token::new(id, String::new(), (0, span.len()))]);
                Some((whole.slice(Range::Original(span.clone()))?, token))
            });
            Ok(pieces.collect::<Vec<_>>())
        })?;
        if let Some(normalizer) = self.tokenizer.get_normalizer() {
            pieces.normalize(|piece| normalizer.normalize(piece))?;
        }
        if let Some(splitter) = self.tokenizer.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| self.tokenizer.get_model().tokenize(piece.get()))?;
        let pieces = pieces.get_splits(OffsetReferential::Normalized, OffsetType::None);
        let tokens = pieces
            .into_iter()
            .flat_map(|piece| piece.2.iter().flatten());
        Ok(tokens.map(|token| token.id).collect())
    }

    /// The text of a reply, without its special tokens.
    pub fn decode(&self, ids: &[u32]) -> crate::Result<String> {
        (self.tokenizer.decode(ids, true)).map_err(|error| crate::Error::Failure(error.to_string()))
    }
}
