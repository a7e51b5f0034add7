//! The rules for how a name may be spelt.

use crate::error::{Error, Place};

/// Words of the scenario language.
const RESERVED: [&str; 9] = [
    "task", "step", "role", "team", "pools", "path", "below", "final", "batch",
];
const JINJA_WORDS: [&str; 15] = [
    "and", "else", "false", "False", "if", "in", "is", "loop", "none", "None", "not", "or", "self",
    "true", "True",
];

pub(crate) fn is_reserved(name: &str) -> bool {
    RESERVED.contains(&name) || JINJA_WORDS.contains(&name)
}

/// Refuses a name that no expression could spell.
pub(crate) fn require_identifier(name: &str, place: &Place) -> Result<(), Error> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(word) {
        return Ok(());
    }
    Err(place.error(format!(
        "expressions cannot spell the name `{name}`: use a-z, A-Z, 0-9 and _, and no digit first"
    )))
}

/// Refuses a name that could not be part of a file's name or of a key in `metrics.jsonl`.
pub(crate) fn require_label(kind: &str, name: &str, place: &Place) -> Result<(), Error> {
    let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    if name.starts_with(|c| c != '.') && name.chars().all(allowed) {
        return Ok(());
    }
    Err(place.error(format!(
        "`{name}` cannot name {kind}: use letters, digits, `_`, `-` and `.`, and no `.` first"
    )))
}

/// The same for a role or a policy, whose metrics are logged under `NAME/`.
pub(crate) fn require_metric_prefix(kind: &str, name: &str, place: &Place) -> Result<(), Error> {
    if matches!(name, "eval" | "latest" | "league" | "pools" | "total") {
        let cause = format!("`{name}` cannot name {kind}: metrics.jsonl uses `{name}/` itself");
        return Err(place.error(cause));
    }
    require_label(kind, name, place)
}
