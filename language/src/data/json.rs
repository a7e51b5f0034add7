//! Rows as JSON Lines, or as one JSON array.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use indexmap::IndexSet;
use miette::NamedSource;
use regex::{Captures, Regex};
use serde_json::value::RawValue;

use super::{Input, Origin, Row, Shard, check_size, note_fields};
use crate::error::{Error, File, Place};

/// JSON as Python writes it, with `null` for each `NaN` and `Infinity`, which JSON lacks.
fn from_python(json: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\\n]|\\.)*"|NaN|-?Infinity"#).expect("the pattern is valid")
    });
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json.into();
    }
    TOKEN.replace_all(json, |token: &Captures| match &token[0] {
        text if text.starts_with('"') => text.to_owned(),
        _ => "null".to_owned(),
    })
}

/// Hugging Face datasets writes lines under either extension, so the text decides.
pub(super) fn read(input: &Input) -> Result<Shard, Error> {
    let mut text = input.text()?;
    if let Cow::Owned(plain) = from_python(text.inner()) {
        text = Arc::new(NamedSource::new(input.name(), plain));
    }
    let all = text.inner().as_str();
    let parts: Vec<&str> = if all.trim_start().starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(all).map_err(|error| {
            input.error(Some(error.line() as u64), format!("invalid JSON: {error}"))
        })?;
        items.into_iter().map(RawValue::get).collect()
    } else {
        all.lines().filter(|line| !line.trim().is_empty()).collect()
    };
    let (mut rows, mut fields) = (Vec::new(), IndexSet::new());
    for part in parts {
        let start = part.as_ptr().addr() - all.as_ptr().addr();
        let span = start..start + part.len();
        let refuse = |cause| Place::Span(text.clone(), span.clone()).error(cause);
        check_size(part.len()).map_err(refuse)?;
        note_fields(&mut fields, &parse_row(&text, &span)?).map_err(refuse)?;
        rows.push(span);
    }
    if let ([only], false) = (&rows[..], fields.is_empty()) {
        let column = |value: &serde_json::Value| {
            value.as_object().is_some_and(|cells| {
                !cells.is_empty() && cells.keys().all(|key| key.parse::<u64>().is_ok())
            })
        };
        if parse_row(&text, only)?.values().all(column) {
            return Err(input.error(
                None,
                "this holds columns and not rows; in pandas, save it with orient=\"records\"",
            ));
        }
    }
    Ok(Shard {
        text,
        rows,
        origin: Origin::Span,
        fields,
    })
}

pub(super) fn parse_row(text: &File, span: &Range<usize>) -> Result<Row, Error> {
    let cause = match serde_json::from_str(&text.inner()[span.clone()]) {
        Ok(serde_json::Value::Object(row)) => return Ok(row),
        Ok(_) => "a row must be a JSON object".to_owned(),
        // serde_json saw one line, so its line number would mislead.
        Err(error) => format!("invalid JSON: {error}").replace(" at line 1 column", " at column"),
    };
    let help = r#"a JSON file holds one object a line, like {"question": "Why?"}, or one array of them; other formats go by their extensions: .csv, .tsv, .parquet, .arrow, .txt"#;
    Err(Place::Span(text.clone(), span.clone())
        .error(cause)
        .with_help(help))
}
