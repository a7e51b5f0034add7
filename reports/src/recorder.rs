//! Appends to a run's logs, and takes them back to an earlier step.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Note, StepMetrics, TurnRecord};

const BUFFER: usize = 1 << 16;

/// Writes `turns.jsonl`, `notes.jsonl` and `metrics.jsonl`. Give it a step's turns and notes, then the
/// step. While it lives, no other process can make one for the folder.
#[derive(Debug)]
pub struct Recorder {
    /// In the order of their flushing, so that a step found in the metrics is whole.
    logs: [Log; 3],
}

/// The length in bytes of the turns, the notes and the metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent([u64; 3]);

impl Extent {
    /// The name of a log that is empty, and was not in `other`.
    pub fn lost(self, other: Extent) -> Option<&'static str> {
        let index = (0..3).find(|&index| self.0[index] == 0 && other.0[index] > 0)?;
        Some(["turns.jsonl", "notes.jsonl", "metrics.jsonl"][index])
    }

    /// Whether each log is at least as long as in `other`.
    pub fn covers(self, other: Extent) -> bool {
        self.0.iter().zip(other.0).all(|(&own, other)| own >= other)
    }
}

impl Recorder {
    pub(crate) fn open(turns: PathBuf, notes: PathBuf, metrics: PathBuf) -> Result<Self, Error> {
        let metrics = Log::open(metrics)?;
        // The system lets go of it however the process ends. A file system without locks gets none.
        if let Err(std::fs::TryLockError::WouldBlock) = metrics.file.try_lock() {
            return Err(Error::refused(
                metrics.path.parent().unwrap_or(&metrics.path),
                "another process is writing this run",
            ));
        }
        // Opened again, since the holder before may have written more until it let go.
        let length = Log::open(metrics.path.clone())?.length;
        Ok(Self {
            logs: [
                Log::open(turns)?,
                Log::open(notes)?,
                Log { length, ..metrics },
            ],
        })
    }

    /// Logs a turn. It may stay in a buffer until the next [`step`](Self::step).
    pub fn turn(&mut self, turn: &TurnRecord) -> Result<(), Error> {
        self.logs[0].append(turn)
    }

    /// Logs a note, likewise.
    pub fn note(&mut self, note: &Note) -> Result<(), Error> {
        self.logs[1].append(note)
    }

    /// Logs a step's figures, if it has any, and flushes every file.
    pub fn step(&mut self, metrics: &StepMetrics) -> Result<(), Error> {
        if !metrics.values.is_empty() {
            self.logs[2].append(metrics)?;
        }
        self.logs.iter_mut().try_for_each(Log::flush)
    }

    /// How much has been flushed.
    pub fn extent(&self) -> Extent {
        Extent(self.logs.each_ref().map(|log| log.length))
    }

    /// Cuts the logs back to an extent that they once had, and waits until they are on the disk.
    pub fn rewind(&mut self, extent: Extent) -> Result<(), Error> {
        for (log, length) in self.logs.iter_mut().zip(extent.0).rev() {
            (log.length, log.buffer) = (length, Vec::new());
            let cut = log.file.set_len(length).and_then(|()| log.file.sync_all());
            cut.map_err(|cause| Error::write(&log.path, cause))?;
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Log {
    path: PathBuf,
    file: File,
    length: u64,
    buffer: Vec<u8>,
}

impl Log {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let file = File::options().create(true).append(true).open(&path);
        let opened = file.and_then(|file| Ok((file.metadata()?.len(), file)));
        let (length, file) = opened.map_err(|cause| Error::write(&path, cause))?;
        Ok(Self {
            path,
            file,
            length,
            buffer: Vec::new(),
        })
    }

    fn append(&mut self, record: &impl Serialize) -> Result<(), Error> {
        let written = serde_json::to_writer(&mut self.buffer, record);
        written.map_err(|cause| Error::write(&self.path, io::Error::from(cause)))?;
        self.buffer.push(b'\n');
        if self.buffer.len() < BUFFER {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.file
            .write_all(&self.buffer)
            .map_err(|cause| Error::write(&self.path, cause))?;
        self.length += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
