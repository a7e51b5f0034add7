//! An outside program that answers each line it is sent with one line.

use std::io::ErrorKind;
use std::sync::{Mutex, PoisonError};

use futures_util::future::try_join;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Semaphore;

use crate::child::Child;
use crate::patience::within;
use crate::{Launch, Result};

const LONGEST_LINE: u64 = 16 << 20;

/// Copies are started as they are needed, and killed when it is dropped.
pub struct Program {
    launch: Launch,
    permits: Semaphore,
    idle: Mutex<Vec<Process>>,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Process {
    fn start(launch: &Launch) -> Result<Self> {
        let (child, input, output) = launch.start()?;
        Ok(Self {
            child,
            input,
            output: BufReader::new(output),
        })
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
        let mut line = String::new();
        // Both at once, since a program may answer while it still reads.
        let (question, mut output) = (
            format!("{question}\n"),
            (&mut copy.output).take(LONGEST_LINE),
        );
        let exchange = try_join(
            copy.input.write_all(question.as_bytes()),
            output.read_line(&mut line),
        );
        let cause = match within(self.launch.timeout, exchange).await {
            Some(Ok(_)) if line.ends_with('\n') => match serde_json::from_str(&line) {
                // A second line would pass for the answer to the next call.
                Ok(_) if !copy.output.buffer().is_empty() => {
                    "answered with more than one line".to_owned()
                }
                Ok(answer) => {
                    idle().push(copy);
                    return Ok(answer);
                }
                Err(_) => format!("wrote a line that is not JSON: {:.200}", line.trim_end()),
            },
            Some(Ok(_)) if line.len() as u64 == LONGEST_LINE => {
                "wrote a line of over 16 MiB".to_owned()
            }
            Some(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                "wrote a line that is not UTF-8".to_owned()
            }
            None => format!(
                "gave no answer in {:?}; it must flush each line",
                self.launch.timeout
            ),
            _ => "ended without an answer".to_owned(),
        };
        Err(copy.child.failure(&cause).await)
    }
}
