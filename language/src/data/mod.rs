//! The files that a scenario reads: tasks, pools, examples, documents and databases.

mod columnar;
mod delimited;
mod json;
mod shards;

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use indexmap::IndexSet;
use miette::NamedSource;

use crate::document::Node;
use crate::error::{Error, File, Place};
use crate::source::{LARGEST_DATA_FILE, Source, decode};

pub(crate) type Row = serde_json::Map<String, serde_json::Value>;

/// In bytes, as JSON.
const LARGEST_ROW: usize = 64 << 20;
/// Those that are refused by name.
const PACKINGS: [&str; 6] = ["zip", "zst", "bz2", "xz", "tar", "tgz"];
const MOST_FIELDS: usize = 100_000;

/// A file, as the run folder copies it.
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Delimited,
    Parquet,
    Arrow,
    Text,
}

/// The extension that says how a file is read, which is the one before any `.gz`.
fn extension(path: &Path) -> String {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    name.rsplit_once('.')
        .map_or("", |(_, extension)| extension)
        .to_owned()
}

impl Format {
    fn of(path: &Path) -> Option<Format> {
        Some(match &*extension(path) {
            "jsonl" | "json" | "ndjson" => Format::Json,
            "csv" | "tsv" => Format::Delimited,
            "parquet" => Format::Parquet,
            "arrow" => Format::Arrow,
            "txt" => Format::Text,
            _ => return None,
        })
    }
}

/// The checked rows of one or more files. Whatever their format, they are kept as JSON text until
/// they are used, which takes a fraction of the memory that parsed rows would.
pub(crate) struct Table {
    pub(crate) inputs: Vec<Arc<Input>>,
    /// Each with the number of rows before it.
    shards: Vec<(usize, Shard)>,
    /// Those that at least one row has.
    pub(crate) fields: IndexSet<String>,
}

/// The rows of one file.
struct Shard {
    text: File,
    rows: Vec<Range<usize>>,
    origin: Origin,
    fields: IndexSet<String>,
}

/// How a message points to a row.
enum Origin {
    /// The text is the file's own.
    Span,
    Lines(Vec<u64>),
    Number,
}

/// Rows on their way from another format into a [`Shard`].
#[derive(Default)]
struct Converted {
    text: String,
    rows: Vec<Range<usize>>,
    fields: IndexSet<String>,
}

impl Converted {
    fn push(&mut self, row: Row) -> Result<(), String> {
        note_fields(&mut self.fields, &row)?;
        let text = serde_json::Value::Object(row).to_string();
        check_size(text.len())?;
        if (self.text.len() + text.len()) as u64 > LARGEST_DATA_FILE {
            return Err(format!(
                "its rows come to over {} MiB",
                LARGEST_DATA_FILE >> 20
            ));
        }
        self.rows
            .push(self.text.len()..self.text.len() + text.len());
        self.text += &text;
        Ok(())
    }

    fn finish(self, input: &Input, origin: Origin) -> Shard {
        Shard {
            text: Arc::new(NamedSource::new(input.name(), self.text)),
            rows: self.rows,
            origin,
            fields: self.fields,
        }
    }
}

fn check_size(row: usize) -> Result<(), String> {
    match row > LARGEST_ROW {
        true => Err(format!("a row can have {} MiB", LARGEST_ROW >> 20)),
        false => Ok(()),
    }
}

fn note_fields(fields: &mut IndexSet<String>, row: &Row) -> Result<(), String> {
    for key in row.keys() {
        if !fields.contains(key) {
            fields.insert(key.clone());
        }
    }
    match fields.len() > MOST_FIELDS {
        true => Err(format!(
            "a file's rows can have {MOST_FIELDS} different fields"
        )),
        false => Ok(()),
    }
}

impl Input {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn text(&self) -> Result<File, Error> {
        if !self
            .path
            .extension()
            .is_some_and(|last| last.eq_ignore_ascii_case("gz"))
        {
            return decode(&self.name(), &self.bytes);
        }
        let unpacked = || MultiGzDecoder::new(&self.bytes[..]).take(LARGEST_DATA_FILE + 1);
        let failed = |error| self.error(None, format!("cannot unpack this gzip file: {error}"));
        // Measured first, so that a small file cannot fill the memory.
        let size = io::copy(&mut unpacked(), &mut io::sink()).map_err(failed)?;
        if size > LARGEST_DATA_FILE {
            let cause = format!(
                "unpacked, it is larger than {} MiB",
                LARGEST_DATA_FILE >> 20
            );
            return Err(self.error(None, cause));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        unpacked().read_to_end(&mut bytes).map_err(failed)?;
        decode(&self.name(), &bytes)
    }

    fn error(&self, line: Option<u64>, cause: impl Into<String>) -> Error {
        let line = line.map_or(String::new(), |line| format!(":{line}"));
        Place::Whole(format!("{}{line}", self.name()).into()).error(cause)
    }

    /// A row for each line.
    fn lines(&self) -> Result<Shard, Error> {
        let mut rows = Converted::default();
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(self.text()?.inner().lines()) {
            if !line.trim().is_empty() {
                let row = Row::from_iter([("text".to_owned(), line.into())]);
                rows.push(row)
                    .map_err(|cause| self.error(Some(number), cause))?;
                lines.push(number);
            }
        }
        Ok(rows.finish(self, Origin::Lines(lines)))
    }
}

impl Table {
    fn parse(inputs: Vec<Arc<Input>>) -> Result<Table, Error> {
        let is_delimited = |input: &&Arc<Input>| Format::of(&input.path) == Some(Format::Delimited);
        let mut delimited = delimited::read(inputs.iter().filter(is_delimited))?.into_iter();
        let mut table = Table {
            inputs: inputs.clone(),
            shards: Vec::new(),
            fields: IndexSet::new(),
        };
        for input in &inputs {
            let mut shard = match (Format::of(&input.path), &*extension(&input.path)) {
                (Some(Format::Delimited), _) => delimited.next().expect("one for each such file"),
                (Some(format @ (Format::Parquet | Format::Arrow)), _) => {
                    columnar::read(input, format)?
                }
                (Some(Format::Text), _) => input.lines()?,
                (_, "xlsx" | "xls" | "ods" | "numbers") => {
                    return Err(input.error(
                        None,
                        "a workbook cannot be read; save its sheet as CSV UTF-8",
                    ));
                }
                (_, extension) if PACKINGS.contains(&extension) => {
                    return Err(input.error(
                        None,
                        "of packed files only gzip can be read; unpack this one",
                    ));
                }
                _ => json::read(input)?,
            };
            table.fields.append(&mut shard.fields);
            table.shards.push((table.len(), shard));
        }
        Ok(table)
    }

    pub(crate) fn len(&self) -> usize {
        self.shards
            .last()
            .map_or(0, |(before, shard)| before + shard.rows.len())
    }

    /// The shard that has a row, and the row's index in it.
    fn find(&self, index: usize) -> (&Shard, usize) {
        let place = self.shards.partition_point(|(before, _)| *before <= index);
        let (before, shard) = &self.shards[place - 1];
        (shard, index - before)
    }

    pub(crate) fn row(&self, index: usize) -> Result<Row, Error> {
        let (shard, index) = self.find(index);
        json::parse_row(&shard.text, &shard.rows[index])
    }

    pub(crate) fn rows(&self) -> Result<Vec<Row>, Error> {
        (0..self.len()).map(|index| self.row(index)).collect()
    }

    pub(crate) fn place(&self, index: usize) -> Place {
        let (shard, index) = self.find(index);
        let name = shard.text.name();
        match &shard.origin {
            Origin::Span => Place::Span(shard.text.clone(), shard.rows[index].clone()),
            Origin::Lines(lines) => Place::Whole(format!("{name}:{}", lines[index]).into()),
            Origin::Number => Place::Whole(format!("{name}, row {}", index + 1).into()),
        }
    }
}

/// The files read so far, so that a scenario and its evaluations share them.
pub(crate) struct Files<'a> {
    pub(crate) source: &'a Source,
    inputs: Vec<Arc<Input>>,
    tables: Vec<Arc<Table>>,
}

impl<'a> Files<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        Files {
            source,
            inputs: Vec::new(),
            tables: Vec::new(),
        }
    }

    /// The one file whose path is written at `node`.
    pub(crate) fn input(&mut self, node: &Node) -> Result<Arc<Input>, Error> {
        let written = node.text("file")?;
        self.read(self.source.locate(written, &node.place), node)
    }

    fn read(&mut self, path: PathBuf, node: &Node) -> Result<Arc<Input>, Error> {
        if let Some(input) = self.inputs.iter().find(|input| input.path == path) {
            return Ok(input.clone());
        }
        let bytes = self.source.data_file(&path, &node.place)?;
        let input = Arc::new(Input { path, bytes });
        self.inputs.push(input.clone());
        Ok(input)
    }

    /// The rows of the file, the folder or the glob that is written at `node`, or of a list of them.
    pub(crate) fn table(&mut self, node: &Node) -> Result<Arc<Table>, Error> {
        let paths = shards::paths(node, self.source)?;
        let same = |table: &&Arc<Table>| table.inputs.iter().map(|input| &input.path).eq(&paths);
        if let Some(table) = self.tables.iter().find(same) {
            return Ok(table.clone());
        }
        let inputs = paths.into_iter().map(|path| self.read(path, node));
        let table = Arc::new(Table::parse(inputs.collect::<Result<_, _>>()?)?);
        if table.len() == 0 {
            let cause = match node.text("file") {
                Ok(written) => format!("`{written}` has no rows"),
                Err(_) => "these files have no rows".to_owned(),
            };
            return Err(node.place.error(cause));
        }
        self.tables.push(table.clone());
        Ok(table)
    }
}
