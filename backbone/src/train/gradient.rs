//! The gradient of a batch's loss.

use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};

use crate::io::safetensors::Tensors;
use crate::kernels::NamedTensors;
use crate::weights::Weights;
use crate::weights::peft_names::is_frozen;
use crate::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
pub struct Gradient {
    /// These have the same names and shapes as the trained weights.
    pub(crate) tensors: NamedTensors,
    /// Each sequence's log-probabilities under the weights that the gradient was taken at. A critic gives
    /// its value before each token instead.
    pub logprobs: Vec<Vec<f32>>,
}

impl Gradient {
    /// The Euclidean norm over all the tensors.
    pub fn norm(&self) -> Result<f64> {
        Ok(self.tensors.norm()?)
    }

    /// Adds the gradient of more sequences at the same weights.
    pub fn add(&mut self, other: Gradient) -> Result<()> {
        self.tensors = self.tensors.plus(&other.tensors)?;
        self.logprobs.extend(other.logprobs);
        Ok(())
    }

    /// Takes out the tensors, as [`FlatGradient::add`] reads them.
    pub(crate) fn take_bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for tensor in std::mem::take(&mut self.tensors).to_host()?.values() {
            let values = tensor.flatten_all()?.to_vec1::<f32>()?;
            bytes.extend_from_slice(bytemuck::cast_slice(&values));
        }
        Ok(bytes)
    }
}

/// A sum of gradients whose tensors lie end to end, in the order of their names. In that form, workers can
/// add them without knowing what they are.
#[derive(Default)]
pub struct FlatGradient(Vec<f32>);

impl FlatGradient {
    pub fn add(&mut self, bytes: &[u8]) {
        let terms = bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
        if self.0.is_empty() {
            self.0.extend(terms);
        } else {
            self.0
                .iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum += term);
        }
    }

    /// `weights` are those that the gradients were taken at.
    pub fn shaped_like(self, weights: &Weights) -> Result<Gradient> {
        let mut rest = &self.0[..];
        let mut tensors = Tensors::new();
        for (name, weight) in weights.tensors.iter().filter(|(name, _)| !is_frozen(name)) {
            let values = rest.split_off(..weight.elem_count());
            let short = || Error::Failure(format!("the workers sent no gradient of {name}"));
            let tensor =
                Tensor::from_slice(values.ok_or_else(short)?, weight.shape(), &Device::Cpu)?;
            tensors.insert(name.clone(), tensor);
        }
        Ok(Gradient {
            tensors: NamedTensors::Host(tensors),
            logprobs: Vec::new(),
        })
    }
}
