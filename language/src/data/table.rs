//! The rows of one or more data files, as one table.

use std::sync::Arc;

use indexmap::IndexSet;

use super::file::{ARCHIVE_EXTENSIONS, Format, Input, Origin, Row, Shard, extension};
use super::{columnar, delimited, json};
use crate::error::{Error, Place};

/// Rows that have all been checked.
pub(crate) struct Table {
    pub(crate) inputs: Vec<Arc<Input>>,
    /// For each shard, the number of its first row and the shard itself.
    shards: Vec<(usize, Shard)>,
    /// The fields that at least one row has.
    pub(crate) fields: IndexSet<String>,
}

impl Table {
    pub(super) fn parse(inputs: Vec<Arc<Input>>) -> Result<Table, Error> {
        // These are read together, because a column gets one type over all of its files.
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
                (_, extension) if ARCHIVE_EXTENSIONS.contains(&extension) => {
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
        let after = self.shards.partition_point(|(before, _)| *before <= index);
        let (before, shard) = &self.shards[after - 1];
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
