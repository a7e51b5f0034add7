//! Streams a JSON Lines file that its writer may not have finished.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::corruption::{Corruption, describe_json_error};
use crate::error::Error;

/// The start of a line.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Position {
    offset: u64,
    lines_before: usize,
}

pub struct JsonlReader {
    path: PathBuf,
    file: BufReader<File>,
    line: Vec<u8>,
    current: Position,
    next: Position,
}

impl JsonlReader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::read(path, cause))?;
        Ok(Self {
            path: path.into(),
            file: BufReader::with_capacity(1 << 16, file),
            line: Vec::new(),
            current: Position::default(),
            next: Position::default(),
        })
    }

    /// Moves to the next line that is not blank, if there is one. A last line cut in half, as a
    /// running or killed writer leaves it, counts as the end.
    pub fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.line.clear();
            let read = self.file.read_until(b'\n', &mut self.line);
            let length = read.map_err(|cause| Error::read(&self.path, cause))?;
            self.current = self.next;
            self.next.offset += length as u64;
            self.next.lines_before += 1;
            if !self.line.ends_with(b"\n") {
                return Ok(serde_json::from_slice::<IgnoredAny>(&self.line).is_ok());
            }
            if !self.bytes().is_empty() {
                return Ok(true);
            }
        }
    }

    /// From the start of the current line to the start of the next.
    pub fn line_range(&self) -> Range<Position> {
        self.current..self.next
    }

    /// Makes the line at `position` the next one.
    pub fn seek(&mut self, position: Position) -> Result<(), Error> {
        let moved = self.file.seek(SeekFrom::Start(position.offset));
        moved.map_err(|cause| Error::read(&self.path, cause))?;
        self.next = position;
        Ok(())
    }

    /// The current line, without its line break.
    pub fn bytes(&self) -> &[u8] {
        self.line.trim_ascii_end()
    }

    /// Parses the current line, or returns `None` if it is corrupt.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_slice(self.bytes()).ok()
    }

    /// Reads up to the next line that is a valid `T`. The lines that it skips go into `corruption`.
    pub fn next_record<T: DeserializeOwned>(
        &mut self,
        corruption: &mut Corruption,
    ) -> Result<Option<T>, Error> {
        while self.advance()? {
            match serde_json::from_slice(self.bytes()) {
                Ok(record) => return Ok(Some(record)),
                Err(error) => self.reject(describe_json_error(self.bytes(), &error), corruption),
            }
        }
        Ok(None)
    }

    /// Records the current line as corrupt.
    pub fn reject(&self, cause: &str, corruption: &mut Corruption) {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy();
        corruption.add_line(&file, self.current.lines_before + 1, cause);
    }
}
