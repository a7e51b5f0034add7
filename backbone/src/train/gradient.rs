//! The gradient of a batch's loss.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::kernels::NamedTensors;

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
}
