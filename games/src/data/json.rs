//! Rows as JSON Lines, or as one JSON array.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::value::RawValue;

use super::{Input, Origin, Row, Table, note_fields};
use crate::error::{Error, File, Place};

/// Hugging Face datasets writes lines under either extension, so the text decides.
pub(super) fn read(input: Arc<Input>) -> Result<Table, Error> {
    let text = input.text()?;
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
        rows.push(start..start + part.len());
        note_fields(&mut fields, &parse_row(&text, &rows[rows.len() - 1])?);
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
    Ok(Table {
        input,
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
    let help = r#"a JSON file holds one object a line, like {"question": "Why?"}, or one array of them; other formats go by their extensions: .csv, .tsv, .parquet, .txt"#;
    Err(Place::Span(text.clone(), span.clone())
        .error(cause)
        .with_help(help))
}
