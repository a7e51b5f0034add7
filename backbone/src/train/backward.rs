//! The backward pass of the transformer, which mirrors the forward pass step by step.
//!
//! `dx` is the gradient of the loss with respect to `x`. A frozen weight passes the gradient on to
//! its input, and no gradient is computed for the weight itself.

use candle_core::{DType, Result, Tensor};

use crate::io::safetensors::Tensors;
use crate::kernels::{Direction, Kernels};
use crate::model::layer::{Activation, EMBEDDING, FINAL_NORM, LM_HEAD, Norm, Projection};
use crate::transformer::{Activations, ForwardPass, HeadActivations, LoadedVersion, LoraFactors};
use crate::weights::peft_names::{lora_names, module_of};

/// Adds to one version's gradients, for a forward pass in which every row used that version.
pub(super) struct BackwardPass<'a, K: Kernels> {
    forward: &'a ForwardPass<'a, K>,
    version: &'a LoadedVersion<K>,
    /// These have PEFT's names, but LoRA's are still in the layout of [`LoraFactors`].
    gradients: &'a mut Tensors,
}

/// One use of a weight matrix in the forward pass.
struct LinearCall<'a, K: Kernels> {
    module: &'a str,
    weight: &'a K::Matrix,
    lora: Option<&'a LoraFactors>,
    x: &'a Tensor,
    /// `x Aᵀ`
    lora_hidden: Option<&'a Tensor>,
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
    pub fn lm_head(&mut self, dlogits: &Tensor, saved: &HeadActivations) -> Result<Tensor> {
        let network = self.forward.network;
        let adapter = self.version.adapter.as_ref();
        let call = LinearCall {
            module: module_of(LM_HEAD),
            weight: &network.lm_head,
            lora: adapter.and_then(|adapter| adapter.lm_head.as_ref()),
            x: &saved.normed,
            lora_hidden: saved.lora_hidden.as_ref(),
        };
        let dnormed = self.linear(call, dlogits, None)?;
        self.rms_norm(
            FINAL_NORM.to_owned(),
            &network.final_norm,
            &dnormed,
            &saved.selected,
            None,
        )
    }

    /// Returns the gradient of the layer's input `x`, given that of its output.
    pub fn layer(
        &mut self,
        layer: usize,
        x: &Tensor,
        saved: Activations,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let forward = self.forward;
        let kernels = forward.kernels;
        let Activations {
            qkv: [q, k, v],
            attended,
            residual,
            gate,
            up,
            ..
        } = &saved;
        let project =
            |this: &mut Self, projection, dy: &Tensor, x: &Tensor, addend: Option<&Tensor>| {
                let lora_hidden = saved.lora_hidden[projection as usize].as_ref();
                this.project(layer, projection, dy, x, lora_hidden, addend)
            };

        let activated = forward.activate(gate, up)?;
        let dactivated = project(self, Projection::Down, dy, &activated, None)?;
        let [dgate, dup] = match forward.config.layer.activation {
            Activation::Silu => kernels.swiglu_backward(&dactivated, gate, up)?,
        };
        let normed = forward.norm(layer, Norm::Mlp, residual)?;
        let dnormed = project(self, Projection::Up, &dup, &normed, None)?;
        let dnormed = project(self, Projection::Gate, &dgate, &normed, Some(&dnormed))?;
        let dresidual = self.norm(layer, Norm::Mlp, &dnormed, residual, Some(dy))?;

        let dattended = project(self, Projection::Output, &dresidual, attended, None)?;
        let head_dim = forward.config.head_dim;
        let [dq, dk, dv] =
            kernels.attention_backward(&dattended, [q, k, v], &forward.mask, head_dim)?;
        let dq = self.norm_and_rope(layer, Norm::Query, dq, saved.q_before_norm.as_ref())?;
        let dk = self.norm_and_rope(layer, Norm::Key, dk, saved.k_before_norm.as_ref())?;
        let normed = forward.norm(layer, Norm::Attention, x)?;
        let dnormed = project(self, Projection::Value, &dv, &normed, None)?;
        let dnormed = project(self, Projection::Key, &dk, &normed, Some(&dnormed))?;
        let dnormed = project(self, Projection::Query, &dq, &normed, Some(&dnormed))?;
        self.norm(layer, Norm::Attention, &dnormed, x, Some(&dresidual))
    }

    pub fn embed(&mut self, dy: &Tensor) -> Result<()> {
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

    fn norm_and_rope(
        &mut self,
        layer: usize,
        norm: Norm,
        dy: Tensor,
        before_norm: Option<&Tensor>,
    ) -> Result<Tensor> {
        let ForwardPass {
            kernels, cos, sin, ..
        } = self.forward;
        let dnormed = kernels.rope(dy, cos, &sin.neg()?)?;
        match before_norm {
            Some(x) => self.norm(layer, norm, &dnormed, x, None),
            None => Ok(dnormed),
        }
    }

    fn project(
        &mut self,
        layer: usize,
        projection: Projection,
        dy: &Tensor,
        x: &Tensor,
        lora_hidden: Option<&Tensor>,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let linear = &self.forward.network.layers[layer].linears[projection as usize];
        if linear.bias.is_some()
            && let Some(name) = self.version.gradient_name(|| projection.bias_name(layer))
        {
            self.accumulate(name, dy.sum(0)?)?;
        }
        let adapter = self.version.adapter.as_ref();
        let call = LinearCall {
            module: &projection.module_name(layer),
            weight: &linear.weight,
            lora: adapter.and_then(|adapter| adapter.factors(layer, projection)),
            x,
            lora_hidden,
        };
        self.linear(call, dy, addend)
    }

    /// Returns `addend + dx`.
    fn linear(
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

    /// Returns `addend + dx` for one of a layer's norms.
    fn norm(
        &mut self,
        layer: usize,
        norm: Norm,
        dy: &Tensor,
        x: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let weight = &self.forward.network.layers[layer].norms[&norm];
        let rows = ((), weight.elem_count());
        let name = norm.weight_name(layer);
        let dx = self.rms_norm(name, weight, &dy.reshape(rows)?, &x.reshape(rows)?, addend)?;
        dx.reshape(x.shape())
    }

    fn rms_norm(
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

    fn accumulate(&mut self, name: String, term: Tensor) -> Result<()> {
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
