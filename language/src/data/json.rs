//! Rows as JSON Lines, or as one JSON array.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use indexmap::IndexSet;
use miette::NamedSource;
use regex::{Captures, Regex};
use serde_json::value::RawValue;

use super::file::{Input, Origin, Row, Shard, add_fields, check_row_size};
use crate::error::{Error, File, Place};

/// Python writes `NaN` and `Infinity`, which JSON does not have. Each becomes `null`.
fn replace_non_finite(json: &str) -> Cow<'_, str> {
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

/// The text decides between lines and an array, and not the extension, because Hugging Face datasets
/// writes lines to `.json` files too.
pub(super) fn read(input: &Input) -> Result<Shard, Error> {
    let mut text = input.text()?;
    if let Cow::Owned(plain) = replace_non_finite(text.inner()) {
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
    let mut rows = Vec::new();
    let mut fields = IndexSet::new();
    for part in parts {
        let start = part.as_ptr().addr() - all.as_ptr().addr();
        let span = start..start + part.len();
        let error = |cause| Place::Span(text.clone(), span.clone()).error(cause);
        check_row_size(part.len()).map_err(error)?;
        add_fields(&mut fields, &parse_row(&text, &span)?).map_err(error)?;
        rows.push(span);
    }
    if let [only] = &rows[..]
        && !fields.is_empty()
        && parse_row(&text, only)?.values().all(is_pandas_column)
    {
        let cause = "this holds columns and not rows; in pandas, save it with orient=\"records\"";
        return Err(input.error(None, cause));
    }
    Ok(Shard {
        text,
        rows,
        origin: Origin::Span,
        fields,
    })
}

/// By default pandas saves one object, in which each column is a map from row numbers to cells.
fn is_pandas_column(value: &serde_json::Value) -> bool {
    value.as_object().is_some_and(|cells| {
        !cells.is_empty() && cells.keys().all(|key| key.parse::<u64>().is_ok())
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
