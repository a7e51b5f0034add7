//! A run folder, read.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::damage::{self, Damage};
use crate::history::History;
use crate::lines::Lines;
use crate::outline::Outline;
use crate::{Error, RunFolder, TurnRecord};

pub struct Run<'a> {
    pub folder: &'a RunFolder,
    /// As much of the end of its path as tells it from the others.
    pub label: String,
    pub outline: Outline,
    pub history: History,
    pub started: Started,
    pub damage: Damage,
}

/// `inputs/started.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Started {
    /// That of the coevo which began the run.
    pub version: Option<String>,
    pub time: f64,
    /// Of each data file and program.
    pub sha256: IndexMap<String, String>,
}

impl<'a> Run<'a> {
    /// Reads all but their turns. A folder that is named twice is read once.
    pub fn read_all(folders: &'a [RunFolder]) -> Result<Vec<Self>, Error> {
        let mut seen = HashSet::new();
        let is_new = |folder: &&RunFolder| {
            seen.insert(fs::canonicalize(folder.path()).unwrap_or_else(|_| folder.path().into()))
        };
        let folders: Vec<_> = folders.iter().filter(is_new).collect();
        let paths: Vec<_> = folders.iter().map(|folder| absolute(folder)).collect();
        (folders.into_iter().zip(&paths))
            .map(|(folder, path)| Self::read(folder, label(path, &paths)))
            .collect()
    }

    fn read(folder: &'a RunFolder, label: String) -> Result<Self, Error> {
        let outline = Outline::read(folder)?;
        let history = History::read(folder)?;
        let mut damage = history.damage.clone();
        let started = read_json(folder, "inputs/started.json", &mut damage);
        Ok(Self {
            folder,
            label,
            outline,
            history,
            started: started.unwrap_or_default(),
            damage,
        })
    }

    /// Reads every turn, to add the damaged ones to `damage`.
    pub fn check_turns(&mut self) -> Result<(), Error> {
        let path = self.folder.turns_file();
        if path.exists() {
            let mut lines = Lines::open(&path)?;
            while lines.next::<TurnRecord>(&mut self.damage)?.is_some() {}
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        self.outline.name.as_deref().unwrap_or(&self.label)
    }

    /// The folder that `--seeds` wrote it into, if it did.
    pub fn seeds_folder(&self) -> Option<PathBuf> {
        seeds_folder(&absolute(self.folder)).map(Path::to_owned)
    }

    /// Whether the hashes of its programs were recorded.
    pub fn has_program_hashes(&self) -> bool {
        let mut files = self.started.sha256.keys();
        files.any(|file| file.starts_with("inputs/programs/"))
    }
}

/// One of the folder's JSON files, unless it is absent or damaged.
pub fn read_json<T: DeserializeOwned>(
    folder: &RunFolder,
    file: &str,
    damage: &mut Damage,
) -> Option<T> {
    let cause = match fs::read(folder.path().join(file)) {
        Ok(bytes) => match serde_json::from_slice(&bytes) {
            Ok(value) => return Some(value),
            Err(error) => damage::cause(&bytes, &error).to_owned(),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => error.to_string(),
    };
    damage.file(file, &cause);
    None
}

fn absolute(folder: &RunFolder) -> PathBuf {
    std::path::absolute(folder.path()).unwrap_or_else(|_| folder.path().into())
}

fn seeds_folder(path: &Path) -> Option<&Path> {
    let seed = path.file_name()?.to_str()?.strip_prefix("seed-")?;
    seed.parse::<u64>().ok().and(path.parent())
}

fn label(path: &Path, all: &[PathBuf]) -> String {
    let parts: Vec<_> = path.components().collect();
    // Among other folders' runs, `seed-0` alone says nothing.
    let apart = seeds_folder(path).is_some() && all.iter().any(|run| run.parent() != path.parent());
    let mut ends = (1 + usize::from(apart)..=parts.len())
        .map(|length| PathBuf::from_iter(&parts[parts.len() - length..]));
    let unique = ends.find(|end| all.iter().filter(|run| run.ends_with(end)).count() == 1);
    unique.as_deref().unwrap_or(path).display().to_string()
}
