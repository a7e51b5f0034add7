//! The crate's error type. Its variants tell the user's mistakes from other failures.

use std::fmt::Display;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kernels return candle's errors, among which only this text marks running out of memory.
pub(crate) const OUT_OF_MEMORY: &str = "the device is out of memory";

#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// A model, an adapter or a prompt that cannot be used as given.
    #[error("{0}")]
    Input(String),
    /// The device could not hold a batch, a chunk or the weights.
    #[error("{OUT_OF_MEMORY}")]
    OutOfMemory,
    /// Anything else, such as a failed download or a gradient that is not finite.
    #[error("{0}")]
    Failure(String),
}

impl Error {
    /// A file that cannot be read or understood.
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    pub(crate) fn write(path: &Path, cause: impl Display) -> Self {
        Self::Failure(format!("cannot write {}: {cause}", path.display()))
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        if is_out_of_memory(&error) {
            Self::OutOfMemory
        } else {
            Self::Failure(error.to_string())
        }
    }
}

pub(crate) fn is_out_of_memory(error: &candle_core::Error) -> bool {
    error.to_string().starts_with(OUT_OF_MEMORY)
}
