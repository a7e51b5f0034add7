//! The forward pass through one decoder layer.

use std::collections::BTreeMap;

use candle_core::{Result, Tensor};

use super::activation_cache::{Recording, Replay};
use super::forward::{ForwardPass, KvCache, scaled};
use super::routing::Routing;
use crate::kernels::{Direction, Kernels, LoraTerm};
use crate::model::layer::{Experts, Norm, Projection};

/// What a layer's backward pass needs. The outputs of the norms and of the MLP's activation are not
/// saved, because they are cheap to compute again.
pub(crate) struct Activations {
    pub qkv: [Tensor; 3],
    /// The output of attention, before the output projection.
    pub attended: Tensor,
    /// The residual stream between attention and the MLP.
    pub residual: Tensor,
    pub modules: ModuleActivations,
}

#[derive(Default)]
pub(crate) struct ModuleActivations {
    /// The input of each norm that the layer has.
    pub norm_inputs: BTreeMap<Norm, Tensor>,
    /// `x Aᵀ`. Only the first adapter's is saved, since a pass that is trained has only one.
    pub lora_hidden: BTreeMap<Projection, Tensor>,
    /// The outputs of the gate and up projections: the MLP's, or each chosen expert's.
    pub gate_and_up: BTreeMap<Option<usize>, [Tensor; 2]>,
    /// With experts, where the rows went, and the output for each of the routing's choices.
    pub routed: Option<(Routing, Tensor)>,
}

/// What a layer shares with other passes.
pub(crate) enum Caches<'a> {
    Sampling(&'a KvCache, &'a mut Recording),
    /// The pass covers the whole tree.
    Training(&'a Replay<'a>),
}

pub(crate) fn decoder_layer<K: Kernels>(
    pass: &ForwardPass<K>,
    layer: usize,
    x: &Tensor,
    caches: Caches,
) -> Result<(Tensor, Activations)> {
    let mut this = LayerPass {
        pass,
        layer,
        caches,
        saved: ModuleActivations::default(),
    };
    let positions = pass.positions(layer);
    let scoring = pass.config.layer.scoring;
    let rope = |x| {
        pass.kernels
            .rope(x, &positions.cos, &positions.sin, scoring.head_dim)
    };

    let normed = this.norm(Norm::Attention, x.clone())?;
    let [q, k, v] = this.project_each(Projection::QKV, Projection::Qkv, &normed)?;
    let q = rope(this.norm(Norm::Query, q)?)?;
    let k = rope(this.norm(Norm::Key, k)?)?;
    let [k, v] = match this.caches {
        Caches::Sampling(cache, _) => cache.store(pass, &k, &v)?,
        Caches::Training(_) => [k, v],
    };
    let attended = pass
        .kernels
        .attention([&q, &k, &v], &positions.mask, scoring)?;
    let residual = this.add_to_stream(x, Norm::AttentionOutput, |this, addend| {
        this.project(Projection::Output, &attended, addend)
    })?;

    let normed = this.norm(Norm::Mlp, residual.clone())?;
    let y = this.add_to_stream(&residual, Norm::MlpOutput, |this, addend| {
        match pass.config.layers[layer].experts {
            Some(experts) => this.experts(experts, &normed, addend),
            None => this.mlp(None, &normed, addend),
        }
    })?;

    let activations = Activations {
        qkv: [q, k, v],
        attended,
        residual,
        modules: this.saved,
    };
    Ok((y, activations))
}

struct LayerPass<'a, 'c, K: Kernels> {
    pass: &'a ForwardPass<'a, K>,
    layer: usize,
    caches: Caches<'c>,
    saved: ModuleActivations,
}

impl<K: Kernels> LayerPass<'_, '_, K> {
    /// Adds the output of attention or the MLP to the residual stream. `branch` computes that output
    /// plus an addend, which saves a pass over memory if nothing comes between the two.
    fn add_to_stream(
        &mut self,
        stream: &Tensor,
        norm: Norm,
        branch: impl FnOnce(&mut Self, Option<&Tensor>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let spec = &self.pass.config.layer;
        if spec.adds_directly(norm) {
            return branch(self, Some(stream));
        }
        let output = branch(self, None)?;
        stream + scaled(self.norm(norm, output)?, spec.residual_scale)?
    }

    fn norm(&mut self, norm: Norm, x: Tensor) -> Result<Tensor> {
        let normed = self.pass.norm(self.layer, norm, &x)?;
        if self.pass.config.layer.norms.contains_key(&norm) {
            self.saved.norm_inputs.insert(norm, x);
        }
        Ok(normed)
    }

    fn mlp(
        &mut self,
        expert: Option<usize>,
        x: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let [gate, up, down] = Projection::mlp(expert);
        let [gate, up] = self.project_each([gate, up], Projection::GateUp, x)?;
        let activated = self.pass.activate(&gate, &up)?;
        self.saved.gate_and_up.insert(expert, [gate, up]);
        self.project(down, &activated, addend)
    }

    fn experts(&mut self, experts: Experts, x: &Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
        let routing = Routing::new(experts, &self.project(Projection::Router, x, None)?)?;
        let mut outputs = Vec::new();
        for (expert, choices) in &routing.experts {
            outputs.push(self.mlp(Some(*expert), &routing.select(x, choices)?, None)?);
        }
        let outputs = Tensor::cat(&outputs, 0)?;
        let addend = addend.cloned().map_or_else(|| x.zeros_like(), Ok)?;
        let y = addend.index_add(&routing.rows, &outputs.broadcast_mul(&routing.weights)?, 0)?;
        self.saved.routed = Some((routing, outputs));
        Ok(y)
    }

    /// Several projections of one input, which some families store as the one matrix `fused`.
    fn project_each<const N: usize>(
        &mut self,
        parts: [Projection; N],
        fused: Projection,
        x: &Tensor,
    ) -> Result<[Tensor; N]> {
        let config = self.pass.config;
        let whole = config.layer.is_fused.then(|| self.project(fused, x, None));
        let whole = whole.transpose()?;
        let mut outputs = parts.map(|_| x.clone());
        let mut start = 0;
        for (part, output) in parts.into_iter().zip(&mut outputs) {
            let [width, _] = config.shape(self.layer, part);
            *output = match &whole {
                Some(whole) => whole.narrow(1, start, width)?.force_contiguous()?,
                None => self.project(part, x, None)?,
            };
            start += width;
        }
        Ok(outputs)
    }

    /// Returns the projection of `x` plus `addend`.
    fn project(
        &mut self,
        projection: Projection,
        x: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let pass = self.pass;
        let linear = &pass.network.layers[self.layer].linears[&projection];
        let addend = match (&linear.bias, addend) {
            (Some(bias), Some(addend)) => Some(addend.broadcast_add(bias)?),
            (Some(bias), None) => Some(bias.broadcast_left(x.dim(0)?)?.contiguous()?),
            (None, addend) => addend.cloned(),
        };
        let mut loras: Vec<LoraTerm> = pass
            .adapters
            .iter()
            .filter_map(|(rows, adapter)| {
                let factors = adapter.factors(self.layer, projection)?;
                Some(factors.term(rows.clone(), Direction::Forward))
            })
            .collect();
        let lora_rows: Vec<_> = loras.iter().map(|term| term.rows.clone()).collect();
        let mut compute = |rows: Option<&Tensor>| {
            let select = |x: &Tensor| rows.map_or(Ok(x.clone()), |rows| x.index_select(rows, 0));
            if let (Some(rows), [term]) = (rows, &mut loras[..]) {
                term.rows = 0..rows.elem_count();
            }
            let (x, addend) = (select(x)?, addend.as_ref().map(select).transpose()?);
            let (weight, addend) = (&linear.weight, addend.as_ref());
            pass.kernels
                .linear(&x, weight, Direction::Forward, &loras, addend)
        };
        let module = (self.layer, projection);
        let (y, hidden) = match &mut self.caches {
            _ if projection.expert().is_some() => compute(None)?,
            Caches::Training(replay) => replay.output(module, compute)?,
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
