//! Finding a model's files, in a folder or through the Hugging Face cache.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hf_hub::HFError;

use crate::hub::{Cached, Request};
use crate::{Error, Result};

/// Told the file, the bytes so far and the bytes in all, as a download goes on.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

pub(crate) enum Files {
    Folder(PathBuf),
    Hub(Hub),
}

pub(crate) struct Hub {
    pub id: String,
    /// A commit, so that all files are of one version of the model.
    pub revision: String,
    progress: Progress,
    /// Why the hub cannot be reached, so that not every file waits to find that out.
    outage: OnceLock<String>,
}

impl Files {
    /// The model at `revision`, or else at its newest commit.
    pub fn hub(id: &str, revision: Option<&str>, progress: Progress) -> Result<Self> {
        let mut hub = Hub {
            id: id.to_owned(),
            revision: revision.unwrap_or("main").to_owned(),
            progress,
            outage: OnceLock::new(),
        };
        let name = "config.json";
        let config = match hub.download(name) {
            Err(error) if offline() || hub.outage.get().is_some() => {
                Some(hub.request(name).cached().map_err(|_| error)?)
            }
            config => config?,
        };
        let config = config.ok_or_else(|| {
            Error::Input(format!(
                "{id} has no config.json: check the id, and that it is a transformers model"
            ))
        })?;
        hub.revision = config.commit;
        Ok(Self::Hub(hub))
    }

    /// A file that a model need not have.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        match (self.get(name), self) {
            // Clients fetch the weights last, so a cache that has them has all else that there is.
            (Err(_), Self::Hub(hub)) if hub.outage.get().is_some() && hub.has_weights() => Ok(None),
            (Err(_), Self::Hub(_)) if offline() => Ok(None),
            (found, _) => found,
        }
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        let lacks = || Error::Input(format!("{} has no {name}", self.name()));
        self.get(name)?.ok_or_else(lacks)
    }

    /// `None` only if the model surely has no such file.
    pub fn get(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            // What the cache knows of a commit, that a file is there or not, cannot change.
            Self::Hub(hub) => match hub.request(name).cached() {
                Ok(file) => Ok(Some(file.path)),
                Err(HFError::EntryNotFound { .. }) => Ok(None),
                Err(_) => Ok(hub.download(name)?.map(|file| file.path)),
            },
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub(hub) => hub.id.clone(),
        }
    }
}

impl Hub {
    fn request(&self, name: &str) -> Request {
        Request {
            id: self.id.clone(),
            revision: self.revision.clone(),
            name: name.to_owned(),
        }
    }

    fn has_weights(&self) -> bool {
        let cached = |name: &&str| self.request(name).cached().is_ok();
        [WEIGHTS, INDEX].iter().any(cached)
    }

    /// `None` if the model has no such file.
    fn download(&self, name: &str) -> Result<Option<Cached>> {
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
