//! `--wandb`: has Weights & Biases' own client follow a run's metrics.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use coevo_engine::{Error, Event, Result};
use serde_json::json;

const SCRIPT: &str = include_str!("wandb_client.py");

pub struct Wandb(Mutex<Child>);

impl Wandb {
    /// Returns once the client has logged in, so that no training is spent before it fails to.
    pub fn start(project: &str) -> Result<Self> {
        let refused = |cause: &str| Error::Input(format!("--wandb: {cause}"));
        let python = std::env::var_os("COEVO_PYTHON").unwrap_or("python3".into());
        let mut child = Command::new(&python)
            .args(["-c", SCRIPT, project])
            // The client writes a folder named `wandb`, which would be imported in place of the package.
            .env("PYTHONSAFEPATH", "1")
            // Ctrl-C must not end it before it has sent the last step.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| refused(&format!("cannot start {}: {error}", python.display())))?;
        let mut answer = String::new();
        if let Some(stdout) = child.stdout.take() {
            let _ = BufReader::new(stdout).read_line(&mut answer);
        }
        if answer.trim() == "ready" {
            return Ok(Self(Mutex::new(child)));
        }
        let _ = child.wait();
        Err(refused(&format!(
            "{}. It needs Python 3.11 or later with the `wandb` package, and `wandb login` or \
             WANDB_MODE=offline",
            answer.trim().trim_end_matches('.')
        )))
    }

    /// The client reads the metrics from the run's own log, so a step is only an empty line.
    pub fn observe(&self, event: &Event) {
        let line = match event {
            Event::Start { folder, .. } => json!(folder.path().to_string_lossy()).to_string(),
            Event::Step { .. } => String::new(),
            _ => return,
        };
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A client that has failed must not end the run. `finish` reports it.
        if let Some(stdin) = &mut child.stdin {
            let _ = writeln!(stdin, "{line}");
        }
    }

    /// Waits until everything is sent.
    pub fn finish(&self) -> std::result::Result<(), String> {
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match child.wait() {
            Ok(status) if status.success() => Ok(()),
            _ => Err(
                "Weights & Biases did not get all of the metrics; --resume sends the rest"
                    .to_owned(),
            ),
        }
    }
}
