//! Reading TOML text into a document.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::node::{Data, Entries, Node};
use crate::error::{Error, File, Place};

/// Characters that often explain a syntax error on their line, each with its advice.
const SUSPECTS: [(char, &str); 3] = [
    (
        '\\',
        "in double quotes a backslash starts an escape; write a path with /, or in single quotes",
    ),
    (
        '\u{a0}',
        "this line has a no-break space; type an ordinary one",
    ),
    ('\0', "save the file with the UTF-8 encoding"),
];

impl Node {
    pub(crate) fn parse(file: &File) -> Result<Node, Error> {
        let root = DeTable::parse(file.inner()).map_err(|error| syntax_error(file, &error))?;
        let root = Spanned::new(0..0, DeValue::Table(root.into_inner()));
        convert(root, file.inner(), &|span| Place::Span(file.clone(), span))
    }

    /// The value of a `--set` option. Text that is not TOML is taken as a string.
    pub(crate) fn parse_value(text: &str, place: &Place) -> Result<Node, Error> {
        match DeValue::parse(text.trim()) {
            Ok(value) => convert(value, text.trim(), &|_| place.clone()),
            Err(_) => Ok(Node::new(Data::Text(text.to_owned()), place)),
        }
    }
}

fn syntax_error(file: &File, error: &toml::de::Error) -> Error {
    let span = error.span().unwrap_or(0..0);
    let text = file.inner();
    let (before, after) = text.split_at_checked(span.start).unwrap_or_default();
    let head = before.rsplit('\n').next().unwrap_or_default();
    let tail = after.split('\n').next().unwrap_or_default();
    let error = Place::Span(file.clone(), span).error(format!("invalid TOML: {}", error.message()));
    let mut suspects = SUSPECTS.into_iter();
    match suspects.find(|&(suspect, _)| head.contains(suspect) || tail.contains(suspect)) {
        Some((_, advice)) => error.with_help(advice),
        None => error,
    }
}

fn convert(
    value: Spanned<DeValue>,
    text: &str,
    place: &impl Fn(Range<usize>) -> Place,
) -> Result<Node, Error> {
    let written = text.get(value.span()).unwrap_or_default();
    let here = place(value.span());
    let too_large = || here.error("this number is too large");
    let data = match value.into_inner() {
        DeValue::String(text) => Data::Text(text.into_owned()),
        DeValue::Datetime(_) => Data::Text(written.to_owned()),
        DeValue::Boolean(value) => Data::Boolean(value),
        DeValue::Float(value) => Data::Float(value.as_str().parse().map_err(|_| too_large())?),
        DeValue::Integer(value) => Data::Integer(
            i128::from_str_radix(value.as_str(), value.radix()).map_err(|_| too_large())?,
        ),
        DeValue::Array(items) => {
            let items = items.into_iter().map(|item| convert(item, text, place));
            Data::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => {
            let mut entries = Entries::new();
            for (key, value) in table {
                let mut node = convert(value, text, place)?;
                node.key = place(key.span());
                entries.insert(key.into_inner().into_owned(), node);
            }
            let implied = !written.starts_with(['{', '[']);
            Data::Table { entries, implied }
        }
    };
    Ok(Node::new(data, &here))
}
