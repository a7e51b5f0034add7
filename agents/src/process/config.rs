//! The command and the environment with which a scenario's program is started.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use tokio::process::{ChildStdin, ChildStdout, Command};

use super::child::{Child, StderrSink};
use crate::{Error, Result};

/// The environment variables that every program inherits. They say where things are installed and how
/// text is encoded. A name that ends in `_` is a prefix.
const INHERITED_ENV: &str = "PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE LC_ XDG_ \
    LD_LIBRARY_PATH DYLD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR VIRTUAL_ENV CONDA_PREFIX PYTHONPATH \
    PYTHONHOME PYTHONUNBUFFERED PYTHONUTF8 PYTHONIOENCODING PYTHONHASHSEED PYTHONDONTWRITEBYTECODE \
    PYENV_ROOT PYENV_VERSION NODE_PATH JAVA_HOME CARGO_HOME RUSTUP_HOME HF_HOME HF_HUB_CACHE \
    HF_HUB_OFFLINE CUDA_VISIBLE_DEVICES OMP_NUM_THREADS";

/// How to start a program.
#[derive(Clone)]
pub struct ProcessConfig {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    pub folder: PathBuf,
    /// The time limit for one answer.
    pub timeout: Duration,
    /// The environment variables to pass on, besides those that every program inherits.
    pub env: Vec<String>,
    pub log: StderrSink,
}

impl ProcessConfig {
    pub(crate) fn start(&self) -> Result<(Child, ChildStdin, ChildStdout)> {
        self.spawn(&mut self.command_of(self.command.iter().map(OsString::from))?)
    }

    /// A program and its arguments, with this folder and environment.
    pub(crate) fn command_of(&self, mut words: impl Iterator<Item = OsString>) -> Result<Command> {
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .current_dir(&self.folder)
            .env_clear()
            .envs(inherited_env());
        for name in &self.env {
            let unset =
                || Error::Input(format!("`env`: the {name} environment variable is not set"));
            command.env(name, std::env::var_os(name).ok_or_else(unset)?);
        }
        Ok(command)
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Result<(Child, ChildStdin, ChildStdout)> {
        Child::start(command, self.command.join(" "), Some(self.log.clone()))
    }
}

pub(crate) fn inherited_env() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| is_inherited(&name.to_string_lossy()))
}

fn is_inherited(name: &str) -> bool {
    INHERITED_ENV
        .split(' ')
        .any(|known| name == known || (known.ends_with('_') && name.starts_with(known)))
}
