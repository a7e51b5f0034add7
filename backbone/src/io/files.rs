//! A model's files, in a folder or on the Hugging Face hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::hub::HubRepo;
use super::read::read_json;
use super::safetensors::{INDEX_FILE, MODEL_FILE};
use crate::{Error, Result};

pub(crate) enum ModelFiles {
    Folder(PathBuf),
    Hub(HubRepo),
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl ModelFiles {
    /// The folder or the hub id.
    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub(repo) => repo.id.clone(),
        }
    }

    /// The error for a model that cannot be used.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::Input(format!("{}: {cause}", self.name()))
    }

    /// Returns `None` only if the model certainly has no such file.
    pub fn get(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub(repo) => repo.get(name),
        }
    }

    /// Like [`Self::get`], but when the hub cannot be asked, a file that the cache lacks may count
    /// as absent.
    pub fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        match (self.get(name), self) {
            (Err(_), Self::Hub(repo)) if repo.trusts_cache() => Ok(None),
            (found, _) => found,
        }
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        self.get(name)?
            .ok_or_else(|| Error::Input(format!("{} has no {name}", self.name())))
    }

    /// The GGUF file of a folder that has no safetensors.
    pub fn gguf(&self) -> Result<Option<PathBuf>> {
        let Self::Folder(folder) = self else {
            return Ok(None);
        };
        let entries = std::fs::read_dir(folder).map_err(|error| Error::file(folder, error))?;
        let paths = BTreeSet::from_iter(entries.flatten().map(|entry| entry.path()));
        let ends_with = |path: &Path, end| file_name(path).to_lowercase().ends_with(end);
        if paths.iter().any(|path| ends_with(path, ".safetensors")) {
            return Ok(None);
        }
        let mut paths = paths.into_iter().filter(|path| ends_with(path, ".gguf"));
        match (paths.next(), paths.next()) {
            (Some(one), Some(other)) => Err(self.error(format!(
                "it holds both {} and {}, and a model's folder may have only one GGUF file",
                file_name(&one),
                file_name(&other)
            ))),
            (only, _) => Ok(only),
        }
    }

    /// The weight files by name. This downloads them if necessary.
    pub fn shards(&self) -> Result<BTreeMap<String, PathBuf>> {
        if let Some(path) = self.gguf()? {
            return Ok([(file_name(&path), path)].into());
        }
        let mut names = BTreeSet::from([MODEL_FILE.to_owned()]);
        if self.optional(MODEL_FILE)?.is_none()
            && let Some(index) = self.optional(INDEX_FILE)?
        {
            names = read_json::<Index>(&index)?
                .weight_map
                .into_values()
                .collect();
        }
        names
            .into_iter()
            .map(|name| self.require(&name).map(|path| (name, path)))
            .collect()
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}
