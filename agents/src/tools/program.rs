//! An outside program that answers each line it is sent with one line.
//!
//! A line does not say which call it answers, so a stray one could pass for an answer, and every
//! later answer for that of the next call. So a call is over only once the program waits for its
//! next line, and all that it wrote until then belongs to the call. Where that cannot be seen, a
//! stray line leaves the last real answer over, and [`Program::check_for_stray_lines`] listens for it before any
//! answer is trained on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join;
use rustix::io::ioctl_fionread;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Semaphore;

use crate::process::Child;
use crate::process::is_waiting;
use crate::process::within;
use crate::{Launch, Result};

/// In bytes.
pub(crate) const LONGEST_ANSWER: usize = 16 << 20;
/// Looks at a pipe before each look is followed by a sleep. Most programs read again at once.
const QUICK_LOOKS: u32 = 200;
/// How long one that has written several lines for a call is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a program has, before and after its first answer, to show that it can be seen waiting.
const FIRST_LOOK: Duration = Duration::from_millis(200);
/// The least and the most time for which a line that is left over is listened for.
const LISTENING: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

/// Copies are started as they are needed, and killed when it is dropped.
pub struct Program {
    launch: Launch,

    copies: u32,
    permits: Semaphore,
    /// Whether a copy has answered whose last call may not be over.
    unsettled: AtomicBool,
    idle: Mutex<Vec<Process>>,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    calls: u64,
    /// Whether it has been seen waiting for a line, so that the end of each call can be seen.
    visible: bool,
    /// The longest that it took over an answer. That of the first, which includes its start, counts only until there is another.
    slowest: Duration,
    answered: Instant,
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
            calls: 0,
            visible: false,
            slowest: Duration::ZERO,
            answered: Instant::now(),
        })
    }

    /// Takes what it has written so far.
    async fn collect(&mut self, written: &mut Vec<u8>) -> Outcome<()> {
        while ioctl_fionread(&self.output).is_ok_and(|waiting| waiting > 0) {
            read_more(&mut self.output, written).await?;
        }
        Ok(())
    }

    /// Takes what it writes until it waits for a line or has ended, and says whether that was seen in time.
    async fn wait_for_rest(&mut self, written: &mut Vec<u8>, limit: Duration) -> Outcome<bool> {
        let start = Instant::now();
        let id = self.child.process.id().unwrap_or_default().to_string();
        for look in 0.. {
            let has_read = ioctl_fionread(&self.input).is_ok_and(|unread| unread == 0);
            let waits = has_read && is_waiting(&id, !self.visible);
            let done = waits || !matches!(self.child.process.try_wait(), Ok(None));
            self.collect(written).await?;
            if done {
                return Ok(true);
            } else if start.elapsed() >= limit {
                break;
            } else if look < QUICK_LOOKS {
                std::thread::yield_now();
            } else {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(false)
    }

    /// Fails if it writes anything within `limit`, though it has no call.
    async fn require_silence(&mut self, limit: Duration) -> Outcome<()> {
        let mut written = Vec::new();
        self.wait_for_rest(&mut written, limit).await?;
        match lines(&written)?.next() {
            Some(line) => Err(format!(
                "wrote more lines than it had calls, so a stray one may have passed for an answer; all but \
                 the answers belong on standard error. The last was: {line:.200}"
            )),
            None => Ok(()),
        }
    }

    /// Sends a question, and reads until there is a line.
    async fn put(&mut self, question: &str) -> Outcome<Vec<u8>> {
        if self.calls > 0 && !self.visible {
            self.require_silence(Duration::ZERO).await?;
        }
        let mut written = Vec::new();
        if self.calls == 0 {
            self.visible = self.wait_for_rest(&mut written, FIRST_LOOK).await?;
        }
        let start = Instant::now();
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
        self.calls += 1;
        self.answered = Instant::now();
        self.slowest = start.elapsed().max(if self.calls > 2 {
            self.slowest
        } else {
            Duration::ZERO
        });
        Ok(written)
    }

    /// Reads on, and returns all that it wrote for the question.
    async fn finish(&mut self, mut written: Vec<u8>) -> Outcome<Vec<u8>> {
        if !self.visible {
            let limit = if self.calls == 1 {
                FIRST_LOOK
            } else {
                Duration::ZERO
            };
            self.visible = self.wait_for_rest(&mut written, limit).await?;
            return Ok(written);
        }
        while !self.wait_for_rest(&mut written, PATIENCE).await? {
            if lines(&written)?.nth(1).is_some() {
                return Err(several_lines(&written)?);
            }
        }
        Ok(written)
    }
}

impl Program {
    /// Starts the first of at most `copies`.
    pub fn start(launch: Launch, copies: usize) -> Result<Self> {
        Ok(Self {
            idle: Mutex::new(vec![Process::start(&launch)?]),
            permits: Semaphore::new(copies),
            copies: copies as u32,
            unsettled: AtomicBool::new(false),
            launch,
        })
    }

    /// The answer, which must be JSON.
    pub async fn call(&self, question: &str) -> Result<serde_json::Value> {
        let _permit = self.permits.acquire().await;
        let copy = self.idle().pop();
        let mut copy = copy.map_or_else(|| Process::start(&self.launch), Ok)?;
        match self.ask(&mut copy, question).await {
            Ok(answer) => {
                self.unsettled.fetch_or(!copy.visible, Ordering::Relaxed);
                self.idle().push(copy);
                Ok(answer)
            }
            Err(fault) => Err(copy.child.failure(&fault).await),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if some answer so far was a stray line.
    pub async fn check_for_stray_lines(&self) -> Result<()> {
        if !self.unsettled.load(Ordering::Relaxed) {
            return Ok(());
        }
        let _permits = self.permits.acquire_many(self.copies).await;
        self.unsettled.store(false, Ordering::Relaxed);
        let copies = std::mem::take(&mut *self.idle());
        for mut copy in copies {
            let listening = (2 * copy.slowest).clamp(LISTENING[0], LISTENING[1]);
            let left = listening.saturating_sub(copy.answered.elapsed());
            if copy.calls > 0
                && let Err(fault) = copy.require_silence(left).await
            {
                return Err(copy.child.failure(&fault).await);
            }
            self.idle().push(copy);
        }
        Ok(())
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
            // If the end of its last call was not seen, an extra line may belong to that one.
            let in_step = copy.visible || copy.calls == 0;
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
            if !(in_step && copy.visible) {
                break;
            }
            (self.launch.log)(format!("coevo: the program {fault}\n").as_bytes());
        }
        Err(fault)
    }
}
