//! Where a model comes from, and the hashes that identify it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::init::InitShape;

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

/// Identifies the model that a run used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub source: Option<String>,
    pub revision: Option<String>,
    /// The hash of each file, by the file's name.
    pub sha256: BTreeMap<String, String>,
}

pub(super) fn hash_text(text: &str) -> String {
    hex(&Sha256::digest(text))
}

pub(super) fn hash_file(path: &Path) -> std::io::Result<String> {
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

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
