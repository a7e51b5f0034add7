//! What the scenario's programs write to standard error, kept in the run folder as `logs/NAME.log`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use coevo_agents::StderrSink;
use coevo_reports::RunFolder;

use crate::{Event, Observer};

/// The name of the game's program. It cannot clash with a function's name, which has no hyphens.
pub(crate) const GAME_PROGRAM: &str = "the-game";
const MAX_LOG_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub(crate) struct ProgramLogs {
    state: Arc<Mutex<State>>,
    observer: Observer,
}

#[derive(Default)]
struct State {
    folder: Option<PathBuf>,
    /// What each program wrote before there was a folder.
    buffered: BTreeMap<String, Vec<u8>>,
}

impl ProgramLogs {
    pub fn new(observer: &Observer) -> Self {
        Self {
            state: Arc::default(),
            observer: observer.clone(),
        }
    }

    /// Returns the function that receives one program's standard error.
    pub fn sink(&self, program: &str) -> StderrSink {
        let logs = self.clone();
        let program = program.to_owned();
        Arc::new(move |bytes| logs.write(&program, bytes))
    }

    /// Writes the logs to this run's folder from now on, starting with what has been buffered. Programs
    /// start before the folder is made, so that one that fails to start leaves no folder behind.
    pub fn write_to(&self, run: &RunFolder) {
        let mut state = self.state();
        let folder = run.path().join("logs");
        for (program, bytes) in std::mem::take(&mut state.buffered) {
            let _ = append(&folder, &program, &bytes);
        }
        state.folder = Some(folder);
    }

    /// Tells the user of a program's trouble.
    pub fn warn(&self, text: &str) {
        (self.observer)(Event::Warning { text });
    }

    fn write(&self, program: &str, bytes: &[u8]) {
        let text = &String::from_utf8_lossy(bytes);
        (self.observer)(Event::Printed { program, text });
        let mut state = self.state();
        if let Some(folder) = &state.folder {
            // An error can be ignored here, because a full disk ends the run when it next writes a step.
            let _ = append(folder, program, bytes);
        } else {
            let buffer = state.buffered.entry(program.to_owned()).or_default();
            let space = MAX_LOG_BYTES as usize - buffer.len();
            buffer.extend(bytes.iter().take(space));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn append(folder: &Path, program: &str, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let path = folder.join(format!("{program}.log"));
    let mut file = File::options().create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    if length >= MAX_LOG_BYTES {
        return Ok(());
    }
    file.write_all(bytes)?;
    if length + bytes.len() as u64 >= MAX_LOG_BYTES {
        let mebibytes = MAX_LOG_BYTES >> 20;
        writeln!(
            file,
            "\ncoevo: this log has reached {mebibytes} MiB, and the rest is left out"
        )?;
    }
    Ok(())
}
