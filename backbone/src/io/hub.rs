//! A model on the Hugging Face hub, read through the local cache, which also works offline.

use std::path::PathBuf;
use std::sync::OnceLock;

use hf_hub::HFError;

use super::download::{CachedFile, FileRequest, Progress};
use super::safetensors::{INDEX_FILE, MODEL_FILE};
use crate::{Error, Result};

pub(crate) struct HubRepo {
    pub id: String,
    /// A commit hash, so that all files come from one version of the model.
    pub revision: String,
    progress: Progress,
    /// Why the hub cannot be reached. It is remembered so that only the first file has to wait.
    outage: OnceLock<String>,
}

impl HubRepo {
    /// Finds the commit that `revision` names, or the newest commit if there is no `revision`.
    pub fn open(id: &str, revision: Option<&str>, progress: Progress) -> Result<Self> {
        let mut repo = Self {
            id: id.to_owned(),
            revision: revision.unwrap_or("main").to_owned(),
            progress,
            outage: OnceLock::new(),
        };
        let name = "config.json";
        let config = match repo.download(name) {
            Err(error) if offline() || repo.outage.get().is_some() => {
                Some(repo.request(name).cached().map_err(|_| error)?)
            }
            config => config?,
        };
        let config = config.ok_or_else(|| {
            Error::Input(format!(
                "{id} has no config.json: check the id, and that it is a transformers model"
            ))
        })?;
        repo.revision = config.commit;
        Ok(repo)
    }

    /// Returns `None` if the model has no such file.
    pub(super) fn get(&self, name: &str) -> Result<Option<PathBuf>> {
        // A commit never changes, so the cache is right about whether it has a file.
        match self.request(name).cached() {
            Ok(file) => Ok(Some(file.path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(_) => Ok(self.download(name)?.map(|file| file.path)),
        }
    }

    /// Whether an optional file that is not in the cache may be taken not to exist.
    pub(super) fn trusts_cache(&self) -> bool {
        // Clients fetch the weights last, so a cache that has them has all the other files too.
        let is_cached = |name: &&str| self.request(name).cached().is_ok();
        offline() || (self.outage.get().is_some() && [MODEL_FILE, INDEX_FILE].iter().any(is_cached))
    }

    fn request(&self, name: &str) -> FileRequest {
        FileRequest {
            id: self.id.clone(),
            revision: self.revision.clone(),
            name: name.to_owned(),
        }
    }

    /// Returns `None` if the model has no such file.
    fn download(&self, name: &str) -> Result<Option<CachedFile>> {
        let id = &self.id;
        if offline() {
            return Err(Error::Input(format!(
                "{name} of {id} is not in the Hugging Face cache, and HF_HUB_OFFLINE forbids \
                 downloading it"
            )));
        }
        let cause = match self.outage.get() {
            Some(cause) => cause,
            None => match self.request(name).download(&self.progress) {
                Ok(file) => return Ok(Some(file)),
                Err(HFError::EntryNotFound { .. }) => return Ok(None),
                Err(
                    error @ (HFError::RepoNotFound { .. }
                    | HFError::RevisionNotFound { .. }
                    | HFError::AuthRequired { .. }
                    | HFError::Forbidden { .. }),
                ) => {
                    return Err(Error::Input(format!(
                        "the Hugging Face hub does not serve {id}: check the id, and for a gated \
                         or private model accept its terms and set HF_TOKEN ({error})"
                    )));
                }
                Err(error) => self.outage.get_or_init(|| error.to_string()),
            },
        };
        Err(Error::Failure(format!(
            "cannot download {name} of {id}: check the network, or set HF_HUB_OFFLINE=1 to use \
             the cache alone ({cause})"
        )))
    }
}

/// hf-hub does not read this variable itself.
fn offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}
