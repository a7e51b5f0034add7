//! The files that a scenario reads: tasks, pools, examples, documents and databases.

mod columnar;
mod delimited;
mod file;
mod json;
mod shards;

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::document::Node;
use crate::error::{Error, Place};
use crate::source::Source;
use file::{Format, Origin, PACKINGS, Shard, extension};

pub(crate) use file::{Input, Row};

/// The checked rows of one or more files. Whatever their format, they are kept as JSON text until
/// they are used, which takes a fraction of the memory that parsed rows would.
pub(crate) struct Table {
    pub(crate) inputs: Vec<Arc<Input>>,
    /// Each with the number of rows before it.
    shards: Vec<(usize, Shard)>,
    /// Those that at least one row has.
    pub(crate) fields: IndexSet<String>,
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
