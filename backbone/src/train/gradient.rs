//! The gradient of a batch's loss, on the host.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::io::safetensors::{self, Tensors};

#[derive(Default, Serialize, Deserialize)]
pub struct Gradient {
    /// These have the same names and shapes as the trained weights.
    #[serde(with = "safetensors::serde_tensors")]
    pub(crate) tensors: Tensors,
    /// Each sequence's log-probabilities under the weights that the gradient was taken at.
    pub logprobs: Vec<Vec<f32>>,
}

impl Gradient {
    /// The Euclidean norm over all the tensors.
    pub fn norm(&self) -> Result<f64> {
        let mut squares = 0.0;
        for tensor in self.tensors.values() {
            let values = tensor.flatten_all()?.to_vec1::<f32>()?;
            squares += values.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>();
        }
        Ok(squares.sqrt())
    }

    /// Adds the gradient of more sequences at the same weights.
    pub fn add(&mut self, other: Gradient) -> Result<()> {
        for (name, tensor) in other.tensors {
            let sum = match self.tensors.get(&name) {
                Some(sum) => (sum + tensor)?,
                None => tensor,
            };
            self.tensors.insert(name, sum);
        }
        self.logprobs.extend(other.logprobs);
        Ok(())
    }
}
