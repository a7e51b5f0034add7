//! A model's weight files, held against its configuration and read one tensor at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use serde::Deserialize;

use crate::bounds::{limit_header, read_json};
use crate::config::{Config, EMBEDDING, HEAD};
use crate::files::{Files, INDEX, WEIGHTS};
use crate::{Error, Result};

pub(crate) enum Checkpoint {
    /// The file that holds each tensor.
    Mapped(BTreeMap<String, PathBuf>),
    Held(BTreeMap<String, Tensor>),
}

impl Checkpoint {
    /// Reads only the files' headers.
    pub fn open(files: &Files, config: &Config) -> Result<Self> {
        let refuse = |cause: String| Error::Input(format!("{}: {cause}", files.name()));
        let mut expected: BTreeMap<_, _> = config.parameters().into_iter().collect();
        let mut places = BTreeMap::new();
        for path in shards(files)?.into_values() {
            for (name, tensor) in map(&path)?.tensors() {
                let dtype = DType::try_from(tensor.dtype());
                match expected.remove(&name) {
                    Some(shape) if shape != tensor.shape() => {
                        return Err(refuse(format!(
                            "{name} has shape {:?}, but config.json calls for {shape:?}",
                            tensor.shape()
                        )));
                    }
                    Some(_) if !matches!(dtype, Ok(DType::F32 | DType::F16 | DType::BF16)) => {
                        let dtype = tensor.dtype();
                        return Err(refuse(format!(
                            "{name} is {dtype:?}, which is not supported"
                        )));
                    }
                    // Older checkpoints store this, which follows from the config.
                    None if name.ends_with("rotary_emb.inv_freq") => {}
                    None if name != HEAD => {
                        let cause = format!("the weights hold {name}, which is not supported");
                        return Err(refuse(cause));
                    }
                    _ => drop(places.insert(name, path.clone())),
                }
            }
        }
        match expected.into_keys().next() {
            Some(name) => Err(refuse(format!("the weights lack {name}"))),
            None => Ok(Self::Mapped(places)),
        }
    }

    /// A parameter on the host, in the type it is stored in.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let missing = || Error::Input(format!("the weights lack {name}"));
        match self {
            // Mapped anew each time, so that pages already copied do not stay resident.
            Self::Mapped(places) => {
                Ok(map(places.get(name).ok_or_else(missing)?)?.load(name, &Device::Cpu)?)
            }
            Self::Held(tensors) => tensors.get(name).cloned().ok_or_else(missing),
        }
    }

    /// Whether the files hold a head that is not a copy of the embedding.
    pub fn has_own_head(&self) -> Result<bool> {
        let Self::Mapped(places) = self else {
            return Ok(false);
        };
        let (Some(head), Some(embedding)) = (places.get(HEAD), places.get(EMBEDDING)) else {
            return Ok(false);
        };
        let files = [map(head)?, map(embedding)?];
        let head = files[0].get(HEAD)?;
        let embedding = files[1].get(EMBEDDING)?;
        Ok(head.dtype() == embedding.dtype() && head.data() != embedding.data())
    }
}

#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> Result<MmapedSafetensors> {
    limit_header(path)?;
    // SAFETY: the map is read-only and short-lived; model files are not rewritten in place.
    unsafe { MmapedSafetensors::new(path) }.map_err(|error| {
        let cause = error.to_string();
        // The system's ENOMEM, which candle gives only as text.
        Error::Input(match cause.contains("(os error 12)") {
            true => format!("a weights file does not fit in this process's memory: {cause}"),
            false => {
                format!("a weights file is damaged or cut off; delete it and get it again: {cause}")
            }
        })
    })
}

/// The weight files, by name.
pub(crate) fn shards(files: &Files) -> Result<BTreeMap<String, PathBuf>> {
    let index = match files.find(WEIGHTS)? {
        Some(_) => None,
        None => files.find(INDEX)?,
    };
    let Some(index) = index else {
        return Ok([(WEIGHTS.to_owned(), files.require(WEIGHTS)?)].into());
    };
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<String> = read_json::<Index>(&index)?
        .weight_map
        .into_values()
        .collect();
    names
        .into_iter()
        .map(|name| files.require(&name).map(|path| (name, path)))
        .collect()
}
