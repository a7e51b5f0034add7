//! The backward pass through one decoder layer, which mirrors the forward pass step by step.

use candle_core::Result;

use super::backward::{BackwardPass, LinearUse};
use crate::kernels::{DeviceTensor, Direction, Input, Kernels};
use crate::model::layer::{Norm, Projection};
use crate::transformer::{Activations, Module, ModuleActivations, Routing, scaled, stored_parts};

/// Returns the gradient of the layer's input `x`, given that of its output.
pub(super) fn layer_backward<K: Kernels>(
    backward: &mut BackwardPass<K>,
    layer: usize,
    x: &K::Tensor,
    saved: &Activations<K::Tensor>,
    dy: &K::Tensor,
) -> Result<K::Tensor> {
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
    let normed = forward.normed(layer, Norm::Mlp, &saved.residual);
    let dnormed = match &saved.modules.routed {
        Some((routing, outputs)) => {
            this.experts(routing, outputs, &doutput, &kernels.evaluate(normed)?)?
        }
        None => this.mlp(None, &doutput, normed)?,
    };
    let dresidual = this.norm(Norm::Mlp, dnormed, Some(dy))?;

    let doutput = this.leave_stream(Norm::AttentionOutput, &dresidual)?;
    let Activations { qkv, attended, .. } = saved;
    let dattended = this.project(
        Projection::Output,
        &doutput,
        Input::Plain(&attended.y),
        None,
    )?;
    let dqkv = kernels.attention_backward(&dattended, qkv, attended, &positions.mask, scoring)?;
    let [dq, dk, dv] = kernels.rope(dqkv, &positions.rotation, Direction::Backward, None)?;
    let dq = this.norm(Norm::Query, dq, None)?;
    let dk = this.norm(Norm::Key, dk, None)?;
    let normed = forward.normed(layer, Norm::Attention, x);
    let dnormed = this.project_each(Projection::QKV, Projection::Qkv, [dq, dk, dv], normed)?;
    this.norm(Norm::Attention, dnormed, Some(&dresidual))
}

struct LayerBackward<'l, 'a, K: Kernels> {
    backward: &'l mut BackwardPass<'a, K>,
    layer: usize,
    saved: &'l ModuleActivations<K::Tensor>,
}

impl<K: Kernels> LayerBackward<'_, '_, K> {
    /// The gradient of the output of attention or the MLP, given that of the residual stream.
    fn leave_stream(&mut self, norm: Norm, dstream: &K::Tensor) -> Result<K::Tensor> {
        let scale = self.backward.forward.config.layer.residual_scale;
        self.norm(norm, scaled(dstream.clone(), scale)?, None)
    }

    /// Returns `addend + dx`.
    fn norm(&mut self, norm: Norm, dy: K::Tensor, addend: Option<&K::Tensor>) -> Result<K::Tensor> {
        let Some(x) = self.saved.norm_inputs.get(&norm) else {
            return addend.map_or(Ok(dy.clone()), |addend| dy.plus(addend));
        };
        let forward = self.backward.forward;
        let weight = &forward.network.layers[self.layer].norms[&norm];
        let name = || forward.config.layer.norm_name(norm, self.layer);
        self.backward.rms_norm(name, weight, &dy, x, addend)
    }

    fn mlp(
        &mut self,
        expert: Option<usize>,
        dy: &K::Tensor,
        x: Input<K::Tensor>,
    ) -> Result<K::Tensor> {
        let forward = self.backward.forward;
        let [gate, up, down] = Projection::mlp(expert);
        let gate_and_up = &self.saved.gate_and_up[&expert];
        let activation = forward.config.layer.activation;
        let dactivated = self.project(down, dy, Input::Activated(activation, gate_and_up), None)?;
        let gradients = (forward.kernels).glu_backward(activation, &dactivated, gate_and_up)?;
        self.project_each([gate, up], Projection::GateUp, gradients, x)
    }

    fn experts(
        &mut self,
        routing: &Routing<K::Tensor>,
        outputs: &K::Tensor,
        dy: &K::Tensor,
        x: &K::Tensor,
    ) -> Result<K::Tensor> {
        let forward = self.backward.forward;
        let dweighted = dy.select_rows(&routing.rows)?;
        let dlogits = routing.backward(forward.kernels, &dweighted.times(outputs)?.row_sums()?)?;
        let dx = self.project(Projection::Router, &dlogits, Input::Plain(x), None)?;
        let doutputs = dweighted.times(&routing.weights)?;
        let mut dinputs = Vec::new();
        for (expert, choices) in &routing.experts {
            let (doutput, rows) = (
                doutputs.row_range(choices.clone())?,
                routing.select(x, choices)?,
            );
            dinputs.push(self.mlp(Some(*expert), &doutput, Input::Plain(&rows))?);
        }
        // An expert that no row chose still needs a gradient, if it is trained.
        for projection in forward.config.projections(self.layer) {
            let shape = forward.config.shape(self.layer, projection);
            let name = || projection.weight_name(self.layer);
            self.backward.default_to_zero(name, shape)?;
        }
        dx.add_rows(&routing.rows, &K::Tensor::join_rows(&dinputs)?)
    }

    /// The gradient of the input that several projections share.
    fn project_each<const N: usize>(
        &mut self,
        parts: [Projection; N],
        stacked: Projection,
        dys: [K::Tensor; N],
        input: Input<K::Tensor>,
    ) -> Result<K::Tensor> {
        let forward = self.backward.forward;
        if forward.has_module(self.layer, stacked) {
            return self.project(stacked, &K::Tensor::join_columns(&dys)?, input, None);
        }
        let x = Input::Plain(&forward.kernels.evaluate(input)?);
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
        dy: &K::Tensor,
        input: Input<K::Tensor>,
        addend: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        let layer = self.layer;
        let BackwardPass {
            forward, version, ..
        } = *self.backward;
        let linear = &forward.network.layers[layer].linears[&projection];
        let mut trained = Vec::new();
        for (part, outputs) in stored_parts(forward.config, layer, projection) {
            if linear.bias.is_some()
                && let Some(name) = version.gradient_name(|| part.bias_name(layer))
            {
                let sums = dy.column_range(outputs.clone())?.column_sums()?;
                self.backward.accumulate(name, sums)?;
            }
            let name = version.gradient_name(|| part.weight_name(layer));
            trained.extend(name.zip(Some(outputs)));
        }
        let used = LinearUse {
            module: Module::InLayer(layer, projection),
            weight: &linear.weight,
            trained,
            input,
            lora_hidden: self.saved.lora_hidden.get(&projection),
        };
        self.backward.linear(used, dy, addend)
    }
}
