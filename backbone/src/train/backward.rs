//! The backward pass of the head, the embedding and the modules that layers are made of.
//!
//! `dx` is the gradient of the loss with respect to `x`. A frozen weight passes the gradient on to
//! its input, and no gradient is computed for the weight itself.

use candle_core::{DType, Result, Tensor};

use crate::io::safetensors::Tensors;
use crate::kernels::{Direction, Kernels};
use crate::model::layer::{EMBEDDING, FINAL_NORM, LM_HEAD};
use crate::transformer::{ForwardPass, HeadActivations, LoadedVersion, LoraFactors, scaled};
use crate::weights::peft_names::{lora_names, module_of};

/// Adds to one version's gradients, for a forward pass in which every row used that version.
pub(super) struct BackwardPass<'a, K: Kernels> {
    pub forward: &'a ForwardPass<'a, K>,
    pub version: &'a LoadedVersion<K>,
    /// These have PEFT's names, but LoRA's are still in the layout of [`LoraFactors`].
    gradients: &'a mut Tensors,
}

/// One use of a weight matrix in the forward pass.
pub(super) struct LinearCall<'a, K: Kernels> {
    pub module: &'a str,
    pub weight: &'a K::Matrix,
    pub lora: Option<&'a LoraFactors>,
    pub x: &'a Tensor,
    /// `x Aᵀ`
    pub lora_hidden: Option<&'a Tensor>,
}

impl<'a, K: Kernels> BackwardPass<'a, K> {
    pub fn new(
        forward: &'a ForwardPass<'a, K>,
        version: &'a LoadedVersion<K>,
        gradients: &'a mut Tensors,
    ) -> Self {
        Self {
            forward,
            version,
            gradients,
        }
    }

    /// Returns the gradient of the rows that the head selected from the last layer's output.
    pub fn lm_head(&mut self, mut dlogits: Tensor, saved: &HeadActivations) -> Result<Tensor> {
        if let Some(tanh) = &saved.tanh {
            dlogits = (dlogits * (1.0 - tanh.sqr()?)?)?;
        }
        let network = self.forward.network;
        let adapter = self.version.adapter.as_ref();
        let call = LinearCall {
            module: module_of(LM_HEAD),
            weight: &network.lm_head,
            lora: adapter.and_then(|adapter| adapter.lm_head.as_ref()),
            x: &saved.normed,
            lora_hidden: saved.lora_hidden.as_ref(),
        };
        let dnormed = self.linear(call, &dlogits, None)?;
        let dnormed = scaled(dnormed, self.forward.config.logits_scale)?;
        self.rms_norm(
            FINAL_NORM.to_owned(),
            &network.final_norm,
            &dnormed,
            &saved.selected,
            None,
        )
    }

    pub fn embed(&mut self, dy: Tensor) -> Result<()> {
        let dy = &scaled(dy, self.forward.config.embedding_scale)?;
        let tokens = Tensor::new(&self.forward.tokens[..], dy.device())?;
        if let Some(name) = self.version.gradient_name(|| EMBEDDING.to_owned()) {
            self.accumulate_rows(name, &tokens, dy)?;
        }
        if let Some(adapter) = &self.version.adapter
            && let Some(LoraFactors { down, up }) = &adapter.embedding
        {
            let [a, b] = lora_names(module_of(EMBEDDING));
            let kernels = self.forward.kernels;
            let dhidden =
                kernels.transposed_matmul(&dy.t()?.contiguous()?, &up.t()?.contiguous()?, None)?;
            self.accumulate_rows(a, &tokens, &dhidden)?;
            self.accumulate_product(b, &down.index_select(&tokens, 0)?, dy)?;
        }
        Ok(())
    }

    /// Returns `addend + dx`.
    pub fn linear(
        &mut self,
        call: LinearCall<K>,
        dy: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let LinearCall {
            module,
            weight,
            lora,
            x,
            lora_hidden,
        } = call;
        let rows = 0..dy.dim(0)?;
        let lora = lora.map(|factors| factors.term(rows, Direction::Backward));
        let kernels = self.forward.kernels;
        let (dx, dhidden) =
            kernels.linear(dy, weight, Direction::Backward, lora.as_slice(), addend)?;
        if let (Some(hidden), Some(dhidden)) = (lora_hidden, dhidden.first()) {
            let [a, b] = lora_names(module);
            self.accumulate_product(a, dhidden, x)?;
            self.accumulate_product(b, hidden, dy)?;
        }
        if let Some(name) = self.version.gradient_name(|| format!("{module}.weight")) {
            self.accumulate_product(name, dy, x)?;
        }
        Ok(dx)
    }

    /// Returns `addend + dx`.
    pub fn rms_norm(
        &mut self,
        name: String,
        weight: &Tensor,
        dy: &Tensor,
        x: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let kernels = self.forward.kernels;
        let eps = self.forward.config.layer.norm_eps;
        if let Some(name) = self.version.gradient_name(|| name) {
            let unweighted = kernels.rms_norm(x, &weight.ones_like()?, eps)?;
            self.accumulate(name, (unweighted * dy)?.sum(0)?)?;
        }
        kernels.rms_norm_backward(dy, x, weight, eps, addend)
    }

    /// Gives a parameter a gradient of 0, if it is trained and has none yet.
    pub fn default_to_zero(
        &mut self,
        parameter: impl FnOnce() -> String,
        shape: [usize; 2],
    ) -> Result<()> {
        if let Some(name) = self.version.gradient_name(parameter)
            && !self.gradients.contains_key(&name)
        {
            let zeros = Tensor::zeros(&shape, DType::F32, self.forward.kernels.device())?;
            self.gradients.insert(name, zeros);
        }
        Ok(())
    }

    pub fn accumulate(&mut self, name: String, term: Tensor) -> Result<()> {
        let sum = match self.gradients.remove(&name) {
            Some(sum) => (sum + term)?,
            None => term,
        };
        self.gradients.insert(name, sum);
        Ok(())
    }

    /// Adds `aᵀ b` to a gradient.
    fn accumulate_product(&mut self, name: String, a: &Tensor, b: &Tensor) -> Result<()> {
        let sum = self.gradients.remove(&name);
        let sum = self.forward.kernels.transposed_matmul(a, b, sum)?;
        self.gradients.insert(name, sum);
        Ok(())
    }

    /// Adds `rows` to the gradient of a matrix that has a row for each token of the vocabulary.
    fn accumulate_rows(&mut self, name: String, tokens: &Tensor, rows: &Tensor) -> Result<()> {
        let shape = (self.forward.config.vocab_size, rows.dim(1)?);
        let sum = match self.gradients.remove(&name) {
            Some(sum) => sum,
            None => Tensor::zeros(shape, DType::F32, rows.device())?,
        };
        self.gradients.insert(name, sum.index_add(tokens, rows, 0)?);
        Ok(())
    }
}
