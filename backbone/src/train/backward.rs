//! The backward pass of the head, the embedding and the modules that layers are made of.
//!
//! `dx` is the gradient of the loss with respect to `x`. A frozen weight passes the gradient on to
//! its input, and no gradient is computed for the weight itself.

use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::Result;

use crate::kernels::{DeviceTensor, Direction, Input, Kernels, LinearCall, NamedTensors, Scaled};
use crate::model::layer::{EMBEDDING, FINAL_NORM, LM_HEAD};
use crate::transformer::{
    ForwardPass, HeadActivations, LoadedVersion, LoraFactors, Module, head_input, scaled,
};

/// One version's gradients so far.
pub(super) struct Sums<T> {
    /// Of whole parameters, by the name of the policy's tensor.
    parameters: BTreeMap<String, T>,
    /// Of `down` and `up` in [`LoraFactors`].
    loras: BTreeMap<Module, [T; 2]>,
}

impl<T: DeviceTensor> Sums<T> {
    pub fn new() -> Self {
        Self {
            parameters: BTreeMap::new(),
            loras: BTreeMap::new(),
        }
    }

    /// With the names and shapes of the policy's tensors.
    pub fn finish<K: Kernels<Tensor = T>>(
        self,
        kernels: &K,
        version: &LoadedVersion<K>,
    ) -> Result<NamedTensors> {
        let whole = |(name, tensor)| (name, Scaled { tensor, scale: 1.0 });
        let mut all = Vec::from_iter(self.parameters.into_iter().map(whole));
        if let Some(adapter) = &version.adapter {
            for (module, sums) in self.loras {
                all.extend(adapter.to_peft_gradients(module, sums)?);
            }
        }
        if all.is_empty() {
            return Ok(NamedTensors::default());
        }
        let shaped = all.into_iter().map(|(name, sum)| {
            let shape = version.shapes[&name].clone();
            (name, shape, sum)
        });
        kernels.pack(shaped.collect())
    }
}

/// Adds to one version's gradients, for a forward pass in which every row used that version.
pub(super) struct BackwardPass<'a, K: Kernels> {
    pub forward: &'a ForwardPass<'a, K>,
    pub version: &'a LoadedVersion<K>,
    pub sums: &'a mut Sums<K::Tensor>,
}

/// One use of a linear module in the forward pass.
pub(super) struct LinearUse<'a, K: Kernels> {
    pub module: Module,
    pub weight: &'a K::Matrix,
    /// The gradient's name and the outputs of each part of the weight that is trained.
    pub trained: Vec<(String, Range<usize>)>,
    pub input: Input<'a, K::Tensor>,
    /// `x Aᵀ`
    pub lora_hidden: Option<&'a K::Tensor>,
}

impl<'a, K: Kernels> BackwardPass<'a, K> {
    /// Returns the gradient of the rows that the head selected from the last layer's output.
    pub fn lm_head(
        &mut self,
        mut dlogits: K::Tensor,
        saved: &HeadActivations<K::Tensor>,
    ) -> Result<K::Tensor> {
        if let Some(tanh) = &saved.tanh {
            dlogits = dlogits.times(&tanh.times(tanh)?.scale_and_shift(-1.0, 1.0)?)?;
        }
        let ForwardPass {
            network, config, ..
        } = *self.forward;
        let name = self.version.gradient_name(|| LM_HEAD.to_owned());
        let scaled_input = &mut None;
        let head = LinearUse {
            module: Module::Head,
            weight: &network.lm_head,
            trained: Vec::from_iter(name.zip(Some(0..config.vocab_size))),
            input: head_input(self.forward, &saved.selected, scaled_input)?,
            lora_hidden: saved.lora_hidden.as_ref(),
        };
        let dnormed = scaled(self.linear(head, &dlogits, None)?, config.logits_scale)?;
        let name = || FINAL_NORM.to_owned();
        self.rms_norm(name, &network.final_norm, &dnormed, &saved.selected, None)
    }

    fn factors(&self, module: Module) -> Option<&'a LoraFactors<K::Tensor>> {
        self.version.adapter.as_ref()?.factors(module)
    }

    /// Takes out the sums for a module's `down` and `up`.
    fn take_lora_sums(&mut self, module: Module) -> [Option<K::Tensor>; 2] {
        let sums = self.sums.loras.remove(&module);
        sums.map_or([None, None], |sums| sums.map(Some))
    }

    pub fn embed(&mut self, dy: K::Tensor) -> Result<()> {
        let ForwardPass {
            kernels,
            config,
            ref tokens,
            ..
        } = *self.forward;
        let dy = &scaled(dy, config.embedding_scale)?;
        let add_by_token = |sum: Option<K::Tensor>, rows: &K::Tensor| {
            let zeros = || kernels.zeros([config.vocab_size, rows.size()[1]]);
            sum.map_or_else(zeros, Ok)?.add_rows(tokens, rows)
        };
        if let Some(name) = self.version.gradient_name(|| EMBEDDING.to_owned()) {
            let sum = add_by_token(self.sums.parameters.remove(&name), dy)?;
            self.sums.parameters.insert(name, sum);
        }
        if let Some(LoraFactors { down, up, .. }) = self.factors(Module::Embedding) {
            let dhidden = kernels.transposed_matmul(&dy.transposed()?, &up.transposed()?, None)?;
            let [ddown, dup] = self.take_lora_sums(Module::Embedding);
            let sums = [
                add_by_token(ddown, &dhidden)?,
                kernels.transposed_matmul(&down.select_rows(tokens)?, dy, dup)?,
            ];
            self.sums.loras.insert(Module::Embedding, sums);
        }
        Ok(())
    }

    /// Returns `addend + dx`.
    pub fn linear(
        &mut self,
        used: LinearUse<K>,
        dy: &K::Tensor,
        addend: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        let kernels = self.forward.kernels;
        let dy = &kernels.evaluate(Input::Plain(dy))?;
        let factors = self.factors(used.module);
        let lora = factors.map(|factors| factors.term(0..dy.size()[0], Direction::Backward));
        let (dx, dhidden) = kernels.linear(LinearCall {
            loras: lora.as_slice(),
            addend,
            ..LinearCall::new(Input::Plain(dy), used.weight, Direction::Backward)
        })?;
        if lora.is_none() && used.trained.is_empty() {
            return Ok(dx);
        }
        let x = &kernels.evaluate(used.input)?;
        if let (Some(hidden), Some(dhidden)) = (used.lora_hidden, dhidden.first()) {
            let [ddown, dup] = self.take_lora_sums(used.module);
            let sums = [
                kernels.transposed_matmul(dhidden, x, ddown)?,
                kernels.transposed_matmul(hidden, dy, dup)?,
            ];
            self.sums.loras.insert(used.module, sums);
        }
        for (name, outputs) in used.trained {
            let sum = self.sums.parameters.remove(&name);
            let sum = kernels.transposed_matmul(&dy.column_range(outputs)?, x, sum)?;
            self.sums.parameters.insert(name, sum);
        }
        Ok(dx)
    }

    /// Returns `addend + dx`.
    pub fn rms_norm(
        &mut self,
        name: impl FnOnce() -> String,
        weight: &K::Tensor,
        dy: &K::Tensor,
        x: &K::Tensor,
        addend: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        let kernels = self.forward.kernels;
        let eps = self.forward.config.layer.norm_eps;
        if let Some(name) = self.version.gradient_name(name) {
            let [_, width] = weight.size();
            let weight = &weight.scale_and_shift(0.0, 1.0)?;
            let unweighted = kernels.evaluate(Input::Normed { x, weight, eps })?;
            let terms = unweighted.times(dy)?.with_width(width)?;
            self.accumulate(name, terms.column_sums()?)?;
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
            && !self.sums.parameters.contains_key(&name)
        {
            let zeros = self.forward.kernels.zeros(shape)?;
            self.sums.parameters.insert(name, zeros);
        }
        Ok(())
    }

    pub fn accumulate(&mut self, name: String, term: K::Tensor) -> Result<()> {
        let sum = match self.sums.parameters.remove(&name) {
            Some(sum) => sum.plus(&term)?,
            None => term,
        };
        self.sums.parameters.insert(name, sum);
        Ok(())
    }
}
