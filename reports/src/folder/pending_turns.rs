//! The turns of a result that has no file yet.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use super::records::TurnRecord;
use crate::error::Error;

/// They wait in a file without a name, so that a command which is killed leaves nothing behind.
pub struct PendingTurns {
    folder: PathBuf,
    file: BufWriter<File>,
}

impl PendingTurns {
    pub(super) fn new(folder: &Path) -> Result<Self, Error> {
        let file = tempfile::tempfile_in(folder).map_err(|cause| Error::write(folder, cause))?;
        Ok(Self {
            folder: folder.to_owned(),
            file: BufWriter::new(file),
        })
    }

    pub fn add(&mut self, turn: &TurnRecord) -> Result<(), Error> {
        serde_json::to_writer(&mut self.file, turn)
            .map_err(io::Error::from)
            .and_then(|()| self.file.write_all(b"\n"))
            .map_err(|cause| Error::write(&self.folder, cause))
    }

    /// Writes the turns of `NAME.json` to `NAME.turns.jsonl`.
    pub fn keep_beside(mut self, result: &Path) -> Result<(), Error> {
        let path = result.with_extension("turns.jsonl");
        let mut copy = || {
            self.file.rewind()?;
            io::copy(self.file.get_mut(), &mut File::create_new(&path)?)
        };
        copy().map(drop).map_err(|cause| Error::write(&path, cause))
    }
}
