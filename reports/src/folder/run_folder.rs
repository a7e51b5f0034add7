//! The layout of a run folder, and the rule that none is ever overwritten.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::audit::Audit;
use super::files::{
    METRICS_FILE, NOTES_FILE, TURNS_FILE, numbered_entries, parent_of, safe_name, write_atomically,
};
use super::origin::{ORIGINS_FILE, Origin};
use super::pending_turns::PendingTurns;
use super::recorder::{LogOffsets, Recorder, copy_logs};
use crate::error::Error;

/// The folder that holds everything one run recorded.
#[derive(Clone, Debug)]
pub struct RunFolder {
    path: PathBuf,
}

impl RunFolder {
    /// Makes a run folder at `path`, with its parents. An empty directory is taken over; anything
    /// else that exists there is refused and left untouched.
    #[doc(hidden)]
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::claim(path)?
            .ok_or_else(|| Error::refused(path, "exists already, and a run never overwrites it"))
    }

    /// Makes the first free one of `parent/name`, `parent/name-2`, `parent/name-3` and so on.
    /// `name` may be any text: what is unsafe in a file name is replaced.
    #[doc(hidden)]
    pub fn create_numbered(parent: &Path, name: &str) -> Result<Self, Error> {
        let name = safe_name(name);
        let mut path = parent.join(&name);
        let mut number = 1_u64;
        loop {
            if let Some(folder) = Self::claim(&path)? {
                return Ok(folder);
            }
            number += 1;
            path = parent.join(format!("{name}-{number}"));
        }
    }

    /// The last of the folders that [`RunFolder::create_numbered`] has made for `name`.
    #[doc(hidden)]
    pub fn newest(parent: &Path, name: &str) -> Option<PathBuf> {
        let name = safe_name(name);
        let mut folders = numbered_entries(parent, |entry| match entry.strip_prefix(&name)? {
            "" => Some(1),
            suffix => suffix.strip_prefix('-')?.parse().ok(),
        });
        folders.pop().map(|(_, path)| path)
    }

    /// The folder at `path`, if a run has claimed it, even if that run wrote nothing afterwards.
    #[doc(hidden)]
    pub fn claimed(path: &Path) -> Option<Self> {
        let folder = Self { path: path.into() };
        let metrics = fs::metadata(folder.metrics_file()).ok()?;
        (metrics.len() == 0 || folder.scenario_file().is_file()).then_some(folder)
    }

    /// Opens the folder of an earlier run, finished or not.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let folder = Self { path: path.into() };
        let refuse = |why: &str| Err(Error::refused(path, format!("not a run folder: {why}")));
        match fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => refuse("it does not exist"),
            Err(cause) => Err(Error::read(path, cause)),
            Ok(metadata) if !metadata.is_dir() => refuse("it is a file"),
            Ok(_) if !folder.scenario_file().is_file() => refuse("it has no scenario.toml"),
            Ok(_) if !folder.metrics_file().is_file() => refuse("it has no metrics.jsonl"),
            Ok(_) => Ok(folder),
        }
    }

    /// The runs in a folder that `--seeds` or a sweep wrote, each setting's sorted by seed; or else the one
    /// run at `path`.
    pub fn open_all(path: &Path) -> Result<Vec<Self>, Error> {
        let seeds_in =
            |path: &Path| numbered_entries(path, |name| name.strip_prefix("seed-")?.parse().ok());
        let mut seeds = seeds_in(path);
        if seeds.is_empty() {
            let settings = numbered_entries(path, |name| name.contains('=').then_some(0));
            seeds.extend(settings.iter().flat_map(|(_, path)| seeds_in(path)));
        }
        if seeds.is_empty() || Self::claimed(path).is_some() {
            return Ok(vec![Self::open(path)?]);
        }
        seeds.iter().map(|(_, path)| Self::open(path)).collect()
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The scenario with every default and override filled in.
    pub fn scenario_file(&self) -> PathBuf {
        self.path.join("scenario.toml")
    }

    /// The directory for checkpoints and snapshots. Whoever writes the first one makes it.
    #[doc(hidden)]
    pub fn checkpoints(&self) -> PathBuf {
        self.path.join("checkpoints")
    }

    /// The results of `coevo eval`, oldest first. `eval.json` repeats the last.
    pub fn evaluation_files(&self) -> Vec<PathBuf> {
        let files = self.numbered_results("evals").into_iter();
        files.map(|(_, path)| path).collect()
    }

    /// The results of the run's audits, oldest first.
    pub fn audit_files(&self) -> Vec<PathBuf> {
        let files = self.numbered_results("audits").into_iter();
        files.map(|(_, path)| path).collect()
    }

    /// The audits that can be read.
    #[doc(hidden)]
    pub fn audits(&self) -> Vec<Audit> {
        let files = self.audit_files().into_iter().flat_map(fs::read);
        files
            .flat_map(|bytes| serde_json::from_slice(&bytes))
            .collect()
    }

    /// Saves an audit beside the earlier ones, and returns its file.
    #[doc(hidden)]
    pub fn add_audit(&self, audit: &Audit) -> Result<PathBuf, Error> {
        let json = serde_json::to_string_pretty(audit)
            .map_err(|cause| Error::write(&self.path, cause.into()))?;
        self.archive("audits", format!("{json}\n").as_bytes())
    }

    fn numbered_results(&self, folder: &str) -> Vec<(u64, PathBuf)> {
        numbered_entries(&self.path.join(folder), |name| {
            name.strip_suffix(".json")?.parse().ok()
        })
    }

    /// Saves a result of `coevo eval` beside the earlier ones, and returns its file.
    #[doc(hidden)]
    pub fn add_evaluation(&self, result: &[u8]) -> Result<PathBuf, Error> {
        // A format-1 folder has only `eval.json`, which must be archived before it is replaced.
        if let Ok(last) = fs::read(self.path.join("eval.json")) {
            let mut archived = self.evaluation_files().into_iter().rev().flat_map(fs::read);
            if !archived.any(|bytes| bytes == last) {
                self.archive("evals", &last)?;
            }
        }
        let path = self.archive("evals", result)?;
        self.write("eval.json", result)?;
        Ok(path)
    }

    /// Writes `result` to the folder `name`, under the next free number.
    fn archive(&self, name: &str, result: &[u8]) -> Result<PathBuf, Error> {
        let folder = self.path.join(name);
        fs::create_dir_all(&folder).map_err(|cause| Error::write(&folder, cause))?;
        // A number stays taken while its turns are there, even if its result has been deleted.
        let mut taken = numbered_entries(&folder, |name| name.split('.').next()?.parse().ok());
        let mut number = taken.pop().map_or(0, |(last, _)| last);
        loop {
            number += 1;
            let path = folder.join(format!("{number:04}.json"));
            // If two commands end at the same time, only one of them can create this file.
            match File::create_new(&path) {
                Ok(_) => return write_atomically(&path, result).map(|()| path),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                Err(cause) => return Err(Error::write(&path, cause)),
            }
        }
    }

    /// Starts collecting the turns behind a result of `coevo eval` or `coevo audit`.
    #[doc(hidden)]
    pub fn pending_turns(&self) -> Result<PendingTurns, Error> {
        PendingTurns::new(&self.path)
    }

    /// Where the run's own report belongs.
    pub fn report_file(&self) -> PathBuf {
        self.path.join("report.html")
    }

    /// Writes a file inside the folder, with its parents. Readers see all of it or none.
    #[doc(hidden)]
    pub fn write(&self, relative: &str, bytes: &[u8]) -> Result<(), Error> {
        let path = self.path.join(relative);
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(relative).components().all(stays_inside) {
            return Err(Error::refused(&path, "lies outside the run folder"));
        }
        write_atomically(&path, bytes)
    }

    /// Opens the logs for appending. Refuses if another process has them open.
    #[doc(hidden)]
    pub fn recorder(&self) -> Result<Recorder, Error> {
        Recorder::open(&self.path)
    }

    /// Makes `path` a run folder whose logs are this one's up to `step`, which ended at `saved`.
    #[doc(hidden)]
    pub fn copy_logs(&self, step: u64, saved: LogOffsets, path: &Path) -> Result<Self, Error> {
        copy_logs(&self.path, step, saved, path)?;
        Ok(Self { path: path.into() })
    }

    /// The runs that this one was forked from or took a policy from, oldest first.
    #[doc(hidden)]
    pub fn origins(&self) -> Result<Vec<Origin>, Error> {
        let path = self.path.join(ORIGINS_FILE);
        if !path.exists() {
            return Ok(Vec::new());
        }
        let bytes = fs::read(&path).map_err(|cause| Error::read(&path, cause))?;
        serde_json::from_slice(&bytes).map_err(|_| Error::refused(&path, "the file is damaged"))
    }

    #[doc(hidden)]
    pub fn set_origins(&self, origins: &[Origin]) -> Result<(), Error> {
        let json = serde_json::to_string_pretty(origins)
            .map_err(|cause| Error::write(&self.path, cause.into()))?;
        self.write(ORIGINS_FILE, format!("{json}\n").as_bytes())
    }

    pub(crate) fn metrics_file(&self) -> PathBuf {
        self.path.join(METRICS_FILE)
    }

    pub(crate) fn notes_file(&self) -> PathBuf {
        self.path.join(NOTES_FILE)
    }

    pub(crate) fn turns_file(&self) -> PathBuf {
        self.path.join(TURNS_FILE)
    }

    /// Claims `path` for a new run by creating its empty metrics log. Returns `None` if it is taken.
    fn claim(path: &Path) -> Result<Option<Self>, Error> {
        let folder = Self { path: path.into() };
        // The parents are created separately, so that a file in a parent's place is reported as a
        // failed write and not as a folder that is taken.
        let parent = parent_of(path);
        fs::create_dir_all(parent).map_err(|cause| Error::write(parent, cause))?;
        let claimed = fs::create_dir_all(path).and_then(|()| {
            if fs::read_dir(path)?.next().is_some() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            // Two processes can both find the directory empty, but only one can create this file.
            File::create_new(folder.metrics_file())
        });
        match claimed {
            Ok(_) => Ok(Some(folder)),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(cause) => Err(Error::write(path, cause)),
        }
    }
}
