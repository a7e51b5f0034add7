//! What can go wrong with a run folder.

use std::io;
use std::path::{Path, PathBuf};

/// A failure to make, write or read a run folder. Its message names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Kind);

impl Error {
    /// Whether the fault lies in what the user named (a folder that exists already, is no run
    /// folder, or is damaged) rather than in the machine, as with a failed write.
    pub fn is_bad_input(&self) -> bool {
        !matches!(self.0, Kind::Write { .. } | Kind::Draw { .. })
    }

    pub(crate) fn read(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        Self(Kind::Read { path, cause })
    }

    pub(crate) fn write(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        Self(Kind::Write { path, cause })
    }

    pub(crate) fn refused(path: &Path, cause: impl Into<String>) -> Self {
        let (path, cause) = (path.to_owned(), cause.into());
        Self(Kind::Refused { path, cause })
    }

    pub(crate) fn damaged(path: &Path, line: usize, cause: impl Into<String>) -> Self {
        let (path, cause) = (path.to_owned(), cause.into());
        Self(Kind::Damaged { path, line, cause })
    }

    pub(crate) fn draw(path: &Path, cause: impl ToString) -> Self {
        let (path, cause) = (path.to_owned(), cause.to_string());
        Self(Kind::Draw { path, cause })
    }
}

// Causes are part of the message and not `source`s, so that error chains do not print them twice.
#[derive(Debug, thiserror::Error)]
enum Kind {
    #[error("{path}: {cause}")]
    Refused { path: PathBuf, cause: String },
    #[error("{path}:{line}: damaged line: {cause}")]
    Damaged {
        path: PathBuf,
        line: usize,
        cause: String,
    },
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot draw {path}: {cause}")]
    Draw { path: PathBuf, cause: String },
}
