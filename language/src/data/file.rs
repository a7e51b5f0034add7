//! One data file: its bytes, its format, and the rows that a reader makes of it.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use indexmap::IndexSet;
use miette::NamedSource;

use crate::error::{Error, File, Place};
use crate::source::{MAX_DATA_FILE_BYTES, decode};

pub(crate) type Row = serde_json::Map<String, serde_json::Value>;

/// The extensions of archives and compressed files that cannot be read.
pub(super) const ARCHIVE_EXTENSIONS: [&str; 6] = ["zip", "zst", "bz2", "xz", "tar", "tgz"];
/// The largest size of a row, written as JSON.
const MAX_ROW_BYTES: usize = 64 << 20;
const MAX_FIELDS: usize = 100_000;

/// A file as it was read from disk, which is also how the run folder copies it.
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
}

impl Input {
    pub(super) fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub(super) fn error(&self, line: Option<u64>, cause: impl Into<String>) -> Error {
        let line = line.map_or(String::new(), |line| format!(":{line}"));
        Place::Whole(format!("{}{line}", self.name()).into()).error(cause)
    }

    /// The file's text, unpacked first if its name ends in `.gz`.
    pub(super) fn text(&self) -> Result<File, Error> {
        let last_extension = self.path.extension();
        if last_extension.is_some_and(|last| last.eq_ignore_ascii_case("gz")) {
            decode(&self.name(), &self.gunzip()?)
        } else {
            decode(&self.name(), &self.bytes)
        }
    }

    fn gunzip(&self) -> Result<Vec<u8>, Error> {
        let decoder = || MultiGzDecoder::new(&self.bytes[..]).take(MAX_DATA_FILE_BYTES + 1);
        let failed = |error| self.error(None, format!("cannot unpack this gzip file: {error}"));
        // The size is measured before anything is kept, so that a small file cannot fill the memory.
        let size = io::copy(&mut decoder(), &mut io::sink()).map_err(failed)?;
        if size > MAX_DATA_FILE_BYTES {
            let limit = MAX_DATA_FILE_BYTES >> 20;
            return Err(self.error(None, format!("unpacked, it is larger than {limit} MiB")));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        decoder().read_to_end(&mut bytes).map_err(failed)?;
        Ok(bytes)
    }

    /// Reads a plain text file. Each line that is not blank becomes a row with the field `text`.
    pub(super) fn lines(&self) -> Result<Shard, Error> {
        let mut shard = ShardBuilder::default();
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(self.text()?.inner().lines()) {
            if !line.trim().is_empty() {
                let row = Row::from_iter([("text".to_owned(), line.into())]);
                shard
                    .push(row)
                    .map_err(|cause| self.error(Some(number), cause))?;
                lines.push(number);
            }
        }
        Ok(shard.finish(self, Origin::Lines(lines)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Delimited,
    Parquet,
    Arrow,
    Text,
}

impl Format {
    pub(super) fn of(path: &Path) -> Option<Format> {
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

/// The extension that says how a file is read, which is the one before any `.gz`.
pub(super) fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    name.rsplit_once('.')
        .map_or("", |(_, extension)| extension)
        .to_owned()
}

/// The rows of one file, as JSON text.
pub(super) struct Shard {
    pub(super) text: File,
    /// Each row's byte range in `text`.
    pub(super) rows: Vec<Range<usize>>,
    pub(super) origin: Origin,
    /// The fields that at least one row has.
    pub(super) fields: IndexSet<String>,
}

/// How an error message points to a row.
pub(super) enum Origin {
    /// By quoting it, since the shard's text is the file's own.
    Span,
    /// By the line on which each row starts in the file.
    Lines(Vec<u64>),
    /// By its number, since a binary file has no lines.
    Number,
}

/// Builds a [`Shard`] from the rows of a file that is not JSON.
#[derive(Default)]
pub(super) struct ShardBuilder {
    text: String,
    rows: Vec<Range<usize>>,
    fields: IndexSet<String>,
}

impl ShardBuilder {
    pub(super) fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn byte_count(&self) -> usize {
        self.text.len()
    }

    pub(super) fn push(&mut self, row: Row) -> Result<(), String> {
        add_fields(&mut self.fields, &row)?;
        let text = serde_json::Value::Object(row).to_string();
        check_row_size(text.len())?;
        let end = self.text.len() + text.len();
        check_total_size(end as i128)?;
        self.rows.push(self.text.len()..end);
        self.text += &text;
        Ok(())
    }

    pub(super) fn finish(self, input: &Input, origin: Origin) -> Shard {
        Shard {
            text: Arc::new(NamedSource::new(input.name(), self.text)),
            rows: self.rows,
            origin,
            fields: self.fields,
        }
    }
}

pub(super) fn check_row_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_ROW_BYTES {
        return Err(format!("a row can have {} MiB", MAX_ROW_BYTES >> 20));
    }
    Ok(())
}

/// The count is wide and signed because a damaged Parquet file can claim any sizes.
pub(super) fn check_total_size(bytes: i128) -> Result<(), String> {
    if bytes > MAX_DATA_FILE_BYTES.into() {
        let limit = MAX_DATA_FILE_BYTES >> 20;
        return Err(format!("its rows come to over {limit} MiB"));
    }
    Ok(())
}

/// Adds the row's field names to those of its file.
pub(super) fn add_fields(fields: &mut IndexSet<String>, row: &Row) -> Result<(), String> {
    for key in row.keys() {
        if !fields.contains(key) {
            fields.insert(key.clone());
        }
    }
    if fields.len() > MAX_FIELDS {
        return Err(format!(
            "a file's rows can have {MAX_FIELDS} different fields"
        ));
    }
    Ok(())
}
