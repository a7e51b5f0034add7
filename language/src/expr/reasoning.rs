//! Telling a reply's reasoning from its answer.

use std::borrow::Cow;

const TAGS: [[&str; 2]; 2] = [["<think>", "</think>"], ["<thinking>", "</thinking>"]];

/// The reasoning and the answer, if the text has any reasoning. A reply that was cut off may lack
/// the closing tag. Some chat templates write the opening one, and their models end a line with the other.
pub(crate) fn split(text: &str) -> Option<(&str, Cow<'_, str>)> {
    TAGS.into_iter().find_map(|[open, close]| {
        let (before, reasoning, after) = match text.split_once(close) {
            Some((start, after)) => match start.split_once(open) {
                Some((before, reasoning)) => (before, reasoning, after),
                None => ("", start, after.strip_prefix('\n')?),
            },
            None => ("", text.trim_start().strip_prefix(open)?, ""),
        };
        let answer = match before.trim_start() {
            "" => after.trim_start().into(),
            before => format!("{before}{after}").into(),
        };
        Some((reasoning.trim(), answer))
    })
}

pub(crate) fn answer(text: &str) -> Cow<'_, str> {
    split(text).map_or(text.into(), |(_, answer)| answer)
}

/// Whether a pattern or a phrase is about the tags themselves.
pub(super) fn names_a_tag(text: &str) -> bool {
    ["<think", "</think", "think>", "thinking>"]
        .iter()
        .any(|tag| text.contains(tag))
}
