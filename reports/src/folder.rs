//! The layout of a run folder, and the rule that none is ever overwritten.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use crate::{Error, Recorder};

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
        let numbered = fs::read_dir(parent).ok()?.flatten().filter_map(|entry| {
            let number = match entry.file_name().to_str()?.strip_prefix(&name)? {
                "" => 1,
                suffix => suffix.strip_prefix('-')?.parse::<u64>().ok()?,
            };
            Some((number, entry.path()))
        });
        numbered.max().map(|(_, path)| path)
    }

    /// The folder at `path`, if a run has taken it, however little that run then wrote.
    #[doc(hidden)]
    pub fn claimed(path: &Path) -> Option<Self> {
        Some(Self { path: path.into() }).filter(|folder| {
            fs::metadata(folder.metrics_file())
                .is_ok_and(|log| log.len() == 0 || folder.scenario_file().is_file())
        })
    }

    /// Opens the folder of an earlier run, finished or not.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let folder = Self { path: path.into() };
        let refuse = |why: &str| Err(Error::refused(path, format!("not a run folder: {why}")));
        match fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => refuse("it does not exist"),
            Err(cause) => Err(Error::read(path, cause)),
            Ok(found) if !found.is_dir() => refuse("it is a file"),
            Ok(_) if !folder.scenario_file().is_file() => refuse("it has no scenario.toml"),
            Ok(_) if !folder.metrics_file().is_file() => refuse("it has no metrics.jsonl"),
            Ok(_) => Ok(folder),
        }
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
        let entries = fs::read_dir(self.path.join("evals"))
            .into_iter()
            .flatten()
            .flatten();
        let numbered = entries.filter_map(|entry| {
            let number: u64 = entry
                .file_name()
                .to_str()?
                .strip_suffix(".json")?
                .parse()
                .ok()?;
            Some((number, entry.path()))
        });
        let mut files: Vec<_> = numbered.collect();
        files.sort();
        files.into_iter().map(|(_, path)| path).collect()
    }

    /// Keeps a result of `coevo eval` beside the earlier ones, and returns its file.
    #[doc(hidden)]
    pub fn add_evaluation(&self, result: &[u8]) -> Result<PathBuf, Error> {
        // Format 1 had only `eval.json`.
        if let Ok(last) = fs::read(self.path.join("eval.json")) {
            let mut kept = self.evaluation_files().into_iter().rev().flat_map(fs::read);
            if !kept.any(|kept| kept == last) {
                self.keep_evaluation(&last)?;
            }
        }
        let path = self.keep_evaluation(result)?;
        self.write("eval.json", result).map(|()| path)
    }

    fn keep_evaluation(&self, result: &[u8]) -> Result<PathBuf, Error> {
        let folder = self.path.join("evals");
        fs::create_dir_all(&folder).map_err(|cause| Error::write(&folder, cause))?;
        let last = self.evaluation_files().pop();
        let mut number: u64 = last
            .and_then(|last| last.file_stem()?.to_str()?.parse().ok())
            .unwrap_or(0);
        loop {
            number += 1;
            let path = folder.join(format!("{number:04}.json"));
            // Two that end together cannot both create it.
            match File::create_new(&path) {
                Ok(_) => return write_atomically(&path, result).map(|()| path),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                Err(cause) => return Err(Error::write(&path, cause)),
            }
        }
    }

    /// The runs in a folder that `--seeds` wrote, by seed; or else the one run at `path`.
    pub fn open_all(path: &Path) -> Result<Vec<Self>, Error> {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let seeds = entries.filter_map(|entry| {
            let seed: u64 = entry
                .file_name()
                .to_str()?
                .strip_prefix("seed-")?
                .parse()
                .ok()?;
            Some((seed, entry.path()))
        });
        let mut seeds: Vec<_> = seeds.collect();
        if seeds.is_empty() || Self::claimed(path).is_some() {
            return Ok(vec![Self::open(path)?]);
        }
        seeds.sort();
        seeds.iter().map(|(_, path)| Self::open(path)).collect()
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
        Recorder::open(self.turns_file(), self.notes_file(), self.metrics_file())
    }

    pub(crate) fn metrics_file(&self) -> PathBuf {
        self.path.join("metrics.jsonl")
    }

    pub(crate) fn notes_file(&self) -> PathBuf {
        self.path.join("notes.jsonl")
    }

    pub(crate) fn turns_file(&self) -> PathBuf {
        self.path.join("turns.jsonl")
    }

    /// `None` if `path` is taken.
    fn claim(path: &Path) -> Result<Option<Self>, Error> {
        let folder = Self { path: path.into() };
        // Apart from the folder itself, so that a file in a parent's place does not read as "taken".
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

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    // A rename would replace a link or a device instead of writing to it.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if fs::symlink_metadata(&target).is_ok_and(|found| !found.is_file()) {
        return Err(Error::refused(path, "exists and is not a regular file"));
    }
    let write = || -> io::Result<()> {
        let parent = parent_of(&target);
        fs::create_dir_all(parent)?;
        // `tempfile_in` would leave the result readable by its owner alone.
        let mut file = tempfile::Builder::new().make_in(parent, |name| File::create_new(name))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&target)?;
        Ok(())
    };
    write().map_err(|cause| Error::write(path, cause))
}

fn parent_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

pub(crate) fn safe_name(name: &str) -> String {
    // At four bytes each, these still leave room for a number within the usual limit of 255.
    const MAX_CHARS: usize = 60;
    let words: Vec<&str> = name
        .split(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '.'))
        .map(|word| word.trim_matches('.'))
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        return "run".into();
    }
    words.join("-").chars().take(MAX_CHARS).collect()
}
