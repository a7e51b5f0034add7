//! Rows of a CSV or TSV file, as spreadsheets and data libraries save them.

use std::sync::Arc;

use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use super::{Converted, Input, Origin, Table};
use crate::error::{Error, line_at, list};
use crate::source::LARGEST_DATA_FILE;

/// The rows that the separator and the header are told from.
const SAMPLE: usize = 50;
/// How many times the file its rows may come to, as JSON.
const GROWTH: usize = 64;

pub(super) fn read(input: Arc<Input>) -> Result<Table, Error> {
    let file = input.text()?;
    let text = file.inner().as_str();
    let tabbed = input
        .path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("tsv"));
    let Shape {
        separator, titles, ..
    } = Shape::best(text, tabbed);
    let body = || records(text, separator).skip(titles);
    let Some((line, header)) = body().next() else {
        return Ok(Converted::default().finish(input, Origin::Number));
    };
    let names: Vec<_> = header.iter().map(str::trim).collect();
    if let Some(twice) =
        (0..names.len()).find(|&i| !names[i].is_empty() && names[..i].contains(&names[i]))
    {
        return Err(input.error(
            Some(line),
            format!("the header names `{}` twice", names[twice]),
        ));
    }

    // A column is typed as a whole, so that one cell does not turn into a number among texts.
    let (mut typed, mut filled, mut last) =
        (vec![true; names.len()], vec![false; names.len()], (line, 0));
    for (line, record) in body().skip(1) {
        if width(&record) > names.len() {
            let cause = format!(
                "this row has {} cells, and the header only {}",
                width(&record),
                list(&names)
            );
            return Err(input
                .error(Some(line), cause)
                .with_help("a cell that holds the separator needs quotes"));
        }
        for (column, cell) in record
            .iter()
            .take(names.len())
            .enumerate()
            .filter(|(_, cell)| !cell.is_empty())
        {
            typed[column] = typed[column] && value(cell, separator).is_some();
            filled[column] = true;
        }
        last = (line, record.position().map_or(0, |at| at.byte() as usize));
    }
    // The csv crate lets a quote that is never closed swallow the rest of the file.
    if records(&format!("{}\n.\n", &text[last.1..]), separator).count() < 2 {
        return Err(input.error(Some(last.0), "a quote in this row is never closed"));
    }

    let (mut rows, mut lines) = (Converted::default(), Vec::new());
    for (line, record) in body().skip(1) {
        // A column without a name is the index that pandas writes, or a spreadsheet's margin.
        let cells = names
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty())
            .map(|(column, name)| {
                let cell = record.get(column).unwrap_or_default();
                let value = if typed[column] && filled[column] {
                    value(cell, separator).into()
                } else {
                    cell.into()
                };
                ((*name).to_owned(), value)
            });
        rows.push(cells.collect());
        if rows.text.len() > (GROWTH * text.len()).clamp(32 << 20, LARGEST_DATA_FILE as usize) {
            return Err(input.error(Some(line), "the rows have outgrown the limit; each repeats the header, which is too large for so many"));
        }
        lines.push(line);
    }
    Ok(rows.finish(input, Origin::Lines(lines)))
}

/// The rows that hold anything, each with its line.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    let reader = reader
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Reading cannot fail: the text is in memory, and valid.
    reader
        .into_records()
        .flatten()
        .filter(|record| width(record) > 0)
        .map(|record| {
            let (line, byte) = record
                .position()
                .map_or((1, 0), |at| (at.line(), at.byte() as usize));
            // The position is from before any blank lines.
            let blank = text[byte..].len() - text[byte..].trim_start_matches('\n').len();
            (
                line + line_at(&text.as_bytes()[byte..], blank) as u64 - 1,
                record,
            )
        })
}

/// The cells up to the last that holds anything.
fn width(record: &StringRecord) -> usize {
    record.len()
        - record
            .iter()
            .rev()
            .take_while(|cell| cell.trim().is_empty())
            .count()
}

/// How the start of a file reads with one separator.
struct Shape {
    separator: u8,
    /// The rows above the header, such as a title or Excel's `sep=;`.
    titles: usize,
    /// How many rows have as many cells as the header, and how many that is.
    fit: (usize, usize),
}

impl Shape {
    fn best(text: &str, tabbed: bool) -> Shape {
        let fit = (0, 0);
        if let [b's', b'e', b'p', b'=', separator, b'\n', ..] = *text.as_bytes() {
            return Shape {
                separator,
                titles: 1,
                fit,
            };
        }
        let candidates: &[u8] = if tabbed { b"\t" } else { b"\t;," };
        let shapes = candidates
            .iter()
            .filter_map(|&separator| Shape::of(text, separator));
        // One column has no separator, and its cells may hold any of them.
        shapes.max_by_key(|shape| shape.fit).unwrap_or(Shape {
            separator: 0,
            titles: 0,
            fit,
        })
    }

    /// `None` if the separator makes no columns.
    fn of(text: &str, separator: u8) -> Option<Shape> {
        let (lines, sample): (Vec<_>, Vec<_>) = records(text, separator).take(SAMPLE).unzip();
        let titles = sample.iter().position(|record| width(record) > 1)?;
        let columns = sample[titles].len();
        let alike = sample[titles..]
            .iter()
            .filter(|record| record.len() == columns)
            .count();
        // A first row of one cell could be a lone column's name. It is a title if it is padded, set apart
        // or several words, and most rows after it are alike.
        let titled = titles > 0
            && (sample[0].len() > 1
                || lines[1] > lines[0] + 1
                || sample[0][0].trim().contains(' '));
        (titles == 0 || titled && 2 * alike > sample.len() - titles + 1).then_some(Shape {
            separator,
            titles,
            fit: (alike, columns),
        })
    }
}

/// The number, boolean, list or map that a cell spells in the plain way: not `007` or `1e3`.
fn value(cell: &str, separator: u8) -> Option<Value> {
    let cell = cell.trim();
    match cell.chars().next()? {
        // Read one level down, where it will be, for the limit on depth.
        '[' | '{' => serde_json::from_str::<[Value; 1]>(&format!("[{cell}]"))
            .ok()
            .map(|[value]| value),
        '-' | '0'..='9' => {
            // Spreadsheets separate by semicolons where the comma marks decimals.
            let cell = if separator == b';' {
                cell.replace(',', ".")
            } else {
                cell.to_owned()
            };
            let number = serde_json::from_str::<serde_json::Number>(&cell).ok();
            let bare = |text: &str| match text.contains('.') {
                true => text.trim_end_matches('0').to_owned(),
                false => text.to_owned(),
            };
            number
                .filter(|number| bare(&number.to_string()) == bare(&cell))
                .map(Value::Number)
        }
        _ => cell.to_ascii_lowercase().parse().ok().map(Value::Bool),
    }
}
