//! A model's weights, checked against its configuration and read one tensor at a time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use candle_core::{DType, Device, Tensor};

use super::config::Config;
use super::gguf::GgufFile;
use super::layer::{EMBEDDING, LM_HEAD};
use super::quantization::{Quantization, QuantizedWeights};
use crate::io::ModelFiles;
use crate::io::safetensors::{Tensors, mmap};
use crate::{Error, Result};

pub(crate) enum WeightFiles {
    /// The file that holds each tensor.
    OnDisk(BTreeMap<String, PathBuf>),
    Gguf(GgufFile),
    InMemory(Tensors),
}

impl WeightFiles {
    /// Checks every tensor's name, shape and type, which takes only the files' headers.
    pub fn open(files: &ModelFiles, config: &Config) -> Result<Self> {
        if let Some(path) = files.gguf()? {
            return GgufFile::open(&path, config).map(Self::Gguf);
        }
        let mut expected: BTreeMap<_, _> = config.parameters().into_iter().collect();
        let mut paths = BTreeMap::new();
        for path in files.shards()?.into_values() {
            for (name, tensor) in mmap(&path)?.tensors() {
                let dtype = DType::try_from(tensor.dtype());
                match expected.remove(&name) {
                    Some(shape) if shape != tensor.shape() => {
                        return Err(files.error(format!(
                            "{name} has shape {:?}, but config.json calls for {shape:?}",
                            tensor.shape()
                        )));
                    }
                    Some(_) if !matches!(dtype, Ok(DType::F32 | DType::F16 | DType::BF16)) => {
                        let dtype = tensor.dtype();
                        return Err(
                            files.error(format!("{name} is {dtype:?}, which is not supported"))
                        );
                    }
                    // Older checkpoints store these frequencies, which follow from the config.
                    None if name.ends_with("rotary_emb.inv_freq") => {}
                    // A tied model may store its head anyway; see `has_distinct_head`.
                    None if name != LM_HEAD => {
                        let cause = format!("the weights hold {name}, which is not supported");
                        return Err(files.error(cause));
                    }
                    _ => drop(paths.insert(name, path.clone())),
                }
            }
        }
        match expected.into_keys().next() {
            Some(name) => Err(files.error(format!("the weights lack {name}"))),
            None => Ok(Self::OnDisk(paths)),
        }
    }

    /// A parameter on the host, in the type it is stored in.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let missing = || Error::Input(format!("the weights lack {name}"));
        match self {
            // The file is mapped again each time, so that pages already copied leave the memory.
            Self::OnDisk(paths) => {
                Ok(mmap(paths.get(name).ok_or_else(missing)?)?.load(name, &Device::Cpu)?)
            }
            Self::Gguf(file) => file.get(name),
            Self::InMemory(tensors) => tensors.get(name).cloned().ok_or_else(missing),
        }
    }

    /// A matrix in `format`. One that is stored in it, or in fewer bits, is not rounded again.
    pub fn quantized(&self, name: &str, format: Quantization) -> Result<QuantizedWeights> {
        if let Self::Gguf(file) = self
            && let Some(stored) = file.quantized(name, format.bits())?
        {
            return Ok(stored);
        }
        Ok(QuantizedWeights::new(&self.get(name)?, format)?)
    }

    /// Whether the files hold a head that is not a copy of the embedding.
    pub fn has_distinct_head(&self) -> Result<bool> {
        let Self::OnDisk(paths) = self else {
            return Ok(false);
        };
        let (Some(head), Some(embedding)) = (paths.get(LM_HEAD), paths.get(EMBEDDING)) else {
            return Ok(false);
        };
        let head_file = mmap(head)?;
        let embedding_file = mmap(embedding)?;
        let head = head_file.get(LM_HEAD)?;
        let embedding = embedding_file.get(EMBEDDING)?;
        Ok(head.dtype() == embedding.dtype() && head.data() != embedding.data())
    }
}

/// Whether the embedding is read as bf16. Returns `None` if the files cannot be read.
pub(super) fn is_bf16(files: &ModelFiles) -> Option<bool> {
    if files.gguf().ok()?.is_some() {
        return Some(false);
    }
    files.shards().ok()?.values().find_map(|path| {
        let dtype = mmap(path).ok()?.get(EMBEDDING).ok()?.dtype();
        Some(DType::try_from(dtype).ok()? == DType::BF16)
    })
}
