//! The backward pass through one decoder layer, which mirrors the forward pass step by step.

use candle_core::{Result, Tensor};

use super::backward::{BackwardPass, LinearCall};
use crate::kernels::Kernels;
use crate::model::layer::{Norm, Projection};
use crate::transformer::{Activations, ModuleActivations, Routing, scaled};

/// Returns the gradient of the layer's input `x`, given that of its output.
pub(super) fn layer_backward<K: Kernels>(
    backward: &mut BackwardPass<K>,
    layer: usize,
    x: &Tensor,
    saved: &Activations,
    dy: &Tensor,
) -> Result<Tensor> {
    let forward = backward.forward;
    let kernels = forward.kernels;
    let scoring = forward.config.layer.scoring;
    let positions = forward.positions(layer);
    let mut this = LayerBackward {
        backward,
        layer,
        saved: &saved.modules,
    };

    let doutput = this.leave_stream(Norm::MlpOutput, dy)?;
    let normed = forward.norm(layer, Norm::Mlp, &saved.residual)?;
    let dnormed = match &saved.modules.routed {
        Some((routing, outputs)) => this.experts(routing, outputs, &doutput, &normed)?,
        None => this.mlp(None, &doutput, &normed)?,
    };
    let dresidual = this.norm(Norm::Mlp, dnormed, Some(dy))?;

    let doutput = this.leave_stream(Norm::AttentionOutput, &dresidual)?;
    let dattended = this.project(Projection::Output, &doutput, &saved.attended, None)?;
    let [dq, dk, dv] =
        kernels.attention_backward(&dattended, saved.qkv.each_ref(), &positions.mask, scoring)?;
    let sin = positions.sin.neg()?;
    let unrotate = |dy| kernels.rope(dy, &positions.cos, &sin, scoring.head_dim);
    let dq = this.norm(Norm::Query, unrotate(dq)?, None)?;
    let dk = this.norm(Norm::Key, unrotate(dk)?, None)?;
    let normed = forward.norm(layer, Norm::Attention, x)?;
    let dnormed = this.project_each(Projection::QKV, Projection::Qkv, [dq, dk, dv], &normed)?;
    this.norm(Norm::Attention, dnormed, Some(&dresidual))
}

struct LayerBackward<'l, 'a, K: Kernels> {
    backward: &'l mut BackwardPass<'a, K>,
    layer: usize,
    saved: &'l ModuleActivations,
}

impl<K: Kernels> LayerBackward<'_, '_, K> {
    /// The gradient of the output of attention or the MLP, given that of the residual stream.
    fn leave_stream(&mut self, norm: Norm, dstream: &Tensor) -> Result<Tensor> {
        let scale = self.backward.forward.config.layer.residual_scale;
        self.norm(norm, scaled(dstream.clone(), scale)?, None)
    }

    /// Returns `addend + dx`.
    fn norm(&mut self, norm: Norm, dy: Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
        let Some(x) = self.saved.norm_inputs.get(&norm) else {
            return addend.map_or(Ok(dy.clone()), |addend| dy + addend);
        };
        let forward = self.backward.forward;
        let weight = &forward.network.layers[self.layer].norms[&norm];
        let name = forward.config.layer.norm_name(norm, self.layer);
        let rows = ((), weight.elem_count());
        self.backward
            .rms_norm(name, weight, &dy.reshape(rows)?, &x.reshape(rows)?, addend)?
            .reshape(x.shape())
    }

    fn mlp(&mut self, expert: Option<usize>, dy: &Tensor, x: &Tensor) -> Result<Tensor> {
        let forward = self.backward.forward;
        let [gate_projection, up_projection, down] = Projection::mlp(expert);
        let [gate, up] = &self.saved.gate_and_up[&expert];
        let dactivated = self.project(down, dy, &forward.activate(gate, up)?, None)?;
        let activation = forward.config.layer.activation;
        let gradients = forward
            .kernels
            .glu_backward(activation, &dactivated, gate, up)?;
        let parts = [gate_projection, up_projection];
        self.project_each(parts, Projection::GateUp, gradients, x)
    }

    fn experts(
        &mut self,
        routing: &Routing,
        outputs: &Tensor,
        dy: &Tensor,
        x: &Tensor,
    ) -> Result<Tensor> {
        let dweighted = dy.index_select(&routing.rows, 0)?;
        let dlogits = routing.backward(&(&dweighted * outputs)?.sum(1)?)?;
        let dx = self.project(Projection::Router, &dlogits, x, None)?;
        let doutputs = dweighted.broadcast_mul(&routing.weights)?;
        let mut dinputs = Vec::new();
        for (expert, choices) in &routing.experts {
            let doutput = doutputs.narrow(0, choices.start, choices.len())?;
            dinputs.push(self.mlp(Some(*expert), &doutput, &routing.select(x, choices)?)?);
        }
        // An expert that no row chose still needs a gradient, if it is trained.
        let config = self.backward.forward.config;
        for projection in config.projections(self.layer) {
            let shape = config.shape(self.layer, projection);
            let name = || projection.weight_name(self.layer);
            self.backward.default_to_zero(name, shape)?;
        }
        dx.index_add(&routing.rows, &Tensor::cat(&dinputs, 0)?, 0)
    }

    /// The gradient of the input that several projections share.
    fn project_each<const N: usize>(
        &mut self,
        parts: [Projection; N],
        fused: Projection,
        dys: [Tensor; N],
        x: &Tensor,
    ) -> Result<Tensor> {
        if self.backward.forward.config.layer.is_fused {
            return self.project(fused, &Tensor::cat(&dys, 1)?.contiguous()?, x, None);
        }
        let mut dx = self.project(parts[N - 1], &dys[N - 1], x, None)?;
        for (part, dy) in parts.into_iter().zip(&dys).rev().skip(1) {
            dx = self.project(part, dy, x, Some(&dx))?;
        }
        Ok(dx)
    }

    /// Returns `addend + dx`.
    fn project(
        &mut self,
        projection: Projection,
        dy: &Tensor,
        x: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let layer = self.layer;
        let BackwardPass {
            forward, version, ..
        } = *self.backward;
        let linear = &forward.network.layers[layer].linears[&projection];
        if linear.bias.is_some()
            && let Some(name) = version.gradient_name(|| projection.bias_name(layer))
        {
            self.backward.accumulate(name, dy.sum(0)?)?;
        }
        let adapter = version.adapter.as_ref();
        let call = LinearCall {
            module: &projection.module_name(layer),
            weight: &linear.weight,
            lora: adapter.and_then(|adapter| adapter.factors(layer, projection)),
            x,
            lora_hidden: self.saved.lora_hidden.get(&projection),
        };
        self.backward.linear(call, dy, addend)
    }
}
