//! Why a command stopped, and whose fault that is.

use std::path::Path;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[non_exhaustive]
pub enum Error {
    /// Bad input with a place in a scenario or a task file.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Scenario(#[from] coevo_language::Error),
    /// Other bad input.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failure(String),
    /// The run was asked to stop. The text says what was saved.
    #[error("{0}")]
    Interrupted(String),
}

impl Error {
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Scenario(_) | Self::Input(_))
    }

    pub(crate) fn read(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn write(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Failure(format!("cannot write {}: {cause}", path.display()))
    }

    /// Gives a model's or an adapter's fault the place where the scenario names it.
    pub(crate) fn at(
        scenario: &coevo_language::Scenario,
        key: &[&str],
        error: coevo_agents::Error,
    ) -> Self {
        match error {
            coevo_agents::Error::Input(cause) => scenario.error_at(key, cause).into(),
            error => error.into(),
        }
    }
}

impl From<coevo_agents::Error> for Error {
    fn from(error: coevo_agents::Error) -> Self {
        match error {
            coevo_agents::Error::Input(cause) => Self::Input(cause),
            error => Self::Failure(error.to_string()),
        }
    }
}

impl From<coevo_reports::Error> for Error {
    fn from(error: coevo_reports::Error) -> Self {
        if error.is_bad_input() {
            Self::Input(error.to_string())
        } else {
            Self::Failure(error.to_string())
        }
    }
}

/// Items for a message.
pub(crate) fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
