//! Appends to a run's logs, and rewinds them to an earlier step when the run is resumed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{EVAL_TURNS_FILE, METRICS_FILE, NOTES_FILE, TURNS_FILE};
use super::lock::Lock;
use super::records::{Note, StepMetrics, TurnRecord};
use crate::error::Error;

const BUFFER_BYTES: usize = 1 << 16;

const LOG_FILES: [&str; 4] = [TURNS_FILE, NOTES_FILE, METRICS_FILE, EVAL_TURNS_FILE];
const TURNS: usize = 0;
const NOTES: usize = 1;
const METRICS: usize = 2;
const EVAL_TURNS: usize = 3;
/// The metrics come last, so that a step found in them has all of its turns and notes on disk.
const FLUSH_ORDER: [usize; 4] = [TURNS, EVAL_TURNS, NOTES, METRICS];

/// A byte offset in each log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u64>")]
pub struct LogOffsets([u64; 4]);

impl TryFrom<Vec<u64>> for LogOffsets {
    type Error = &'static str;

    fn try_from(offsets: Vec<u64>) -> Result<Self, Self::Error> {
        match offsets[..] {
            // A run of format 1 has no log of evaluation turns.
            [turns, notes, metrics] => Ok(Self([turns, notes, metrics, 0])),
            [turns, notes, metrics, eval_turns] => Ok(Self([turns, notes, metrics, eval_turns])),
            _ => Err("expected an offset for each log"),
        }
    }
}

impl LogOffsets {
    /// The name of a log that is empty now, but was not at the `saved` offsets.
    pub fn emptied_log(self, saved: LogOffsets) -> Option<&'static str> {
        (0..LOG_FILES.len())
            .find(|&log| self.0[log] == 0 && saved.0[log] > 0)
            .map(|log| LOG_FILES[log])
    }
}

/// Copies each log up to the end of `step`, which was at the `saved` offsets, into the folder `to`. It only
/// reads `from`, whose run may be going on.
pub(super) fn copy_logs(from: &Path, step: u64, saved: LogOffsets, to: &Path) -> Result<(), Error> {
    for (name, offset) in LOG_FILES.into_iter().zip(saved.0) {
        let (original, path) = (from.join(name), to.join(name));
        if offset > 0 {
            let copy = || io::copy(&mut File::open(&original)?, &mut File::create(&path)?);
            copy().map_err(|cause| Error::read(&original, cause))?;
        }
        let mut log = Log::open(path)?;
        let end = log.end_of_step(step, offset);
        let end = end.map_err(|cause| Error::read(&original, cause))?;
        let end =
            end.ok_or_else(|| Error::refused(&original, format!("ends before step {step}")))?;
        log.truncate(end)
            .map_err(|cause| Error::write(&log.path, cause))?;
    }
    Ok(())
}

/// Writes a run's logs. Give it a step's turns and notes, and
/// then the step's metrics. While it lives, no other process can open one for the same folder.
#[derive(Debug)]
pub struct Recorder {
    logs: [Log; 4],
    _lock: Lock,
}

impl Recorder {
    pub(super) fn open(folder: &Path) -> Result<Self, Error> {
        let [turns, notes, metrics, eval_turns] = LOG_FILES.map(|name| folder.join(name));
        // Unlike `folder`, the parent has no trailing slash to show in a message.
        let folder = metrics.parent().unwrap_or(folder);
        let lock = Lock::acquire(folder, Log::open(metrics.clone())?.file)?;
        Ok(Self {
            logs: [
                Log::open(turns)?,
                Log::open(notes)?,
                Log::open(metrics)?,
                Log::open(eval_turns)?,
            ],
            _lock: lock,
        })
    }

    /// Logs a turn. It may stay in a buffer until the next [`Self::log_step`].
    pub fn log_turn(&mut self, turn: &TurnRecord) -> Result<(), Error> {
        let log = turn.evaluation.as_ref().map_or(TURNS, |_| EVAL_TURNS);
        self.logs[log].append(turn)
    }

    /// Logs a note. It may stay in a buffer until the next [`Self::log_step`].
    pub fn log_note(&mut self, note: &Note) -> Result<(), Error> {
        self.logs[NOTES].append(note)
    }

    /// Logs a step's metrics, if it has any, and flushes every log.
    pub fn log_step(&mut self, metrics: &StepMetrics) -> Result<(), Error> {
        if !metrics.values.is_empty() {
            self.logs[METRICS].append(metrics)?;
        }
        FLUSH_ORDER
            .into_iter()
            .try_for_each(|log| self.logs[log].flush())
    }

    /// How much of each log has been flushed.
    pub fn offsets(&self) -> LogOffsets {
        LogOffsets(self.logs.each_ref().map(|log| log.length))
    }

    /// Whether the metrics go beyond step 0.
    pub fn has_trained(&self) -> Result<bool, Error> {
        let log = &self.logs[METRICS];
        let scan = log.scan(0).map_err(|cause| Error::read(&log.path, cause))?;
        Ok(scan.has_later_step)
    }

    /// Where `step` ends in each log now, given where it ended when its checkpoint was `saved`.
    /// Returns `None` if a log has been truncated before the end of that step.
    pub fn end_of_step(&self, step: u64, saved: LogOffsets) -> Result<Option<LogOffsets>, Error> {
        let mut offsets = saved;
        for (log, offset) in self.logs.iter().zip(&mut offsets.0) {
            let end = log.end_of_step(step, *offset);
            match end.map_err(|cause| Error::read(&log.path, cause))? {
                Some(end) => *offset = end,
                None => return Ok(None),
            }
        }
        Ok(Some(offsets))
    }

    /// Copies what the logs hold beyond `offsets` to files of the same names in `folder`.
    pub fn copy_beyond(&self, offsets: LogOffsets, folder: &Path) -> Result<(), Error> {
        for ((log, name), start) in self.logs.iter().zip(LOG_FILES).zip(offsets.0) {
            if log.length > start {
                let path = folder.join(name);
                log.copy_from(start, &path)
                    .map_err(|cause| Error::write(&path, cause))?;
            }
        }
        Ok(())
    }

    /// Truncates the logs to earlier offsets, and waits until that is on the disk.
    pub fn rewind(&mut self, offsets: LogOffsets) -> Result<(), Error> {
        for index in FLUSH_ORDER.into_iter().rev() {
            let log = &mut self.logs[index];
            log.truncate(offsets.0[index])
                .map_err(|cause| Error::write(&log.path, cause))?;
        }
        Ok(())
    }
}

/// One buffered JSON Lines file.
#[derive(Debug)]
struct Log {
    path: PathBuf,
    file: File,
    /// The bytes flushed so far.
    length: u64,
    buffer: Vec<u8>,
}

/// What a search through a log found out about one step.
#[derive(Default)]
struct Scan {
    /// The end of the last whole line of that step or an earlier one.
    end: u64,
    has_step: bool,
    has_later_step: bool,
}

impl Log {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let write_error = |cause| Error::write(&path, cause);
        let file = File::options().create(true).append(true).open(&path);
        let file = file.map_err(write_error)?;
        let length = file.metadata().map_err(write_error)?.len();
        Ok(Self {
            path,
            file,
            length,
            buffer: Vec::new(),
        })
    }

    fn append(&mut self, record: &impl Serialize) -> Result<(), Error> {
        serde_json::to_writer(&mut self.buffer, record)
            .map_err(|cause| Error::write(&self.path, cause.into()))?;
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.file
            .write_all(&self.buffer)
            .map_err(|cause| Error::write(&self.path, cause))?;
        self.length += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.length = length;
        self.buffer.clear();
        self.file.set_len(length)?;
        self.file.sync_all()
    }

    fn reader(&self, start: u64) -> io::Result<BufReader<File>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(BufReader::with_capacity(BUFFER_BYTES, file))
    }

    fn copy_from(&self, start: u64, destination: &Path) -> io::Result<()> {
        let mut copy = File::create_new(destination)?;
        io::copy(&mut self.reader(start)?, &mut copy)?;
        copy.sync_all()
    }

    /// A corrupt or edited line shifts everything after it, so the `saved` offset is trusted only
    /// if the log still has exactly that length. Otherwise the log is searched.
    fn end_of_step(&self, step: u64, saved: u64) -> io::Result<Option<u64>> {
        if self.length == saved {
            return Ok(Some(saved));
        }
        let scan = self.scan(step)?;
        let is_complete =
            scan.end >= saved || scan.has_later_step || (scan.has_step && scan.end == self.length);
        Ok(is_complete.then_some(scan.end))
    }

    fn scan(&self, step: u64) -> io::Result<Scan> {
        let mut scan = Scan::default();
        let mut reader = self.reader(0)?;
        let mut line = Vec::new();
        let mut offset = 0;
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            offset += line.len() as u64;
            if let Some(line_step) = leading_step(&line) {
                // A corrupt line can hold any number, so a later step is forgotten again if an
                // earlier one follows it.
                scan.has_later_step = line_step > step;
                scan.has_step |= line_step == step;
            }
            if !scan.has_later_step {
                scan.end = offset;
            }
            line.clear();
        }
        Ok(scan)
    }
}

/// The step that a line starts with, unless its start is corrupt.
fn leading_step(line: &[u8]) -> Option<u64> {
    let rest = line.strip_prefix(br#"{"step":"#)?.trim_ascii_start();
    let digits = rest.iter().position(|byte| !byte.is_ascii_digit())?;
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}
