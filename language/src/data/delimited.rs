//! Rows of a CSV or TSV file, as spreadsheets and data libraries save them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use super::{Converted, Input, Origin, Shard, extension};
use crate::error::{Error, File, line_at, list};
use crate::expr::from_json;

/// The rows that the separator and the header are told from.
const SAMPLE: usize = 50;
/// How many times the file its rows may come to, as JSON.
const GROWTH: usize = 64;

/// The shards of one table. A column is typed as a whole, over all of them, so that one cell does
/// not turn into a number among texts.
pub(super) fn read<'a>(inputs: impl Iterator<Item = &'a Arc<Input>>) -> Result<Vec<Shard>, Error> {
    let mut columns = Columns::new();
    let sheets = inputs.map(|input| Sheet::read(input, &mut columns));
    let sheets: Vec<_> = sheets.collect::<Result<_, _>>()?;
    sheets.iter().map(|sheet| sheet.convert(&columns)).collect()
}

/// What the cells of each column that are not empty have shown.
type Columns = HashMap<String, Column>;

#[derive(Default)]
struct Column {
    is_filled: bool,
    has_text: bool,
    /// A cell such as `1,200`, whose comma may mark thousands or decimals.
    has_doubt: bool,
    /// A cell such as `0,5`, which settles that.
    has_decimal_comma: bool,
}

impl Column {
    fn note(&mut self, cell: &str, separator: u8) {
        self.is_filled = true;
        match (value(cell, separator), cell.trim().split_once(',')) {
            (None, _) => self.has_text = true,
            (Some(Value::Number(_)), Some((whole, fraction))) => {
                let whole = whole.trim_start_matches('-');
                let doubtful = fraction.len() == 3 && whole.len() <= 3 && whole != "0";
                self.has_doubt |= doubtful;
                self.has_decimal_comma |= !doubtful;
            }
            _ => {}
        }
    }

    fn is_typed(&self) -> bool {
        self.is_filled && !self.has_text && (self.has_decimal_comma || !self.has_doubt)
    }
}

/// A file whose rows fit its header.
struct Sheet<'a> {
    input: &'a Input,
    file: File,
    shape: Shape,
    names: Vec<String>,
}

impl<'a> Sheet<'a> {
    fn read(input: &'a Input, columns: &mut Columns) -> Result<Self, Error> {
        let file = input.text()?;
        let text = file.inner().as_str();
        let shape = Shape::best(text, extension(&input.path) == "tsv");
        let mut body = records(text, shape.separator).skip(shape.titles);
        let (line, header) = body.next().unwrap_or_default();
        let names: Vec<_> = header.iter().map(|name| name.trim().to_owned()).collect();
        let mut seen = HashSet::new();
        if let Some(twice) = names
            .iter()
            .find(|name| !name.is_empty() && !seen.insert(*name))
        {
            return Err(input.error(Some(line), format!("the header names `{twice}` twice")));
        }
        let mut own: Vec<_> = names
            .iter()
            .map(|name| columns.remove(name).unwrap_or_default())
            .collect();
        let mut last = (line, 0);
        for (line, record) in body {
            if width(&record) > names.len() {
                let cause = format!(
                    "this row has {} cells, and the header only {}",
                    width(&record),
                    list(&names)
                );
                let help = "a cell that holds the separator needs quotes";
                return Err(input.error(Some(line), cause).with_help(help));
            }
            for (column, cell) in own.iter_mut().zip(&record) {
                if !cell.is_empty() && !column.has_text {
                    column.note(cell, shape.separator);
                }
            }
            last = (line, record.position().map_or(0, |at| at.byte() as usize));
        }
        // The csv crate lets a quote that is never closed swallow the rest of the file.
        if !names.is_empty()
            && records(&format!("{}\n.\n", &text[last.1..]), shape.separator).count() < 2
        {
            return Err(input.error(Some(last.0), "a quote in this row is never closed"));
        }
        columns.extend(names.iter().cloned().zip(own));
        Ok(Sheet {
            input,
            file,
            shape,
            names,
        })
    }

    fn convert(&self, columns: &Columns) -> Result<Shard, Error> {
        let text = self.file.inner().as_str();
        let Shape {
            separator, titles, ..
        } = self.shape;
        // A column without a name is the index that pandas writes, or a spreadsheet's margin.
        let named = self
            .names
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty());
        let named: Vec<_> = named
            .map(|(index, name)| (index, name, columns.get(name).is_some_and(Column::is_typed)))
            .collect();
        let mut rows = Converted::default();
        let mut lines = Vec::new();
        for (line, record) in records(text, separator).skip(titles + 1) {
            let cells = named.iter().map(|&(index, name, typed)| {
                let cell = record.get(index).unwrap_or_default();
                (
                    name.clone(),
                    if typed {
                        value(cell, separator).into()
                    } else {
                        cell.into()
                    },
                )
            });
            let refuse = |cause: &str| self.input.error(Some(line), cause);
            rows.push(cells.collect()).map_err(|cause| refuse(&cause))?;
            if rows.text.len() > (GROWTH * text.len()).max(32 << 20) {
                return Err(refuse(
                    "the rows have outgrown the limit; each repeats the header, which is too large for so many",
                ));
            }
            lines.push(line);
        }
        Ok(rows.finish(self.input, Origin::Lines(lines)))
    }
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

/// The number, boolean, list or map that a cell spells. A number must print as it is written,
/// so `007`, `1e3` and `3.10` are none.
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
            let number = Value::Number(serde_json::from_str(&cell).ok()?);
            Some(number).filter(|number| from_json(number.clone()).to_string() == cell)
        }
        _ => cell.to_ascii_lowercase().parse().ok().map(Value::Bool),
    }
}
