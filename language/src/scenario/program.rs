//! An outside program, which a function or a game can be.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{EnvVars, Folder, Seconds, Setting};
use crate::error::Error;
use crate::source::Source;

/// An outside program.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramSettings {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Where it is started.
    pub folder: PathBuf,
    /// How long one answer may take.
    pub timeout: Duration,
    /// The environment variables that it gets, besides those that any program needs.
    pub env: Vec<String>,
}

impl ProgramSettings {
    pub(super) fn compile(
        command: &Setting<Vec<String>>,
        env: &Setting<EnvVars>,
        folder: &Setting<Folder>,
        timeout: &Setting<Seconds>,
        source: &Source,
    ) -> Result<ProgramSettings, Error> {
        let words = command.items("strings")?;
        Ok(ProgramSettings {
            command: words.iter().map(Setting::get).collect::<Result<_, _>>()?,
            env: env.get()?,
            folder: folder.locate(source)?,
            timeout: timeout.get()?,
        })
    }
}
