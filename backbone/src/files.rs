//! Finding a model's files, in a folder or through the Hugging Face cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};

use crate::{Error, Result};

/// Told the file, the bytes so far and the bytes in all, as a download goes on.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub(crate) enum Files {
    Folder(PathBuf),
    /// `revision` is a commit, so that all files are of one version of the model.
    Hub {
        id: String,
        revision: String,
        progress: Progress,
    },
}

impl Files {
    /// The model at `revision`, or else at its newest commit.
    pub fn hub(id: &str, revision: Option<&str>, progress: Progress) -> Result<Self> {
        let config = fetch(id, revision.unwrap_or("main"), "config.json", &progress)?;
        // The cache keeps a file as `snapshots/COMMIT/NAME`.
        let commit = config.as_deref().and_then(Path::parent);
        match commit.and_then(Path::file_name) {
            Some(commit) => Ok(Self::Hub {
                id: id.to_owned(),
                revision: commit.to_string_lossy().into_owned(),
                progress,
            }),
            None if offline() => Err(not_cached(id, "config.json")),
            None => Err(Error::Input(format!(
                "{id} has no config.json: check the id, and that it is a transformers model"
            ))),
        }
    }

    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub {
                id,
                revision,
                progress,
            } => match download(id, revision, name, true, progress) {
                // What the cache knows of a commit, that a file is there or not, cannot change.
                Ok(path) => Ok(Some(path)),
                Err(HFError::EntryNotFound { .. }) => Ok(None),
                Err(_) => fetch(id, revision, name, progress),
            },
        }
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.lacks(name))
    }

    pub fn lacks(&self, name: &str) -> Error {
        match self {
            Self::Hub { id, .. } if offline() => not_cached(id, name),
            _ => Error::Input(format!("{} has no {name}", self.name())),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub { id, .. } => id.clone(),
        }
    }
}

/// hf-hub does not read this variable itself.
fn offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn not_cached(id: &str, name: &str) -> Error {
    Error::Input(format!(
        "{name} of {id} is not in the Hugging Face cache, and HF_HUB_OFFLINE forbids downloading it"
    ))
}

struct Reporter(String, Progress);

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                for file in files {
                    self.1(&self.0, file.bytes_completed, file.total_bytes);
                }
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => self.1(&self.0, *bytes_completed, *total_bytes),
            _ => {}
        }
    }
}

fn download(
    id: &str,
    revision: &str,
    name: &str,
    local: bool,
    progress: &Progress,
) -> hf_hub::HFResult<PathBuf> {
    let (owner, model) = hf_hub::split_id(id);
    HFClientSync::new().and_then(|client| {
        client
            .model(owner, model)
            .download_file()
            .filename(name)
            .revision(revision)
            .local_files_only(local)
            .progress(Reporter(name.to_owned(), progress.clone()))
            .send()
    })
}

/// `None` if the model has no such file.
fn fetch(id: &str, revision: &str, name: &str, progress: &Progress) -> Result<Option<PathBuf>> {
    match download(id, revision, name, offline(), progress) {
        Ok(path) => Ok(Some(path)),
        Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
        Err(
            error @ (HFError::RepoNotFound { .. }
            | HFError::RevisionNotFound { .. }
            | HFError::AuthRequired { .. }
            | HFError::Forbidden { .. }),
        ) => Err(Error::Input(format!(
            "the Hugging Face hub does not serve {id}: check the id, and for a gated or private \
             model accept its terms and set HF_TOKEN ({error})"
        ))),
        Err(error) => Err(Error::Failure(format!(
            "cannot download {name} of {id}: check the network, or set HF_HUB_OFFLINE=1 to use \
             the cache alone ({error})"
        ))),
    }
}
