//! A child process that is killed when its handle is dropped, and that can explain its own failure.

use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process_group, setrlimit};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::{Error, Result};

/// How much of the end of standard error is kept for an error message.
const STDERR_TAIL_BYTES: usize = 4096;
/// How long a child that has failed may take to close its standard error.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the exit status of a child that has failed is waited for.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(200);

/// How long a child that has been asked to end may take to clean up.
pub(crate) const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The process group of each running child.
static RUNNING_GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn running_groups() -> MutexGuard<'static, Vec<Pid>> {
    RUNNING_GROUPS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

/// Kills every child. Call it before exiting in a way that runs no destructors.
pub fn kill_children() {
    for group in running_groups().drain(..) {
        let _ = kill_process_group(group, Signal::KILL);
    }
}

/// Each child takes four file descriptors, and 1,024 is a common limit. A failure is ignored here,
/// because a child that then cannot start reports it.
pub(crate) fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(8192);
    limit.current = limit.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Receives what a program writes to standard error, as it arrives.
pub type StderrSink = Arc<dyn Fn(&[u8]) + Send + Sync>;

pub(crate) struct Child {
    pub name: String,
    pub process: tokio::process::Child,
    /// This is `None` once the group has been killed.
    group: Option<Pid>,
    stderr_reader: JoinHandle<Vec<u8>>,
}

impl Child {
    /// Starts `command`, which error messages will call `name`.
    pub fn start(
        command: &mut Command,
        name: String,
        log: Option<StderrSink>,
    ) -> Result<(Self, ChildStdin, ChildStdout)> {
        let cannot_start =
            |cause: &dyn Display| Error::Input(format!("cannot start `{name}`: {cause}"));
        // In a process group of its own, the child can be killed together with its own children, and a
        // terminal's Ctrl-C reaches only coevo.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut process = command.spawn().map_err(|error| cannot_start(&error))?;
        let no_pipes = || cannot_start(&"it has no pipes");
        let stdin = process.stdin.take().ok_or_else(no_pipes)?;
        let stdout = process.stdout.take().ok_or_else(no_pipes)?;
        let stderr = process.stderr.take().ok_or_else(no_pipes)?;

        let group = process.id().and_then(|id| Pid::from_raw(id as i32));
        running_groups().extend(group);
        let child = Self {
            name,
            process,
            group,
            stderr_reader: tokio::spawn(StderrReader { stderr, log }.run()),
        };
        Ok((child, stdin, stdout))
    }

    /// Kills the child, unless it exits by itself within `grace_period`.
    pub async fn shut_down(mut self, grace_period: Duration) {
        let _ = timeout(grace_period, self.process.wait()).await;
    }

    /// Describes the signal that killed the child, if one did.
    pub async fn fatal_signal(&mut self) -> Option<String> {
        let Ok(Ok(status)) = timeout(EXIT_STATUS_TIMEOUT, self.process.wait()).await else {
            return None;
        };
        let signal = match status.code() {
            // A shell exits with 128 plus the signal that killed the program it was waiting for.
            Some(code) if code > 128 => code - 128,
            _ => status.signal()?,
        };
        let name = signal_hook::low_level::signal_name(signal)?;
        let hint = match name {
            "SIGKILL" => ", as happens when memory runs out",
            "SIGSEGV" => ", a segmentation fault",
            "SIGXFSZ" => ", for passing the limit on a file's size",
            _ => "",
        };
        Some(format!("it was killed by signal {signal} ({name}){hint}"))
    }

    /// Ends the child, and returns the end of its standard error.
    pub async fn into_stderr_tail(mut self) -> String {
        let mut tail = timeout(STDERR_TIMEOUT, &mut self.stderr_reader).await;
        if tail.is_err() {
            self.kill();
            tail = timeout(STDERR_TIMEOUT, &mut self.stderr_reader).await;
        }
        match tail {
            Ok(Ok(bytes)) => String::from_utf8_lossy(&bytes).trim_end().to_owned(),
            _ => String::new(),
        }
    }

    /// Ends the child, and returns an error with `cause`, any fatal signal and the end of its standard
    /// error. `cause` is the rest of a sentence that starts with the child's name.
    pub async fn into_error(mut self, cause: &str) -> Error {
        let mut text = format!("`{}` {cause}", self.name);
        if let Some(signal) = self.fatal_signal().await {
            text = format!("{text}: {signal}");
        }
        let stderr = self.into_stderr_tail().await;
        Error::Failure(format!("{text}\n{stderr}").trim_end().to_owned())
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Kills the child and every process that it has started.
    pub fn kill(&mut self) {
        if let Some(group) = self.group.take() {
            running_groups().retain(|other| *other != group);
            // This fails only if every process of the group has already exited.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

struct StderrReader {
    stderr: ChildStderr,
    log: Option<StderrSink>,
}

impl StderrReader {
    /// Passes standard error to the log until it closes, and then returns the end of it.
    async fn run(mut self) -> Vec<u8> {
        let mut tail = Vec::new();
        let mut buffer = [0; STDERR_TAIL_BYTES];
        while let Ok(count @ 1..) = self.stderr.read(&mut buffer).await {
            if let Some(log) = &self.log {
                log(&buffer[..count]);
            }
            tail.extend(&buffer[..count]);
            tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        tail
    }
}

impl Drop for StderrReader {
    /// A run can end right after a program's last answer, before the reader has had its turn. What is
    /// still in the pipe then must reach the log too.
    fn drop(&mut self) {
        if let Some(log) = &self.log
            && let Ok(unread @ 1..) = rustix::io::ioctl_fionread(&self.stderr)
        {
            let mut buffer = vec![0; unread as usize];
            if let Ok(count) = rustix::io::read(&self.stderr, &mut buffer[..]) {
                log(&buffer[..count]);
            }
        }
    }
}
