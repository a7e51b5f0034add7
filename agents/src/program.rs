//! An outside program that answers each line it is sent with one line.
//!
//! A line does not say which call it answers, so a stray one could pass for an answer, and every
//! later answer for that of the next call. A call is therefore over only when the program reads
//! again: it is sent a space, which JSON ignores at the start of the next line, and all that it
//! has written by the time it takes that belongs to the call.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::try_join;
use rustix::io::ioctl_fionread;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Semaphore;

use crate::child::Child;
use crate::patience::within;
use crate::{Launch, Result};

/// In bytes.
pub(crate) const LONGEST_ANSWER: usize = 16 << 20;
/// Looks at a pipe before each look is followed by a sleep. Most programs read again at once.
const QUICK_LOOKS: u32 = 200;
/// Looks after which one that has written several lines is not waited for.
const SLOW_LOOKS: u32 = 2000;

/// Copies are started as they are needed, and killed when it is dropped.
pub struct Program {
    launch: Launch,

    permits: Semaphore,
    idle: Mutex<Vec<Process>>,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    answered: bool,
}

/// What a program did wrong, in words.
type Fault = String;
type Outcome<T> = std::result::Result<T, Fault>;

fn ended<E>(_: E) -> Fault {
    "ended without an answer".to_owned()
}

/// Adds what comes next to `written`, and returns how much that is.
async fn read_more(output: &mut ChildStdout, written: &mut Vec<u8>) -> Outcome<usize> {
    if written.len() > LONGEST_ANSWER {
        return Err(format!(
            "wrote over {} MiB for one call",
            LONGEST_ANSWER >> 20
        ));
    }
    written.reserve(1 << 12);
    match output.read_buf(written).await {
        Ok(read @ 1..) => Ok(read),
        other => Err(ended(other)),
    }
}

fn lines(written: &[u8]) -> Outcome<impl Iterator<Item = &str>> {
    // A read can end inside a character of a later line.
    let text = match str::from_utf8(written) {
        Err(error) if error.error_len().is_none() => {
            str::from_utf8(&written[..error.valid_up_to()])
        }
        text => text,
    };
    let lines = text.map_err(|_| "wrote a line that is not UTF-8")?.lines();
    Ok(lines.map(str::trim).filter(|line| !line.is_empty()))
}

fn several_lines(written: &[u8]) -> Outcome<Fault> {
    let shown: Vec<_> = lines(written)?.take(4).collect();
    Ok(format!(
        "answered one call with more than one line; all but the answer belongs on standard error: {:.200}",
        shown.join(" | ")
    ))
}

impl Process {
    fn start(launch: &Launch) -> Result<Self> {
        let (child, input, output) = launch.start()?;
        Ok(Self {
            child,
            input,
            output,
            answered: false,
        })
    }

    /// Takes what it has written so far.
    async fn collect(&mut self, written: &mut Vec<u8>) -> Outcome<()> {
        while ioctl_fionread(&self.output).is_ok_and(|waiting| waiting > 0) {
            read_more(&mut self.output, written).await?;
        }
        Ok(())
    }

    /// Waits until it has read all that it was sent, or has ended.
    async fn wait_for_reading(&mut self, written: &mut Vec<u8>) -> Outcome<()> {
        for look in 0.. {
            let unread = ioctl_fionread(&self.input).is_ok_and(|unread| unread > 0);
            let done = !unread || !matches!(self.child.process.try_wait(), Ok(None));
            self.collect(written).await?;
            if done {
                break;
            } else if look % SLOW_LOOKS == SLOW_LOOKS - 1 && lines(written)?.nth(1).is_some() {
                return Err(several_lines(written)?);
            } else if look < QUICK_LOOKS {
                std::thread::yield_now();
            } else {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(())
    }

    /// Sends a question, and reads until there is a line.
    async fn put(&mut self, question: &str) -> Outcome<Vec<u8>> {
        let mut written = Vec::new();
        self.collect(&mut written).await?;
        if self.answered && !written.trim_ascii().is_empty() {
            let line = String::from_utf8_lossy(written.trim_ascii());
            return Err(format!(
                "wrote a line when it had no call, so its last answer may have been a stray line: {line:.200}"
            ));
        }
        let question = format!("{question}\n");
        // Both at once, since a program may answer while it still reads.
        let sending = async {
            self.input
                .write_all(question.as_bytes())
                .await
                .map_err(ended)
        };
        let first_line = async {
            let mut read = written.len();
            while !written[written.len() - read..].contains(&b'\n')
                || written.trim_ascii().is_empty()
            {
                read = read_more(&mut self.output, &mut written).await?;
            }
            Ok(())
        };
        try_join(sending, first_line).await?;
        Ok(written)
    }

    /// Reads on, and returns all that it wrote for the question.
    async fn finish(&mut self, mut written: Vec<u8>) -> Outcome<Vec<u8>> {
        self.wait_for_reading(&mut written).await?;
        // One that has ended has written all that it will.
        let _ = self.input.write_all(b" ").await;
        self.wait_for_reading(&mut written).await?;
        self.answered = true;
        Ok(written)
    }
}

impl Program {
    /// Starts the first of at most `copies`.
    pub fn start(launch: Launch, copies: usize) -> Result<Self> {
        Ok(Self {
            idle: Mutex::new(vec![Process::start(&launch)?]),
            permits: Semaphore::new(copies),
            launch,
        })
    }

    /// The answer, which must be JSON.
    pub async fn call(&self, question: &str) -> Result<serde_json::Value> {
        let _permit = self.permits.acquire().await;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let copy = idle().pop();
        let mut copy = copy.map_or_else(|| Process::start(&self.launch), Ok)?;
        match self.ask(&mut copy, question).await {
            Ok(answer) => {
                idle().push(copy);
                Ok(answer)
            }
            Err(fault) => Err(copy.child.failure(&fault).await),
        }
    }

    /// Of several lines, nothing tells which is the answer, so the question is put once more.
    async fn ask(&self, copy: &mut Process, question: &str) -> Outcome<serde_json::Value> {
        let timeout = self.launch.timeout;
        let mut fault = Fault::new();
        for _ in 0..2 {
            let late = || {
                format!(
                    "gave no answer in {timeout:?}; it must flush each line, and then read the next"
                )
            };
            let exchange = async {
                let written = copy.put(question).await?;
                let line = lines(&written)?.next().unwrap_or_default();
                let answer = serde_json::from_str(line).map_err(|cause| {
                    format!("wrote a line that is not JSON: {line:.200} ({cause})")
                })?;
                Ok::<_, Fault>((answer, copy.finish(written).await?))
            };
            let (answer, written) = within(timeout, exchange).await.ok_or_else(late)??;
            if lines(&written)?.nth(1).is_none() {
                return Ok(answer);
            }
            fault = several_lines(&written)?;
            (self.launch.log)(format!("coevo: the program {fault}\n").as_bytes());
        }
        Err(fault)
    }
}
