//! What the scenario's programs write to standard error, kept in the run folder as `logs/NAME.log`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use coevo_agents::Log;
use coevo_reports::RunFolder;

use crate::{Event, Observer};

/// Stands for the game among the functions' names, which cannot have a hyphen.
pub(crate) const GAME: &str = "the-game";
/// Of one log, in bytes.
const LARGEST: u64 = 16 << 20;

#[derive(Clone)]
pub(crate) struct ProgramLogs {
    state: Arc<Mutex<State>>,
    observer: Observer,
}

#[derive(Default)]
struct State {
    folder: Option<PathBuf>,
    /// By program, what it wrote before there was a folder.
    early: BTreeMap<String, Vec<u8>>,
}

impl ProgramLogs {
    pub fn new(observer: &Observer) -> Self {
        Self {
            state: Arc::default(),
            observer: observer.clone(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Programs start before the run folder is made, so that one that cannot leaves nothing behind.
    pub fn keep_in(&self, run: &RunFolder) {
        let mut state = self.state();
        let folder = run.path().join("logs");
        for (program, bytes) in std::mem::take(&mut state.early) {
            let _ = append(&folder, &program, &bytes);
        }
        state.folder = Some(folder);
    }

    pub fn of(&self, program: &str) -> Log {
        let logs = self.clone();
        let program = program.to_owned();
        Arc::new(move |bytes| {
            let text = &String::from_utf8_lossy(bytes);
            (logs.observer)(Event::Printed {
                program: &program,
                text,
            });
            let State { folder, early } = &mut *logs.state();
            match folder {
                // A full disk ends the run when it next writes a step.
                Some(folder) => drop(append(folder, &program, bytes)),
                None => {
                    let early = early.entry(program.clone()).or_default();
                    early.extend(bytes.iter().take(LARGEST as usize - early.len()));
                }
            }
        })
    }
}

fn append(folder: &Path, program: &str, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(folder.join(format!("{program}.log")))?;
    let length = file.metadata()?.len();
    if length < LARGEST {
        file.write_all(bytes)?;
        if length + bytes.len() as u64 >= LARGEST {
            writeln!(
                file,
                "\ncoevo: this log has reached {} MiB, and the rest is left out",
                LARGEST >> 20
            )?;
        }
    }
    Ok(())
}
