//! Appends to a run's logs, and takes them back to an earlier step.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::lock::Lock;
use crate::{Error, Note, StepMetrics, TurnRecord};

const BUFFER: usize = 1 << 16;

/// Writes `turns.jsonl`, `notes.jsonl` and `metrics.jsonl`. Give it a step's turns and notes, then the
/// step. While it lives, no other process can make one for the folder.
#[derive(Debug)]
pub struct Recorder {
    /// In the order of their flushing, so that a step found in the metrics is whole.
    logs: [Log; 3],
    _lock: Lock,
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
}

impl Recorder {
    pub(crate) fn open(turns: PathBuf, notes: PathBuf, metrics: PathBuf) -> Result<Self, Error> {
        let folder = metrics.parent().unwrap_or(&metrics);
        let lock = Lock::take(folder, Log::open(metrics.clone())?.file)?;
        Ok(Self {
            logs: [Log::open(turns)?, Log::open(notes)?, Log::open(metrics)?],
            _lock: lock,
        })
    }

    /// Where `step` ends in each log, given where it ended when it was saved. `None` if one has been
    /// cut short of it.
    pub fn end_of(&self, step: u64, saved: Extent) -> Result<Option<Extent>, Error> {
        let mut extent = saved;
        for (log, end) in self.logs.iter().zip(&mut extent.0) {
            match log
                .end_of(step, *end)
                .map_err(|cause| Error::read(&log.path, cause))?
            {
                Some(found) => *end = found,
                None => return Ok(None),
            }
        }
        Ok(Some(extent))
    }

    /// Whether the metrics go beyond step 0.
    pub fn has_trained(&self) -> Result<bool, Error> {
        let log = &self.logs[2];
        let scan = log.scan(0).map_err(|cause| Error::read(&log.path, cause))?;
        Ok(scan.later)
    }

    /// Copies what the logs hold beyond `extent` to files of the same names in `folder`.
    pub fn copy_beyond(&self, extent: Extent, folder: &Path) -> Result<(), Error> {
        for (log, start) in self
            .logs
            .iter()
            .zip(extent.0)
            .filter(|(log, start)| log.length > *start)
        {
            let path = folder.join(log.path.file_name().unwrap_or_default());
            let copy = || {
                let mut copy = File::create_new(&path)?;
                io::copy(&mut log.reader(start)?, &mut copy)?;
                copy.sync_all()
            };
            copy().map_err(|cause| Error::write(&path, cause))?;
        }
        Ok(())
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

/// What a log holds of the steps up to one.
struct Scan {
    /// The end of their last whole line.
    end: u64,
    /// Whether that step has a line.
    reached: bool,
    /// Whether a later one has.
    later: bool,
}

/// The step that a line starts with, unless it is damaged.
fn step_of(line: &[u8]) -> Option<u64> {
    let rest = line.strip_prefix(br#"{"step":"#)?.trim_ascii_start();
    let digits = rest.iter().position(|byte| !byte.is_ascii_digit())?;
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}

impl Log {
    fn reader(&self, start: u64) -> io::Result<BufReader<File>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(BufReader::with_capacity(BUFFER, file))
    }

    fn scan(&self, step: u64) -> io::Result<Scan> {
        let mut scan = Scan {
            end: 0,
            reached: false,
            later: false,
        };
        let mut reader = self.reader(0)?;
        let mut line = Vec::new();
        let mut offset = 0;
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            offset += line.len() as u64;
            let own = step_of(&line);
            // Damage can spell any step, so a later one counts only if no earlier one follows it.
            scan.later = own.map_or(scan.later, |own| own > step);
            scan.reached |= own == Some(step);
            if !scan.later {
                scan.end = offset;
            }
            line.clear();
        }
        Ok(scan)
    }

    /// A damaged or edited line moves all that follows it, so unless the log has the length that
    /// was saved, its lines are read.
    fn end_of(&self, step: u64, saved: u64) -> io::Result<Option<u64>> {
        if self.length == saved {
            return Ok(Some(saved));
        }
        let Scan {
            end,
            reached,
            later,
        } = self.scan(step)?;
        let whole = end >= saved || later || reached && end == self.length;
        Ok(whole.then_some(end))
    }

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
