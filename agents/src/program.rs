//! An outside program that answers each line it is sent with one line.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};

use crate::{Error, Result};

const LONGEST_LINE: u64 = 16 << 20;
/// How much of the end of its standard error is kept, for the message when it fails.
const KEPT_BYTES: usize = 4096;
/// How long a program that has failed gets to finish its last words.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Killed when dropped. Its pipes are served by threads, so that no silence of its can hang us.
pub struct Program {
    name: String,
    child: Child,
    timeout: Duration,
    questions: Sender<String>,
    answers: Receiver<io::Result<String>>,
    errors: Receiver<Vec<u8>>,
}

impl Program {
    /// `command` is the program and its arguments, and is not given to a shell.
    pub fn start(command: &[String], folder: &Path, timeout: Duration) -> Result<Self> {
        let name = command.join(" ");
        let refuse =
            |cause: &dyn std::fmt::Display| Error::Input(format!("cannot start `{name}`: {cause}"));
        let (program, arguments) = command
            .split_first()
            .ok_or_else(|| refuse(&"it is empty"))?;
        let mut child = Command::new(program)
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| refuse(&error))?;
        let (Some(mut input), Some(output), Some(mut error)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(refuse(&"it has no pipes"));
        };

        let ((questions, asked), (answered, answers)) = (bounded::<String>(1), bounded(1));
        std::thread::spawn(move || {
            let mut output = BufReader::new(output);
            for question in asked {
                let mut line = String::new();
                let sent = input.write_all(format!("{question}\n").as_bytes());
                let read =
                    sent.and_then(|()| output.by_ref().take(LONGEST_LINE).read_line(&mut line));
                if answered.send(read.map(|_| line)).is_err() {
                    return;
                }
            }
        });
        let (ended, errors) = bounded(1);
        std::thread::spawn(move || {
            let (mut kept, mut buffer) = (Vec::new(), [0; KEPT_BYTES]);
            while let Ok(read @ 1..) = error.read(&mut buffer) {
                kept.extend(&buffer[..read]);
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            }
            ended.send(kept)
        });
        Ok(Self {
            name,
            child,
            timeout,
            questions,
            answers,
            errors,
        })
    }

    pub fn call(&mut self, question: String) -> Result<String> {
        // If this fails, the wait below does too.
        let _ = self.questions.send(question);
        let cause = match self.answers.recv_timeout(self.timeout) {
            Ok(Ok(line)) if line.ends_with('\n') => return Ok(line),
            Ok(Ok(line)) if line.len() as u64 == LONGEST_LINE => {
                "wrote a line of over 16 MiB".to_owned()
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                "wrote a line that is not UTF-8".to_owned()
            }
            Err(RecvTimeoutError::Timeout) => {
                format!("gave no answer in {} s", self.timeout.as_secs())
            }
            _ => "ended without an answer".to_owned(),
        };
        let words = self.errors.recv_timeout(LAST_WORDS).or_else(|_| {
            let _ = self.child.kill();
            self.errors.recv_timeout(LAST_WORDS)
        });
        let words = String::from_utf8_lossy(&words.unwrap_or_default()).into_owned();
        Err(Error::Failure(
            format!("`{}` {cause}\n{words}", self.name)
                .trim_end()
                .to_owned(),
        ))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Both fail only if it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
