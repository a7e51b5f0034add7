//! The exchange of lines with one running process.
//!
//! An error here is a text that says what the process did wrong. It is the rest of a sentence that
//! starts with the program's name.

use std::time::{Duration, Instant};

use futures_util::future::try_join;
use rustix::io::ioctl_fionread;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};

use crate::process::{Child, is_blocked_on_stdin, is_computing, with_timeout};
use crate::tools::output::MAX_OUTPUT_BYTES;
use crate::{Error, ProcessConfig};

/// Most programs read again at once, so the first polls do not sleep.
const POLLS_WITHOUT_SLEEP: u32 = 200;
/// How long a process that has written several lines for one call may take to finish that call.
const EXTRA_LINES_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a process is watched, before and after its first answer, to learn whether it is observable.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The bounds on how long an unread answer is listened for.
const MIN_LISTEN_TIME: Duration = Duration::from_millis(100);
const MAX_LISTEN_TIME: Duration = Duration::from_secs(5);

const ENDED: &str = "ended without an answer";

pub(super) struct Process {
    child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    calls: u64,
    /// Whether it has ever been seen to wait for a line. If so, the end of each call can be seen.
    observable: bool,
    /// The longest time that it took to answer.
    slowest_answer: Duration,
    last_answered: Instant,
}

impl Process {
    pub fn start(config: &ProcessConfig) -> crate::Result<Self> {
        let (child, stdin, stdout) = config.start()?;
        Ok(Self {
            child,
            stdin,
            stdout,
            calls: 0,
            observable: false,
            slowest_answer: Duration::ZERO,
            last_answered: Instant::now(),
        })
    }

    pub fn is_observable(&self) -> bool {
        self.observable
    }

    pub async fn into_error(self, cause: &str) -> Error {
        self.child.into_error(cause).await
    }

    /// If the process writes several lines, nothing tells which is the answer. The request is then sent
    /// once more, provided that all the lines are known to belong to this call.
    pub async fn call(&mut self, request: &str, config: &ProcessConfig) -> Result<Value, String> {
        let mut cause = String::new();
        for _ in 0..2 {
            // If the end of the last call was not seen, an extra line may belong to that call.
            let last_call_ended = self.observable || self.calls == 0;
            let (answer, output) = self.exchange_in_time(request, config.timeout).await?;
            let Some(extra_lines) = describe_extra_lines(&output)? else {
                return Ok(answer);
            };
            cause = extra_lines;
            if !(last_call_ended && self.observable) {
                break;
            }
            (config.log)(format!("coevo: the program {cause}\n").as_bytes());
        }
        Err(cause)
    }

    /// For a program that keeps state, to which no request can be sent twice.
    pub async fn call_once(
        &mut self,
        request: &str,
        config: &ProcessConfig,
    ) -> Result<Value, String> {
        let (answer, output) = self.exchange_in_time(request, config.timeout).await?;
        describe_extra_lines(&output)?.map_or(Ok(answer), Err)
    }

    /// Waits until the process has started up, as far as that can be seen.
    pub async fn wait_until_ready(&mut self, timeout: Duration) {
        let pid = self.child.process.id().unwrap_or_default().to_string();
        let deadline = Instant::now() + timeout;
        while is_computing(&pid) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Sends a last line without waiting, and closes the process's input.
    pub fn hang_up(self, last_line: Option<&str>) -> (Child, ChildStdout) {
        if let Some(line) = last_line {
            let _ = rustix::io::write(&self.stdin, format!("{line}\n").as_bytes());
        }
        (self.child, self.stdout)
    }

    async fn exchange_in_time(
        &mut self,
        request: &str,
        timeout: Duration,
    ) -> Result<(Value, Vec<u8>), String> {
        with_timeout(timeout, self.exchange(request))
            .await
            .ok_or_else(|| {
                format!(
                    "gave no answer in {timeout:?}; it must flush each line, and then read the next"
                )
            })?
    }

    /// Listens for long enough that a real answer to the last call would arrive, and fails if one does.
    pub async fn check_for_unread_answer(&mut self) -> Result<(), String> {
        if self.calls == 0 {
            return Ok(());
        }
        let listen_time = (2 * self.slowest_answer).clamp(MIN_LISTEN_TIME, MAX_LISTEN_TIME);
        let time_left = listen_time.saturating_sub(self.last_answered.elapsed());
        self.require_no_output(time_left).await
    }

    /// Sends a request. Returns the first line of the output as JSON, and the whole output.
    async fn exchange(&mut self, request: &str) -> Result<(Value, Vec<u8>), String> {
        let mut output = Vec::new();
        if self.calls == 0 {
            self.observable = self.read_until_idle(&mut output, PROBE_TIMEOUT).await?;
        } else if !self.observable {
            self.require_no_output(Duration::ZERO).await?;
        }
        self.send_and_read_line(request, &mut output).await?;
        let line = lines(&output)?.next().unwrap_or_default();
        let answer = serde_json::from_str(line)
            .map_err(|cause| format!("wrote a line that is not JSON: {line:.200} ({cause})"))?;
        self.read_rest_of_call(&mut output).await?;
        Ok((answer, output))
    }

    async fn send_and_read_line(
        &mut self,
        request: &str,
        output: &mut Vec<u8>,
    ) -> Result<(), String> {
        let start = Instant::now();
        let line = format!("{request}\n");
        let send = async {
            let sent = self.stdin.write_all(line.as_bytes()).await;
            sent.map_err(|_| ENDED.to_owned())
        };
        // A program may answer while it is still reading, so both pipes are served at once.
        try_join(send, read_line(&mut self.stdout, output)).await?;
        self.calls += 1;
        self.last_answered = Instant::now();
        // The first answer's time includes the program's start, so the second's replaces it.
        if self.calls == 2 {
            self.slowest_answer = Duration::ZERO;
        }
        self.slowest_answer = self.slowest_answer.max(start.elapsed());
        Ok(())
    }

    async fn read_rest_of_call(&mut self, output: &mut Vec<u8>) -> Result<(), String> {
        if !self.observable {
            let timeout = match self.calls {
                1 => PROBE_TIMEOUT,
                _ => Duration::ZERO,
            };
            self.observable = self.read_until_idle(output, timeout).await?;
            return Ok(());
        }
        while !self.read_until_idle(output, EXTRA_LINES_TIMEOUT).await? {
            if let Some(cause) = describe_extra_lines(output)? {
                return Err(cause);
            }
        }
        Ok(())
    }

    /// Fails if the process, which has no call, writes a line within `timeout`.
    async fn require_no_output(&mut self, timeout: Duration) -> Result<(), String> {
        let mut output = Vec::new();
        self.read_until_idle(&mut output, timeout).await?;
        match lines(&output)?.next() {
            Some(line) => Err(format!(
                "wrote more lines than it had calls, so a stray one may have passed for an answer; all but \
                 the answers belong on standard error. The last was: {line:.200}"
            )),
            None => Ok(()),
        }
    }

    /// Reads until the process waits for a line or has exited. Returns false if the time runs out first.
    async fn read_until_idle(
        &mut self,
        output: &mut Vec<u8>,
        timeout: Duration,
    ) -> Result<bool, String> {
        let start = Instant::now();
        let mut polls = 0;
        loop {
            // This comes before the reading, so that an idle process has nothing left in its pipe.
            let is_idle = self.is_waiting_for_line() || self.child.has_exited();
            while ioctl_fionread(&self.stdout).is_ok_and(|unread| unread > 0) {
                read_more(&mut self.stdout, output).await?;
            }
            if is_idle || start.elapsed() >= timeout {
                return Ok(is_idle);
            }
            if polls < POLLS_WITHOUT_SLEEP {
                polls += 1;
                std::thread::yield_now();
            } else {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    fn is_waiting_for_line(&self) -> bool {
        let pid = self.child.process.id().unwrap_or_default();
        let has_read_all = ioctl_fionread(&self.stdin).is_ok_and(|unread| unread == 0);
        has_read_all && is_blocked_on_stdin(&pid.to_string(), !self.observable)
    }
}

/// Reads until `output` is not blank and the latest read has ended a line.
async fn read_line(stdout: &mut ChildStdout, output: &mut Vec<u8>) -> Result<(), String> {
    let mut searched = 0;
    while !output[searched..].contains(&b'\n') || output.trim_ascii().is_empty() {
        searched = output.len();
        read_more(stdout, output).await?;
    }
    Ok(())
}

/// Waits for at least one more byte, and appends what has arrived to `output`.
async fn read_more(stdout: &mut ChildStdout, output: &mut Vec<u8>) -> Result<(), String> {
    if output.len() > MAX_OUTPUT_BYTES {
        let mebibytes = MAX_OUTPUT_BYTES >> 20;
        return Err(format!("wrote over {mebibytes} MiB for one call"));
    }
    output.reserve(1 << 12);
    match stdout.read_buf(output).await {
        Ok(1..) => Ok(()),
        _ => Err(ENDED.to_owned()),
    }
}

/// The lines that are not blank.
fn lines(output: &[u8]) -> Result<impl Iterator<Item = &str>, String> {
    let text = match str::from_utf8(output) {
        // A read can end in the middle of a character of a later line.
        Err(error) if error.error_len().is_none() => str::from_utf8(&output[..error.valid_up_to()]),
        text => text,
    };
    let text = text.map_err(|_| "wrote a line that is not UTF-8")?;
    Ok(text.lines().map(str::trim).filter(|line| !line.is_empty()))
}

/// Returns `None` if the output of a call has no more than one line.
fn describe_extra_lines(output: &[u8]) -> Result<Option<String>, String> {
    let shown: Vec<_> = lines(output)?.take(4).collect();
    if shown.len() <= 1 {
        return Ok(None);
    }
    Ok(Some(format!(
        "answered one call with more than one line; all but the answer belongs on standard error: {:.200}",
        shown.join(" | ")
    )))
}
