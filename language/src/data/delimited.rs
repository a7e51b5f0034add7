//! Rows of a CSV or TSV file, as spreadsheets and data libraries save them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use super::file::{Input, Origin, Shard, ShardBuilder, extension};
use crate::error::{Error, File, line_at, list};
use crate::expr::from_json;

/// How many rows are read to detect the separator and the header.
const SAMPLE_ROWS: usize = 50;
/// As JSON, a file's rows may be this many times as large as the file.
const MAX_GROWTH: usize = 64;

/// Reads the files of one table. A column's type is decided over all of the files together, so that a
/// single cell does not turn into a number in a column of texts.
pub(super) fn read<'a>(inputs: impl Iterator<Item = &'a Arc<Input>>) -> Result<Vec<Shard>, Error> {
    let mut columns = Columns::new();
    let sheets = inputs.map(|input| Sheet::read(input, &mut columns));
    let sheets: Vec<_> = sheets.collect::<Result<_, _>>()?;
    sheets.iter().map(|sheet| sheet.convert(&columns)).collect()
}

/// By column name.
type Columns = HashMap<String, ColumnStats>;

/// What has been seen in the cells of a column that are not empty.
#[derive(Default)]
struct ColumnStats {
    has_cells: bool,
    has_text: bool,
    /// A cell such as `1,200`, whose comma may mark thousands or decimals.
    has_ambiguous_comma: bool,
    /// A cell such as `0,5`, whose comma can only mark decimals.
    has_decimal_comma: bool,
}

impl ColumnStats {
    fn observe(&mut self, cell: &str, separator: u8) {
        self.has_cells = true;
        match (parse_cell(cell, separator), cell.trim().split_once(',')) {
            (None, _) => self.has_text = true,
            (Some(Value::Number(_)), Some((whole, fraction))) => {
                let whole = whole.trim_start_matches('-');
                let ambiguous = fraction.len() == 3 && whole.len() <= 3 && whole != "0";
                self.has_ambiguous_comma |= ambiguous;
                self.has_decimal_comma |= !ambiguous;
            }
            _ => {}
        }
    }

    /// Whether its cells become numbers, booleans, lists and maps. Otherwise they all stay texts.
    fn is_typed(&self) -> bool {
        self.has_cells && !self.has_text && (self.has_decimal_comma || !self.has_ambiguous_comma)
    }
}

/// A file whose rows fit its header.
struct Sheet<'a> {
    input: &'a Input,
    file: File,
    dialect: Dialect,
    names: Vec<String>,
}

impl<'a> Sheet<'a> {
    fn read(input: &'a Input, columns: &mut Columns) -> Result<Self, Error> {
        let file = input.text()?;
        let text = file.inner().as_str();
        let dialect = Dialect::detect(text, extension(&input.path) == "tsv");
        let mut body = records(text, dialect.separator).skip(dialect.title_rows);
        let (line, header) = body.next().unwrap_or_default();
        let names: Vec<_> = header.iter().map(|name| name.trim().to_owned()).collect();
        let mut seen = HashSet::new();
        if let Some(duplicate) = names
            .iter()
            .find(|name| !name.is_empty() && !seen.insert(*name))
        {
            return Err(input.error(Some(line), format!("the header names `{duplicate}` twice")));
        }
        let mut own_columns: Vec<_> = names
            .iter()
            .map(|name| columns.remove(name).unwrap_or_default())
            .collect();
        let mut last_line = line;
        let mut last_offset = 0;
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
            for (column, cell) in own_columns.iter_mut().zip(&record) {
                if !cell.is_empty() && !column.has_text {
                    column.observe(cell, dialect.separator);
                }
            }
            last_line = line;
            last_offset = record.position().map_or(0, |at| at.byte() as usize);
        }
        // The csv crate lets a quote that is never closed swallow the rest of the file. A row that is
        // appended after the last one is then swallowed too.
        let extended = format!("{}\n.\n", &text[last_offset..]);
        if !names.is_empty() && records(&extended, dialect.separator).count() < 2 {
            return Err(input.error(Some(last_line), "a quote in this row is never closed"));
        }
        columns.extend(names.iter().cloned().zip(own_columns));
        Ok(Sheet {
            input,
            file,
            dialect,
            names,
        })
    }

    fn convert(&self, columns: &Columns) -> Result<Shard, Error> {
        let text = self.file.inner().as_str();
        let Dialect {
            separator,
            title_rows,
            ..
        } = self.dialect;
        // A column without a name is the index that pandas writes, or a spreadsheet's margin.
        let named = self
            .names
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty());
        let named: Vec<_> = named
            .map(|(index, name)| {
                (
                    index,
                    name,
                    columns.get(name).is_some_and(ColumnStats::is_typed),
                )
            })
            .collect();
        let mut shard = ShardBuilder::default();
        let mut lines = Vec::new();
        for (line, record) in records(text, separator).skip(title_rows + 1) {
            let cells = named.iter().map(|&(index, name, is_typed)| {
                let cell = record.get(index).unwrap_or_default();
                let value = if is_typed {
                    parse_cell(cell, separator).into()
                } else {
                    cell.into()
                };
                (name.clone(), value)
            });
            shard
                .push(cells.collect())
                .map_err(|cause| self.input.error(Some(line), cause))?;
            if shard.byte_count() > (MAX_GROWTH * text.len()).max(32 << 20) {
                let cause = "the rows have outgrown the limit; each repeats the header, which is too large for so many";
                return Err(self.input.error(Some(line), cause));
            }
            lines.push(line);
        }
        Ok(shard.finish(self.input, Origin::Lines(lines)))
    }
}

/// The rows that are not blank, each with its line number.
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
            // The csv crate gives the position from before any blank lines that it skipped.
            let blank = text[byte..].len() - text[byte..].trim_start_matches('\n').len();
            (
                line + line_at(&text.as_bytes()[byte..], blank) as u64 - 1,
                record,
            )
        })
}

/// The number of cells in a row, without the blank ones at its end.
fn width(record: &StringRecord) -> usize {
    record.len()
        - record
            .iter()
            .rev()
            .take_while(|cell| cell.trim().is_empty())
            .count()
}

/// How the start of a file reads with one separator.
struct Dialect {
    separator: u8,
    /// The rows above the header, such as a title or Excel's `sep=;`.
    title_rows: usize,
    /// How well the separator fits: the number of rows that are as wide as the header, and then the
    /// header's width. The greatest wins.
    fit: (usize, usize),
}

impl Dialect {
    fn detect(text: &str, is_tsv: bool) -> Dialect {
        let fit = (0, 0);
        if let [b's', b'e', b'p', b'=', separator, b'\n', ..] = *text.as_bytes() {
            return Dialect {
                separator,
                title_rows: 1,
                fit,
            };
        }
        let candidates: &[u8] = if is_tsv { b"\t" } else { b"\t;," };
        let dialects = candidates
            .iter()
            .filter_map(|&separator| Dialect::of(text, separator));
        // A file of one column has no separator, and its cells may contain any of the candidates.
        dialects
            .max_by_key(|dialect| dialect.fit)
            .unwrap_or(Dialect {
                separator: 0,
                title_rows: 0,
                fit,
            })
    }

    /// `None` if the separator makes no columns.
    fn of(text: &str, separator: u8) -> Option<Dialect> {
        let (lines, sample): (Vec<_>, Vec<_>) = records(text, separator).take(SAMPLE_ROWS).unzip();
        let title_rows = sample.iter().position(|record| width(record) > 1)?;
        let columns = sample[title_rows].len();
        let matching = sample[title_rows..]
            .iter()
            .filter(|record| record.len() == columns)
            .count();
        // A first row of one cell could also be the name of the only column. It counts as a title if it
        // is padded with empty cells, followed by a blank line or made of several words, and if most
        // rows after it have the same width.
        let has_title = title_rows > 0
            && (sample[0].len() > 1
                || lines[1] > lines[0] + 1
                || sample[0][0].trim().contains(' '));
        (title_rows == 0 || has_title && 2 * matching > sample.len() - title_rows + 1).then_some(
            Dialect {
                separator,
                title_rows,
                fit: (matching, columns),
            },
        )
    }
}

/// The number, boolean, list or map that a cell spells. A number must print as it is written,
/// so `007`, `1e3` and `3.10` stay texts.
fn parse_cell(cell: &str, separator: u8) -> Option<Value> {
    let cell = cell.trim();
    match cell.chars().next()? {
        // It is parsed one level down, as it will be in its row, so that the same depth limit applies.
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
