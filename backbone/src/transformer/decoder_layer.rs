//! The forward pass through one decoder layer.

use std::collections::BTreeMap;

use candle_core::Result;

use super::activation_cache::{Recording, Replay};
use super::adapter::Module;
use super::forward::{ForwardPass, scaled};
use super::routing::Routing;
use crate::kernels::{Attended, DeviceTensor, Direction, Input, Kernels, LinearCall};
use crate::model::layer::{Experts, Norm, Projection};

/// What a layer's backward pass needs. The outputs of the norms and of the MLP's activation are not
/// saved, because they are cheap to compute again.
pub(crate) struct Activations<T> {
    pub qkv: [T; 3],
    pub attended: Attended<T>,
    /// The residual stream between attention and the MLP.
    pub residual: T,
    pub modules: ModuleActivations<T>,
}

pub(crate) struct ModuleActivations<T> {
    /// The input of each norm that the layer has.
    pub norm_inputs: BTreeMap<Norm, T>,
    /// `x Aᵀ`. Only the first adapter's is saved, since a pass that is trained has only one.
    pub lora_hidden: BTreeMap<Projection, T>,
    /// The outputs of the gate and up projections: the MLP's, or each chosen expert's.
    pub gate_and_up: BTreeMap<Option<usize>, [T; 2]>,
    /// With experts, where the rows went, and the output for each of the routing's choices.
    pub routed: Option<(Routing<T>, T)>,
}

/// What a layer shares with other passes.
pub(crate) enum Caches<'a, T> {
    /// The layer's keys and values, each `[slots, kv_size]`.
    Sampling(&'a [T; 2], &'a mut Recording),
    /// The pass covers the whole tree.
    Training(&'a Replay<'a>),
}

pub(crate) fn decoder_layer<K: Kernels>(
    pass: &ForwardPass<K>,
    layer: usize,
    x: &K::Tensor,
    caches: Caches<K::Tensor>,
) -> Result<(K::Tensor, Activations<K::Tensor>)> {
    let kernels = pass.kernels;
    let positions = pass.positions(layer);
    let kv_cache = match caches {
        Caches::Sampling(cache, _) => Some((cache, &positions.mask)),
        Caches::Training(_) => None,
    };
    let mut this = LayerPass {
        pass,
        layer,
        caches,
        saved: ModuleActivations {
            norm_inputs: BTreeMap::new(),
            lora_hidden: BTreeMap::new(),
            gate_and_up: BTreeMap::new(),
            routed: None,
        },
    };

    let normed = this.normed(Norm::Attention, x);
    let [q, k, v] = this.project_each(Projection::QKV, Projection::Qkv, normed)?;
    let qkv = [this.norm(Norm::Query, q)?, this.norm(Norm::Key, k)?, v];
    let qkv = kernels.rope(qkv, &positions.rotation, Direction::Forward, kv_cache)?;
    let attended = kernels.attention(&qkv, &positions.mask, pass.config.layer.scoring)?;
    let residual = this.add_to_stream(x, Norm::AttentionOutput, |this, addend| {
        this.project(Projection::Output, Input::Plain(&attended.y), addend)
    })?;

    let normed = this.normed(Norm::Mlp, &residual);
    let y = this.add_to_stream(&residual, Norm::MlpOutput, |this, addend| {
        match pass.config.layers[layer].experts {
            Some(experts) => this.experts(experts, &kernels.evaluate(normed)?, addend),
            None => this.mlp(None, normed, addend),
        }
    })?;

    let activations = Activations {
        qkv,
        attended,
        residual,
        modules: this.saved,
    };
    Ok((y, activations))
}

struct LayerPass<'a, 'c, K: Kernels> {
    pass: &'a ForwardPass<'a, K>,
    layer: usize,
    caches: Caches<'c, K::Tensor>,
    saved: ModuleActivations<K::Tensor>,
}

impl<'a, K: Kernels> LayerPass<'a, '_, K> {
    /// Adds the output of attention or the MLP to the residual stream. `branch` computes that output
    /// plus an addend, which saves a pass over memory if nothing comes between the two.
    fn add_to_stream(
        &mut self,
        stream: &K::Tensor,
        norm: Norm,
        branch: impl FnOnce(&mut Self, Option<&K::Tensor>) -> Result<K::Tensor>,
    ) -> Result<K::Tensor> {
        let spec = &self.pass.config.layer;
        if spec.adds_directly(norm) {
            return branch(self, Some(stream));
        }
        let output = branch(self, None)?;
        stream.plus(&scaled(self.norm(norm, output)?, spec.residual_scale)?)
    }

    fn normed<'x>(&mut self, norm: Norm, x: &'x K::Tensor) -> Input<'x, K::Tensor>
    where
        'a: 'x,
    {
        if self.pass.config.layer.norms.contains_key(&norm) {
            self.saved.norm_inputs.insert(norm, x.clone());
        }
        self.pass.normed(self.layer, norm, x)
    }

    fn norm(&mut self, norm: Norm, x: K::Tensor) -> Result<K::Tensor> {
        match self.normed(norm, &x) {
            Input::Plain(_) => Ok(x),
            normed => self.pass.kernels.evaluate(normed),
        }
    }

    fn mlp(
        &mut self,
        expert: Option<usize>,
        x: Input<K::Tensor>,
        addend: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        let [gate, up, down] = Projection::mlp(expert);
        let gate_and_up = self.project_each([gate, up], Projection::GateUp, x)?;
        let activated = Input::Activated(self.pass.config.layer.activation, &gate_and_up);
        let y = self.project(down, activated, addend)?;
        self.saved.gate_and_up.insert(expert, gate_and_up);
        Ok(y)
    }

    fn experts(
        &mut self,
        experts: Experts,
        x: &K::Tensor,
        addend: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        let kernels = self.pass.kernels;
        let logits = self.project(Projection::Router, Input::Plain(x), None)?;
        let routing = Routing::new(kernels, experts, &logits)?;
        let mut outputs = Vec::new();
        for (expert, choices) in &routing.experts {
            let rows = routing.select(x, choices)?;
            outputs.push(self.mlp(Some(*expert), Input::Plain(&rows), None)?);
        }
        let outputs = K::Tensor::join_rows(&outputs)?;
        let addend = (addend.cloned()).map_or_else(|| kernels.zeros(x.size()), Ok)?;
        let y = addend.add_rows(&routing.rows, &outputs.times(&routing.weights)?)?;
        self.saved.routed = Some((routing, outputs));
        Ok(y)
    }

    /// Several projections of one input, which the layer may have as the one module `stacked`.
    fn project_each<const N: usize>(
        &mut self,
        parts: [Projection; N],
        stacked: Projection,
        input: Input<K::Tensor>,
    ) -> Result<[K::Tensor; N]> {
        let pass = self.pass;
        let is_stacked = pass.has_module(self.layer, stacked);
        let shared = match is_stacked {
            true => self.project(stacked, input, None)?,
            false => pass.kernels.evaluate(input)?,
        };
        let mut outputs = parts.map(|_| shared.clone());
        let mut start = 0;
        for (part, output) in parts.into_iter().zip(&mut outputs) {
            let [width, _] = pass.config.shape(self.layer, part);
            *output = match is_stacked {
                true => shared.column_range(start..start + width)?,
                false => self.project(part, Input::Plain(&shared), None)?,
            };
            start += width;
        }
        Ok(outputs)
    }

    /// Returns the projection of `input` plus `addend`.
    fn project(
        &mut self,
        projection: Projection,
        input: Input<K::Tensor>,
        addend: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        use Projection::{Down, Output, Router};
        let ForwardPass {
            kernels, network, ..
        } = *self.pass;
        let linear = &network.layers[self.layer].linears[&projection];
        let adapters = self.pass.adapters.iter();
        let mut loras = Vec::from_iter(adapters.filter_map(|(rows, adapter)| {
            let factors = adapter.factors(Module::InLayer(self.layer, projection))?;
            Some(factors.term(rows.clone(), Direction::Forward))
        }));
        let lora_rows: Vec<_> = loras.iter().map(|term| term.rows.clone()).collect();
        let mut compute = |rows: Option<&[u32]>| {
            let (selected, selected_addend);
            let (mut input, mut addend) = (input, addend);
            if let Some(rows) = rows {
                selected = kernels.evaluate(input)?.select_rows(rows)?;
                selected_addend = addend.map(|x| x.select_rows(rows)).transpose()?;
                (input, addend) = (Input::Plain(&selected), selected_addend.as_ref());
                loras.iter_mut().for_each(|term| term.rows = 0..rows.len());
            }
            kernels.linear(LinearCall {
                loras: &loras,
                bias: linear.bias.as_ref(),
                addend,
                is_precise: matches!(projection, Output | Down(_) | Router),
                ..LinearCall::new(input, &linear.weight, Direction::Forward)
            })
        };
        let module = (self.layer, projection);
        let (y, hidden) = match &mut self.caches {
            _ if projection.expert().is_some() => compute(None)?,
            Caches::Training(replay) => replay.output(kernels, module, compute)?,
            Caches::Sampling(_, recording) => {
                let output = compute(None)?;
                recording.add(module, &output, &lora_rows)?;
                output
            }
        };
        if let Some(hidden) = hidden.into_iter().next() {
            self.saved.lora_hidden.insert(projection, hidden);
        }
        Ok(y)
    }
}
