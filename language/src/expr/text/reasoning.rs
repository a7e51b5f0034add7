//! Separating a reply's reasoning from its answer.

use std::borrow::Cow;

const TAGS: [[&str; 2]; 2] = [["<think>", "</think>"], ["<thinking>", "</thinking>"]];

/// The reasoning and the answer, if the text has any reasoning.
pub(crate) fn split(text: &str) -> Option<(&str, Cow<'_, str>)> {
    TAGS.into_iter().find_map(|[open, close]| {
        let (before, reasoning, after) = match text.split_once(close) {
            Some((start, after)) => match start.split_once(open) {
                Some((before, reasoning)) => (before, reasoning, after),
                // Some chat templates write the opening tag themselves. Their models then write only
                // the closing tag, at the end of a line.
                None => ("", start, after.strip_prefix('\n')?),
            },
            // A reply that was cut off can lack the closing tag.
            None => ("", text.trim_start().strip_prefix(open)?, ""),
        };
        let answer = match before.trim_start() {
            "" => after.trim_start().into(),
            before => format!("{before}{after}").into(),
        };
        Some((reasoning.trim(), answer))
    })
}

/// The text without its reasoning.
pub(crate) fn answer(text: &str) -> Cow<'_, str> {
    split(text).map_or(text.into(), |(_, answer)| answer)
}

/// Whether a pattern or a phrase is about the reasoning tags themselves.
pub(crate) fn mentions_tag(text: &str) -> bool {
    ["<think", "</think", "think>", "thinking>"]
        .iter()
        .any(|tag| text.contains(tag))
}
