//! Reading a model's reply: its tool calls, its tokens' texts, and how much of it can be streamed.

use super::Model;
use crate::chat::{ParsedReply, Tools, without_beginning_of};

impl Model {
    /// Reads the calls in a reply to a chat that offered `tools`.
    pub fn parse_reply(&self, text: &str, tools: &Tools) -> ParsedReply {
        self.chat.tools.format.parse(text, tools)
    }

    /// The beginning of an unfinished reply that no later token can change, or turn into a stop string
    /// or a tool call.
    pub fn settled_text<'t>(
        &self,
        text: &'t str,
        stop: &[String],
        tools: Option<&Tools>,
    ) -> &'t str {
        // An incomplete character decodes as U+FFFD.
        let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let stops = stop.iter().chain(&self.stop_strings);
        let shortened = stops.map(|stop| without_beginning_of(whole, stop));
        let mut text = shortened.min_by_key(|text| text.len()).unwrap_or(whole);
        if self.chat.is_plain {
            text = text.trim();
        }
        tools.map_or(text, |tools| {
            self.chat.tools.format.settled_content(text, tools)
        })
    }

    pub fn is_end_token(&self, id: u32) -> bool {
        self.eos_ids.contains(&id)
    }

    /// A token's text as it is in the middle of a reply. Decoded alone, it could lose its leading space.
    pub fn token_text(&self, id: u32) -> String {
        let decode = |ids| self.chat.tokenizer.decode(ids, false).unwrap_or_default();
        let (once, twice) = ([id], [id, id]);
        let alone = decode(&once[..]);
        decode(&twice)
            .strip_prefix(&alone)
            .map_or(alone.clone(), str::to_owned)
    }
}
