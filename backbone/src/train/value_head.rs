//! A critic's head, which takes the place of the logits: one number for each row, linear in its final norm.

use candle_core::{Device, Result, Tensor};

use super::backward::BackwardPass;
use crate::kernels::{DeviceTensor, Input, Kernels};
use crate::model::layer::FINAL_NORM;
use crate::transformer::ForwardPass;
use crate::weights::peft_names::VALUE_HEAD;

pub(super) struct Values<'a, K: Kernels> {
    /// `[1, hidden]`
    head: &'a K::Tensor,
    /// The rows of the last layer's output, before and after the final norm.
    selected: K::Tensor,
    normed: K::Tensor,
}

impl<'a, K: Kernels> Values<'a, K> {
    pub fn new(pass: &ForwardPass<K>, head: &'a K::Tensor, selected: K::Tensor) -> Result<Self> {
        let normed = pass.kernels.evaluate(Input::Normed {
            x: &selected,
            weight: &pass.network.final_norm,
            eps: pass.config.layer.norm_eps,
        })?;
        Ok(Self {
            head,
            selected,
            normed,
        })
    }

    pub fn to_vec(&self) -> Result<Vec<f32>> {
        let values = self.normed.times(self.head)?.row_sums()?;
        values.to_host()?.flatten_all()?.to_vec1()
    }

    /// Returns the gradient of the selected rows.
    pub fn backward(&self, pass: &mut BackwardPass<K>, dvalues: Vec<f32>) -> Result<K::Tensor> {
        let ForwardPass {
            kernels, network, ..
        } = *pass.forward;
        let rows = dvalues.len();
        let dvalues = kernels.upload(&Tensor::from_vec(dvalues, (rows, 1), &Device::Cpu)?)?;
        let dhead = self.normed.times(&dvalues)?.column_sums()?;
        pass.accumulate(VALUE_HEAD.to_owned(), dhead)?;
        let dnormed = kernels
            .zeros(self.normed.size())?
            .plus(&dvalues)?
            .times(self.head)?;
        let name = || FINAL_NORM.to_owned();
        pass.rms_norm(name, &network.final_norm, &dnormed, &self.selected, None)
    }
}
