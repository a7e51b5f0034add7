//! Telling a reply's reasoning from its answer.

const TAGS: [[&str; 2]; 2] = [["<think>", "</think>"], ["<thinking>", "</thinking>"]];

/// The reasoning and the answer, if the text has any reasoning. Some chat templates write the
/// opening tag themselves, and a reply that was cut off may lack the closing one.
pub(crate) fn split(text: &str) -> Option<(&str, &str)> {
    TAGS.into_iter().find_map(|[open, close]| {
        let (reasoning, answer) = match text.trim_start().strip_prefix(open) {
            Some(rest) => rest.split_once(close).unwrap_or((rest, "")),
            None => text
                .split_once(close)
                .filter(|(before, _)| !before.contains(open))?,
        };
        Some((reasoning.trim(), answer.trim_start()))
    })
}

pub(crate) fn answer(text: &str) -> &str {
    split(text).map_or(text, |(_, answer)| answer)
}

/// Whether a pattern or a phrase is about the tags themselves.
pub(super) fn names_a_tag(text: &str) -> bool {
    ["<think", "</think", "think>", "thinking>"]
        .iter()
        .any(|tag| text.contains(tag))
}
