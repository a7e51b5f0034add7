//! What can go wrong with a run folder.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// A failure to create, write or read a run folder. Its message names the file and the cause.
// The cause is part of the message and not a `source`, so that error chains do not print it twice.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    is_bad_input: bool,
}

impl Error {
    /// Whether the fault lies in what the user named (a folder that exists already, is no run
    /// folder, or is damaged) rather than in the machine, as with a failed write.
    pub fn is_bad_input(&self) -> bool {
        self.is_bad_input
    }

    pub(crate) fn refused(path: &Path, cause: impl Display) -> Self {
        Self::bad_input(format!("{}: {cause}", path.display()))
    }

    pub(crate) fn corrupt(path: &Path, line: usize, cause: impl Display) -> Self {
        Self::bad_input(format!("{}:{line}: damaged line: {cause}", path.display()))
    }

    pub(crate) fn read(path: &Path, cause: io::Error) -> Self {
        Self::bad_input(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn write(path: &Path, cause: io::Error) -> Self {
        Self::failure(format!("cannot write {}: {cause}", path.display()))
    }

    pub(crate) fn draw(path: &Path, cause: impl Display) -> Self {
        Self::failure(format!("cannot draw {}: {cause}", path.display()))
    }

    fn bad_input(message: String) -> Self {
        Self {
            message,
            is_bad_input: true,
        }
    }

    fn failure(message: String) -> Self {
        Self {
            message,
            is_bad_input: false,
        }
    }
}
