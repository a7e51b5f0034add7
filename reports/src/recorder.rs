//! Appends to a run's two logs.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde::Serialize;

use crate::{Error, StepMetrics, TurnRecord};

/// Writes `turns.jsonl` and `metrics.jsonl`. Give it a step's turns, then the step.
#[derive(Debug)]
pub struct Recorder {
    metrics: Log,
    turns: Log,
}

impl Recorder {
    pub(crate) fn open(metrics: PathBuf, turns: PathBuf) -> Result<Self, Error> {
        Ok(Self {
            metrics: Log::open(metrics)?,
            turns: Log::open(turns)?,
        })
    }

    /// Logs a turn. It may stay in a buffer until the next [`step`](Self::step).
    pub fn turn(&mut self, turn: &TurnRecord) -> Result<(), Error> {
        self.turns.append(turn)
    }

    /// Logs a step's figures and flushes both files.
    pub fn step(&mut self, metrics: &StepMetrics) -> Result<(), Error> {
        // Turns first, so that a step found in the metrics has all of its turns in the file.
        self.turns.flush()?;
        self.metrics.append(metrics)?;
        self.metrics.flush()
    }
}

#[derive(Debug)]
struct Log {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Log {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let file = File::options().create(true).append(true).open(&path);
        let file = file.map_err(|cause| Error::write(&path, cause))?;
        let file = BufWriter::with_capacity(1 << 16, file);
        Ok(Self { path, file })
    }

    fn append(&mut self, record: &impl Serialize) -> Result<(), Error> {
        serde_json::to_writer(&mut self.file, record)
            .map_err(io::Error::from)
            .and_then(|()| self.file.write_all(b"\n"))
            .map_err(|cause| Error::write(&self.path, cause))
    }

    fn flush(&mut self) -> Result<(), Error> {
        let flushed = self.file.flush();
        flushed.map_err(|cause| Error::write(&self.path, cause))
    }
}
