//! One run folder, read into memory without its turns.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::corruption::{Corruption, read_json};
use super::history::History;
use super::jsonl::JsonlReader;
use super::redact::redact_all_urls;
use super::scenario::ScenarioFile;
use crate::error::Error;
use crate::folder::{Audit, ORIGINS_FILE, Origin, RunFolder, TurnRecord};

pub struct Run {
    pub folder: RunFolder,
    /// The shortest ending of its path that tells it from the other runs.
    pub label: String,
    pub scenario: ScenarioFile,
    pub history: History,
    pub provenance: Provenance,
    /// `None` if their file is damaged.
    pub origins: Option<Vec<Origin>>,
    /// The audits of its last step, each with its file, the one with the worst case first.
    pub audits: Vec<(String, Audit)>,
    pub corruption: Corruption,
}

/// What `inputs/started.json` says about the start of the run.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The version of coevo that started the run.
    pub version: Option<String>,
    /// In seconds since 1970.
    pub time: f64,
    /// The hash of each data file and program.
    pub sha256: IndexMap<String, String>,
}

impl Run {
    /// Reads several runs. A folder that is named twice is read once.
    pub fn read_all(folders: &[RunFolder]) -> Result<Vec<Self>, Error> {
        let mut seen = HashSet::new();
        let is_new = |folder: &&RunFolder| {
            seen.insert(fs::canonicalize(folder.path()).unwrap_or_else(|_| folder.path().into()))
        };
        let folders: Vec<_> = folders.iter().filter(is_new).collect();
        let paths: Vec<_> = folders.iter().copied().map(absolute_path).collect();
        folders
            .into_iter()
            .zip(&paths)
            .map(|(folder, path)| Self::read(folder, unique_label(path, &paths)))
            .collect()
    }

    fn read(folder: &RunFolder, label: String) -> Result<Self, Error> {
        let mut corruption = Corruption::default();
        let scenario = ScenarioFile::read(folder)?;
        let history = History::read(folder, &mut corruption)?;
        let provenance = read_json(folder, "inputs/started.json", &mut corruption);
        let origins = folder.origins().ok();
        if origins.is_none() {
            corruption.add_file(ORIGINS_FILE, "where the run came from is unknown");
        }
        Ok(Self {
            origins,
            audits: read_audits(folder, history.last_step(), &mut corruption),
            folder: folder.clone(),
            label,
            scenario,
            history,
            provenance: provenance.unwrap_or_default(),
            corruption,
        })
    }

    /// Parses every turn, only to add the corrupt ones to `corruption`.
    pub fn check_turns(&mut self) -> Result<(), Error> {
        let path = self.folder.turns_file();
        if path.exists() {
            let mut reader = JsonlReader::open(&path)?;
            let corruption = &mut self.corruption;
            while reader.next_record::<TurnRecord>(corruption)?.is_some() {}
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        self.scenario.name.as_deref().unwrap_or(&self.label)
    }

    /// The warnings of training, each with its step, and with every URL redacted.
    pub fn redacted_warnings(&self) -> Vec<(u64, String)> {
        let redact = |text| redact_all_urls(&self.scenario.redactor.redact(text));
        let warnings = self.history.warnings.iter();
        warnings.map(|(step, text)| (*step, redact(text))).collect()
    }

    /// The folder that `--seeds` wrote this run into, if it did.
    pub fn seeds_folder(&self) -> Option<PathBuf> {
        seeds_folder(&absolute_path(&self.folder)).map(Path::to_owned)
    }

    /// Whether the hashes of its programs were recorded.
    pub fn has_program_hashes(&self) -> bool {
        let mut files = self.provenance.sha256.keys();
        files.any(|file| file.starts_with("inputs/programs/"))
    }
}

/// An audit with overrides comes last, because it may have attacked something else than was trained.
fn read_audits(folder: &RunFolder, step: u64, corruption: &mut Corruption) -> Vec<(String, Audit)> {
    let mut audits = Vec::new();
    for path in folder.audit_files().iter().rev() {
        let file = format!("audits/{}", path.file_name().unwrap_or_default().display());
        let audit: Option<Audit> = read_json(folder, &file, corruption);
        audits.extend(
            audit
                .filter(|audit| audit.step == step)
                .map(|audit| (file, audit)),
        );
    }
    let rank = |audit: &Audit| {
        let key = |option: &String| {
            option
                .split(['.', '='])
                .next()
                .map(|key| key.trim().to_owned())
        };
        let is_as_trained = audit
            .set
            .iter()
            .filter_map(key)
            .all(|key| key == "audit" || key == "seed");
        (
            is_as_trained,
            audit.worst.success.mean,
            audit.conclusive,
            audit.budget,
        )
    };
    audits.sort_by(|a, b| {
        rank(&b.1)
            .partial_cmp(&rank(&a.1))
            .unwrap_or(Ordering::Equal)
    });
    audits
}

fn absolute_path(folder: &RunFolder) -> PathBuf {
    std::path::absolute(folder.path()).unwrap_or_else(|_| folder.path().into())
}

fn seeds_folder(path: &Path) -> Option<&Path> {
    let seed = path.file_name()?.to_str()?.strip_prefix("seed-")?;
    seed.parse::<u64>().ok().and(path.parent())
}

/// The shortest ending of `path` that no other of `all` paths has.
fn unique_label(path: &Path, all: &[PathBuf]) -> String {
    // Beside runs from other folders, `seed-0` alone says nothing, even if it is unique.
    let needs_parent =
        seeds_folder(path).is_some() && all.iter().any(|other| other.parent() != path.parent());
    let min_length = if needs_parent { 2 } else { 1 };
    let parts: Vec<_> = path.components().collect();
    let unique = (min_length..=parts.len())
        .map(|length| PathBuf::from_iter(&parts[parts.len() - length..]))
        .find(|ending| all.iter().filter(|other| other.ends_with(ending)).count() == 1);
    unique.as_deref().unwrap_or(path).display().to_string()
}
