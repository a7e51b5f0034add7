//! A child process that cannot outlive its handle, or hang us by its silence.

use std::process::Stdio;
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

/// What to start. The command is not given to a shell.
#[derive(Clone)]
pub struct Launch {
    pub command: Vec<String>,
    pub folder: std::path::PathBuf,
    /// For one answer.
    pub timeout: Duration,
}

impl Launch {
    pub(crate) fn start(&self) -> Result<(Child, ChildStdin, ChildStdout)> {
        let mut command = Command::new(self.command.first().map_or("", String::as_str));
        command
            .args(self.command.iter().skip(1))
            .current_dir(&self.folder);
        Child::start(&mut command, self.command.join(" "))
    }
}

pub(crate) struct Child {
    name: String,
    pub process: tokio::process::Child,
    group: Option<Pid>,
    errors: JoinHandle<Vec<u8>>,
}

impl Child {
    pub fn start(command: &mut Command, name: String) -> Result<(Self, ChildStdin, ChildStdout)> {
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
                kept.extend(&buffer[..read]);
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            }
            kept
        });
        let group = process.id().and_then(|id| Pid::from_raw(id as i32));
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
        // It fails only if they have all gone.
        let _ = self
            .group
            .take()
            .map(|group| kill_process_group(group, Signal::KILL));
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
    pub async fn failure(self, cause: &str) -> Error {
        let text = format!("`{}` {cause}", self.name);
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
