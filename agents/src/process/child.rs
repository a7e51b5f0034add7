//! A child process that cannot outlive its handle, or hang us by its silence.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use crate::{Error, Result};

/// How much of the end of its standard error is kept, for the message when it fails.
const KEPT_BYTES: usize = 4096;
/// How long one that has failed gets to finish its last words.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// What a program gets of our environment unasked: where things are, and how text is written.
/// A name that ends in `_` stands for all that start with it.
const INHERITED: &str = "PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE LC_ XDG_ \
    LD_LIBRARY_PATH DYLD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR VIRTUAL_ENV CONDA_PREFIX PYTHONPATH \
    PYTHONHOME PYTHONUNBUFFERED PYTHONUTF8 PYTHONIOENCODING PYTHONHASHSEED PYTHONDONTWRITEBYTECODE \
    PYENV_ROOT PYENV_VERSION NODE_PATH JAVA_HOME CARGO_HOME RUSTUP_HOME HF_HOME HF_HUB_CACHE \
    HF_HUB_OFFLINE CUDA_VISIBLE_DEVICES OMP_NUM_THREADS";

/// The process group of each child that is running.
static GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn groups() -> MutexGuard<'static, Vec<Pid>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a process that is about to end without dropping anything.
pub fn kill_children() {
    for group in groups().drain(..) {
        let _ = kill_process_group(group, Signal::KILL);
    }
}

pub(crate) fn inherited() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        let fits = |known: &str| name == known || known.ends_with('_') && name.starts_with(known);
        INHERITED.split(' ').any(fits)
    })
}

/// Takes what a program writes to standard error, as it comes.
pub type Log = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// What to start. The command is not given to a shell.
#[derive(Clone)]
pub struct Launch {
    pub command: Vec<String>,
    pub folder: std::path::PathBuf,
    /// For one answer.
    pub timeout: Duration,
    /// The environment variables that it gets, besides those that any program needs.
    pub env: Vec<String>,
    pub log: Log,
}

impl Launch {
    pub(crate) fn start(&self) -> Result<(Child, ChildStdin, ChildStdout)> {
        let mut command = Command::new(self.command.first().map_or("", String::as_str));
        command
            .args(self.command.iter().skip(1))
            .current_dir(&self.folder)
            .env_clear()
            .envs(inherited());
        for name in &self.env {
            let unset =
                || Error::Input(format!("`env`: the {name} environment variable is not set"));
            command.env(name, std::env::var_os(name).ok_or_else(unset)?);
        }
        Child::start(&mut command, self.command.join(" "), Some(self.log.clone()))
    }
}

pub(crate) struct Child {
    name: String,
    pub process: tokio::process::Child,
    group: Option<Pid>,
    errors: JoinHandle<Vec<u8>>,
}

impl Child {
    pub fn start(
        command: &mut Command,
        name: String,
        log: Option<Log>,
    ) -> Result<(Self, ChildStdin, ChildStdout)> {
        let refuse =
            |cause: &dyn std::fmt::Display| Error::Input(format!("cannot start `{name}`: {cause}"));
        // A group of its own takes its children with it, and keeps a terminal's Ctrl-C for us.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut process = command.spawn().map_err(|error| refuse(&error))?;
        let (Some(input), Some(output), Some(mut error)) = (
            process.stdin.take(),
            process.stdout.take(),
            process.stderr.take(),
        ) else {
            return Err(refuse(&"it has no pipes"));
        };
        let errors = tokio::spawn(async move {
            let (mut kept, mut buffer) = (Vec::new(), [0; KEPT_BYTES]);
            while let Ok(read @ 1..) = error.read(&mut buffer).await {
                log.iter().for_each(|log| log(&buffer[..read]));
                kept.extend(&buffer[..read]);
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            }
            kept
        });
        let group = process.id().and_then(|id| Pid::from_raw(id as i32));
        groups().extend(group);
        Ok((
            Self {
                name,
                process,
                group,
                errors,
            },
            input,
            output,
        ))
    }

    fn kill(&mut self) {
        if let Some(group) = self.group.take() {
            groups().retain(|other| *other != group);
            // It fails only if they have all gone.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    /// In words, the signal that ended it, if one did.
    pub async fn fatal_signal(&mut self) -> Option<String> {
        let status = tokio::time::timeout(Duration::from_millis(200), self.process.wait()).await;
        let status = status.ok()?.ok()?;
        // A shell that waited for it reports the signal in its own status.
        let signal = status.signal().or(status
            .code()
            .filter(|&code| code > 128)
            .map(|code| code - 128))?;
        let name = signal_hook::low_level::signal_name(signal)?;
        let hint = match name {
            "SIGKILL" => ", as happens when memory runs out",
            "SIGSEGV" => ", a segmentation fault",
            "SIGXFSZ" => ", for passing the limit on a file's size",
            _ => "",
        };
        Some(format!("it was killed by signal {signal} ({name}){hint}"))
    }

    /// Gives it so long to end by itself.
    pub async fn wait(mut self, patience: Duration) {
        let _ = tokio::time::timeout(patience, self.process.wait()).await;
    }

    /// Ends it, and returns the end of its standard error.
    pub async fn last_words(mut self) -> String {
        let mut words = tokio::time::timeout(LAST_WORDS, &mut self.errors).await;
        if words.is_err() {
            self.kill();
            words = tokio::time::timeout(LAST_WORDS, &mut self.errors).await;
        }
        let words = words
            .ok()
            .and_then(std::result::Result::ok)
            .unwrap_or_default();
        String::from_utf8_lossy(&words).trim_end().to_owned()
    }

    /// Ends it, and says what went wrong with its own words.
    pub async fn failure(mut self, cause: &str) -> Error {
        let signal = self
            .fatal_signal()
            .await
            .map_or(String::new(), |signal| format!(": {signal}"));
        let text = format!("`{}` {cause}{signal}", self.name);
        Error::Failure(
            format!("{text}\n{}", self.last_words().await)
                .trim_end()
                .to_owned(),
        )
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
