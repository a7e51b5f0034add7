//! A policy's parameters: named f32 tensors on the host, never changed once made.

use std::path::Path;
use std::sync::Weak;

use candle_core::{DType, Device, Tensor};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::peft_names::{VALUE_HEAD, lora_names};
use crate::io::safetensors::{self, Tensors};
use crate::kernels::gpu::GpuTensors;
use crate::model::Model;
use crate::model::init::kaiming_uniform;
use crate::{Error, Result};

/// Identifies a set of [`Weights`] that is loaded on a device. The caller chooses the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VersionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WeightsKind {
    /// There are no tensors. The policy is the model as it was published.
    Base,
    /// LoRA's factors and copies of whole parameters, under PEFT's names.
    Lora { rank: usize, alpha: f64 },
    /// All the parameters, under the names in the model's checkpoint.
    Full,
}

/// What a policy adds to its model, or puts in its place. Clones share their memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights {
    pub(crate) kind: WeightsKind,
    #[serde(with = "safetensors::serde_tensors")]
    pub(crate) tensors: Tensors,
    /// The trained tensors on a GPU, for as long as the optimizer that made them there keeps them.
    #[serde(skip)]
    pub(crate) resident: Weak<GpuTensors>,
}

/// The name of an extra tensor `[rank, alpha]` in a saved adapter, which makes the file complete.
const LORA_SETTINGS: &str = "lora";

impl Weights {
    pub(crate) fn new(kind: WeightsKind, tensors: Tensors) -> Self {
        Self {
            kind,
            tensors,
            resident: Weak::new(),
        }
    }

    pub fn base() -> Self {
        Self::new(WeightsKind::Base, Tensors::new())
    }

    /// A new adapter on every projection that can have one. Its B is zero, so it changes nothing yet.
    pub fn lora(model: &Model, rank: usize, alpha: f64, seed: [u8; 32]) -> Result<Self> {
        let mut rng = ChaCha8Rng::from_seed(seed);
        let mut tensors = Tensors::new();
        for layer in 0..model.config.num_layers() {
            for projection in model.config.lora_projections(layer) {
                let [outputs, inputs] = model.config.shape(layer, projection);
                let [a, b] = lora_names(&projection.module_name(layer));
                tensors.insert(a, kaiming_uniform([rank, inputs], &mut rng)?);
                tensors.insert(b, Tensor::zeros((outputs, rank), DType::F32, &Device::Cpu)?);
            }
        }
        Ok(Self::new(WeightsKind::Lora { rank, alpha }, tensors))
    }

    /// Makes these a critic's weights, which give values in place of log-probabilities. All start at 0.
    pub fn with_value_head(mut self, model: &Model) -> Result<Self> {
        let head = Tensor::zeros((1, model.config.hidden_size), DType::F32, &Device::Cpu)?;
        self.tensors.insert(VALUE_HEAD.to_owned(), head);
        Ok(self)
    }

    /// A copy of all the model's parameters, with the values that it computes with.
    pub fn full(model: &Model) -> Result<Self> {
        let checkpoint = model.checkpoint()?;
        let mut tensors = Tensors::new();
        for (name, shape) in model.config.parameters() {
            let quantized = (shape.len() == 2).then(|| model.quantize(&checkpoint, &name));
            let tensor = match quantized.transpose()?.flatten() {
                Some(quantized) => quantized.to_tensor()?,
                None => checkpoint.get(&name)?.to_dtype(DType::F32)?,
            };
            tensors.insert(name, tensor);
        }
        Ok(Self::new(WeightsKind::Full, tensors))
    }

    /// `decay * self + (1 - decay) * target`, tensor by tensor. Both must have the same tensors.
    pub fn moved_toward(&self, target: &Self, decay: f64) -> Result<Self> {
        let pairs = self.tensors.iter().zip(target.tensors.values());
        // In this form, a tensor that is the same in both keeps its bits.
        let moved = pairs.map(|((name, own), target)| {
            Ok((name.clone(), (target + ((own - target)? * decay)?)?))
        });
        Ok(Self::new(self.kind, moved.collect::<Result<_>>()?))
    }

    /// The memory that the tensors take.
    pub fn bytes(&self) -> f64 {
        let elements: usize = self.tensors.values().map(Tensor::elem_count).sum();
        (elements * size_of::<f32>()) as f64
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = self.tensors.clone();
        if let WeightsKind::Lora { rank, alpha } = self.kind {
            tensors.insert(
                LORA_SETTINGS.into(),
                Tensor::new(&[rank as f64, alpha], &Device::Cpu)?,
            );
        }
        safetensors::save(tensors, path)
    }

    /// Reads what [`Weights::save`] wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let mut tensors = safetensors::load(path)?;
        let settings = tensors
            .remove(LORA_SETTINGS)
            .map(|t| t.to_vec1::<f64>())
            .transpose()?;
        let kind = match settings.as_deref() {
            Some(&[rank, alpha]) => WeightsKind::Lora {
                rank: rank as usize,
                alpha,
            },
            Some(_) => return Err(Error::file(path, "its LoRA settings are damaged")),
            None if tensors.is_empty() => WeightsKind::Base,
            None => WeightsKind::Full,
        };
        Ok(Self::new(kind, tensors))
    }
}
