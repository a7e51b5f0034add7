//! Where a model comes from, and the hashes that identify it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::init::InitShape;
use super::text_files::TextFiles;
use crate::io::{HubRepo, ModelFiles, Progress};
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ModelSource {
    /// A model on the Hugging Face hub. Without a `revision`, the newest commit is used.
    Hub {
        id: String,
        revision: Option<String>,
    },
    Folder(PathBuf),
    /// Seeded random weights, a byte tokenizer and a minimal chat template.
    Init {
        shape: InitShape,
        seed: [u8; 32],
    },
}

impl ModelSource {
    pub(crate) fn files(&self, progress: Progress) -> Result<ModelFiles> {
        match self {
            Self::Hub { id, revision } => {
                HubRepo::open(id, revision.as_deref(), progress).map(ModelFiles::Hub)
            }
            Self::Folder(folder) => Ok(ModelFiles::Folder(folder.clone())),
            Self::Init { .. } => Err(Error::Input("random weights have no files".to_owned())),
        }
    }
}

/// Identifies the model that a run used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub source: Option<String>,
    pub revision: Option<String>,
    /// The hash of each file, by the file's name.
    pub sha256: BTreeMap<String, String>,
}

impl Provenance {
    /// Downloads the weights if necessary.
    pub(crate) fn of(files: &ModelFiles, texts: &TextFiles) -> Result<Self> {
        let mut sha256 = hash_texts(texts);
        for (name, path) in files.shards()? {
            let hash = hash_file(&path).map_err(|error| Error::file(&path, error))?;
            sha256.insert(name, hash);
        }
        Ok(Self {
            source: Some(files.name()),
            revision: match files {
                ModelFiles::Hub(repo) => Some(repo.revision.clone()),
                ModelFiles::Folder(_) => None,
            },
            sha256,
        })
    }

    pub(super) fn of_seed(seed: &[u8; 32], texts: &TextFiles) -> Self {
        let mut sha256 = hash_texts(texts);
        sha256.insert("the seed".to_owned(), hex(seed));
        Self {
            source: None,
            revision: None,
            sha256,
        }
    }
}

fn hash_texts(texts: &TextFiles) -> BTreeMap<String, String> {
    let hash = |(&name, text): (&&str, &String)| (name.to_owned(), hex(&Sha256::digest(text)));
    texts.0.iter().map(hash).collect()
}

fn hash_file(path: &Path) -> std::io::Result<String> {
    let mut file = std::fs::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            read => hasher.update(&buffer[..read]),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
