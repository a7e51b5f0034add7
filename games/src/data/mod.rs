//! The files that a scenario reads: tasks, pools, examples, documents and databases.

mod delimited;
mod json;
mod parquet;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexSet;
use miette::NamedSource;

use crate::document::Node;
use crate::error::{Error, File, Place};
use crate::source::{Source, decode};

pub(crate) type Row = serde_json::Map<String, serde_json::Value>;

/// A file, as the run folder copies it.
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
}

/// A checked file of rows. Whatever its format, they are kept as JSON text until they are used,
/// which takes a fraction of the memory that parsed rows would.
pub(crate) struct Table {
    pub(crate) input: Arc<Input>,
    text: File,
    rows: Vec<Range<usize>>,
    origin: Origin,
    /// Those that at least one row has.
    pub(crate) fields: IndexSet<String>,
}

/// How a message points to a row.
enum Origin {
    /// The text is the file's own.
    Span,
    Lines(Vec<u64>),
    Number,
}

/// Rows on their way from another format into a [`Table`].
#[derive(Default)]
struct Converted {
    text: String,
    rows: Vec<Range<usize>>,
    fields: IndexSet<String>,
}

impl Converted {
    fn push(&mut self, row: Row) {
        note_fields(&mut self.fields, &row);
        let start = self.text.len();
        self.text += &serde_json::Value::Object(row).to_string();
        self.rows.push(start..self.text.len());
    }

    fn finish(self, input: Arc<Input>, origin: Origin) -> Table {
        let text = Arc::new(NamedSource::new(input.name(), self.text));
        Table {
            input,
            text,
            rows: self.rows,
            origin,
            fields: self.fields,
        }
    }
}

fn note_fields(fields: &mut IndexSet<String>, row: &Row) {
    for key in row.keys() {
        if !fields.contains(key) {
            fields.insert(key.clone());
        }
    }
}

impl Input {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn text(&self) -> Result<File, Error> {
        decode(&self.name(), &self.bytes)
    }

    fn error(&self, line: Option<u64>, cause: impl Into<String>) -> Error {
        let line = line.map_or(String::new(), |line| format!(":{line}"));
        Place::Whole(format!("{}{line}", self.name()).into()).error(cause)
    }
}

impl Table {
    fn parse(input: Arc<Input>) -> Result<Table, Error> {
        let extension = input
            .path
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase();
        match extension.to_str().unwrap_or_default() {
            "csv" | "tsv" => delimited::read(input),
            "parquet" => parquet::read(input),
            "txt" => {
                let (mut rows, mut lines) = (Converted::default(), Vec::new());
                for (number, line) in (1..)
                    .zip(input.text()?.inner().lines())
                    .filter(|(_, line)| !line.trim().is_empty())
                {
                    rows.push(Row::from_iter([("text".to_owned(), line.into())]));
                    lines.push(number);
                }
                Ok(rows.finish(input, Origin::Lines(lines)))
            }
            "xlsx" | "xls" | "ods" | "numbers" => Err(input.error(
                None,
                "a workbook cannot be read; save its sheet as CSV UTF-8",
            )),
            _ => json::read(input),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn row(&self, index: usize) -> Result<Row, Error> {
        json::parse_row(&self.text, &self.rows[index])
    }

    pub(crate) fn rows(&self) -> Result<Vec<Row>, Error> {
        (0..self.len()).map(|index| self.row(index)).collect()
    }

    pub(crate) fn place(&self, index: usize) -> Place {
        let name = self.text.name();
        match &self.origin {
            Origin::Span => Place::Span(self.text.clone(), self.rows[index].clone()),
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

    /// The file whose path is written at `node`.
    pub(crate) fn input(&mut self, node: &Node) -> Result<Arc<Input>, Error> {
        let written = node.text("file")?;
        let path = self.source.locate(written, &node.place);
        if let Some(input) = self.inputs.iter().find(|input| input.path == path) {
            return Ok(input.clone());
        }
        let bytes = self.source.data_file(written, &node.place)?;
        let input = Arc::new(Input { path, bytes });
        self.inputs.push(input.clone());
        Ok(input)
    }

    pub(crate) fn table(&mut self, node: &Node) -> Result<Arc<Table>, Error> {
        let input = self.input(node)?;
        if let Some(table) = self
            .tables
            .iter()
            .find(|table| Arc::ptr_eq(&table.input, &input))
        {
            return Ok(table.clone());
        }
        let table = Arc::new(Table::parse(input)?);
        if table.rows.is_empty() {
            return Err(node
                .place
                .error(format!("`{}` has no rows", node.text("file")?)));
        }
        self.tables.push(table.clone());
        Ok(table)
    }
}
