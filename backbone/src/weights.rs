//! A policy's parameters: named f32 tensors on the host, never changed once made.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::config::{EMBEDDING, Projection};
use crate::{Error, Model, Result, init};

pub(crate) type Tensors = BTreeMap<String, Tensor>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// No parameters of its own: the model as it was published.
    Base,
    /// Tensors named as PEFT names them: LoRA's matrices, and copies of whole parameters.
    Lora { rank: usize, alpha: f64 },
    /// Tensors named as the model's checkpoint names them.
    Full,
}

/// What a policy adds to its model, or puts in its place. Clones share their memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights {
    pub(crate) kind: Kind,
    #[serde(with = "crate::wire::tensors")]
    pub(crate) tensors: Tensors,
}

/// In a saved adapter, holds `[rank, alpha]`, so that the file describes itself.
const LORA: &str = "lora";

/// What PEFT puts before a module's name. With a parameter's, it names a copy that trains.
pub(crate) const PREFIX: &str = "base_model.model.";

/// The module that a parameter belongs to.
pub(crate) fn module(parameter: &str) -> &str {
    parameter
        .rsplit_once('.')
        .map_or(parameter, |(module, _)| module)
}

/// The names of LoRA's A and B for a linear layer of a block.
pub(crate) fn lora_names(projection: Projection, layer: usize) -> [String; 2] {
    lora_names_of(&projection.path(layer))
}

pub(crate) fn lora_names_of(path: &str) -> [String; 2] {
    ["A", "B"].map(|factor| match path == module(EMBEDDING) {
        true => format!("{PREFIX}{path}.lora_embedding_{factor}"),
        false => format!("{PREFIX}{path}.lora_{factor}.weight"),
    })
}

/// An adapter's name for a parameter that it replaces and does not train.
pub(crate) fn frozen_name(parameter: &str) -> String {
    let (module, leaf) = parameter.split_at(module(parameter).len());
    format!("{PREFIX}{module}.base_layer{leaf}")
}

pub(crate) fn is_frozen(name: &str) -> bool {
    name.contains(".base_layer.")
}

/// What an adapter puts in the place of one of the model's parameters.
pub(crate) fn replacement<'a>(adapter: &'a Tensors, parameter: &str) -> Option<&'a Tensor> {
    let trained = adapter.get(&format!("{PREFIX}{parameter}"));
    trained.or_else(|| adapter.get(&frozen_name(parameter)))
}

impl Weights {
    pub fn base() -> Self {
        Self {
            kind: Kind::Base,
            tensors: Tensors::new(),
        }
    }

    /// An adapter on every linear layer of every block, which as yet changes nothing.
    pub fn lora(model: &Model, rank: usize, alpha: f64, seed: [u8; 32]) -> Result<Self> {
        let mut random = ChaCha8Rng::from_seed(seed);
        let mut tensors = Tensors::new();
        for layer in 0..model.config.layers {
            for projection in Projection::ALL {
                let [outputs, inputs] = model.config.shape(projection);
                let [a, b] = lora_names(projection, layer);
                tensors.insert(a, init::uniform([rank, inputs], &mut random)?);
                tensors.insert(b, Tensor::zeros((outputs, rank), DType::F32, &Device::Cpu)?);
            }
        }
        Ok(Self {
            kind: Kind::Lora { rank, alpha },
            tensors,
        })
    }

    /// A copy of all the model's parameters.
    pub fn full(model: &Model) -> Result<Self> {
        let checkpoint = model.checkpoint()?;
        let mut tensors = Tensors::new();
        for (name, _) in model.config.parameters() {
            let tensor = checkpoint.get(&name)?.to_dtype(DType::F32)?;
            tensors.insert(name, tensor);
        }
        Ok(Self {
            kind: Kind::Full,
            tensors,
        })
    }

    pub fn is_adapter(&self) -> bool {
        matches!(self.kind, Kind::Lora { .. })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = self.tensors.clone();
        if let Kind::Lora { rank, alpha } = self.kind {
            tensors.insert(
                LORA.into(),
                Tensor::new(&[rank as f64, alpha], &Device::Cpu)?,
            );
        }
        save(tensors, path)
    }

    /// Reads what [`Weights::save`] wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let mut tensors = load(path)?;
        let settings = tensors
            .remove(LORA)
            .map(|t| t.to_vec1::<f64>())
            .transpose()?;
        let kind = match settings.as_deref() {
            Some(&[rank, alpha]) => Kind::Lora {
                rank: rank as usize,
                alpha,
            },
            Some(_) => return Err(Error::file(path, "its LoRA settings are damaged")),
            None if tensors.is_empty() => Kind::Base,
            None => Kind::Full,
        };
        Ok(Self { kind, tensors })
    }
}

pub(crate) fn save(tensors: Tensors, path: &Path) -> Result<()> {
    // safetensors renames a private temporary file into place; others should be able to read it.
    let failed = |error| Error::write(path, error);
    let usual = std::fs::File::create(path)
        .and_then(|file| file.metadata())
        .map_err(failed)?;
    candle_core::safetensors::save(&HashMap::from_iter(tensors), path)
        .map_err(|error| Error::write(path, error))?;
    std::fs::set_permissions(path, usual.permissions()).map_err(failed)
}

pub(crate) fn load(path: &Path) -> Result<Tensors> {
    let tensors = candle_core::safetensors::load(path, &Device::Cpu);
    Ok(tensors
        .map_err(|error| Error::file(path, error))?
        .into_iter()
        .collect())
}
