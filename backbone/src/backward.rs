//! The backward pass of the transformer: [`Pass::block`] in reverse, line for line.
//!
//! Frozen weights pass a gradient on to their input and get none of their own.

use candle_core::{DType, Result, Tensor};

use crate::config::{EMBEDDING, FINAL_NORM, Norm, Projection};
use crate::kernels::{Direction, Kernels};
use crate::transformer::{Activations, Pass};
use crate::weights::{Tensors, lora_names};

/// A pass over one version's tree, adding to that version's gradient.
pub(crate) struct Backward<'a, K: Kernels> {
    pub pass: &'a Pass<'a, K>,
    /// Whether the network's own weights are trained.
    pub full: bool,
    /// On the device. The entry for LoRA's B is the gradient of `Factors::up`.
    pub sums: &'a mut Tensors,
}

impl<K: Kernels> Backward<'_, K> {
    /// The gradient of the last block's output at the rows that [`Pass::select`] gave.
    pub fn head(&mut self, dlogits: &Tensor, [selected, normed]: &[Tensor; 2]) -> Result<Tensor> {
        let Pass {
            kernels,
            network,
            config,
            ..
        } = *self.pass;
        if self.full {
            self.add_outer(config.head_name().to_owned(), dlogits, normed)?;
        }
        let (dnormed, _) =
            kernels.linear(dlogits, network.head(), Direction::Backward, &[], None)?;
        self.norm(
            FINAL_NORM.to_owned(),
            &network.norm,
            &dnormed,
            selected,
            None,
        )
    }

    /// The gradient of the block's input `x`, given that of its output.
    pub fn block(
        &mut self,
        layer: usize,
        x: &Tensor,
        saved: Activations,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let pass = self.pass;
        let Activations {
            unnormed,
            qkv: [q, k, v],
            attended,
            middle,
            gate,
            up,
            inner,
        } = saved;
        let project = |this: &mut Self,
                       projection: Projection,
                       dy: &Tensor,
                       x: &Tensor,
                       onto: Option<&Tensor>| {
            this.project(
                layer,
                projection,
                dy,
                (x, inner[projection as usize].as_ref()),
                onto,
            )
        };

        let activated = pass.kernels.swiglu(&gate, &up)?;
        let dactivated = project(self, Projection::Down, dy, &activated, None)?;
        let [dgate, dup] = pass.kernels.swiglu_backward(&dactivated, &gate, &up)?;
        let normed = pass.norm(layer, Norm::Mlp, &middle)?;
        let dnormed = project(self, Projection::Up, &dup, &normed, None)?;
        let dnormed = project(self, Projection::Gate, &dgate, &normed, Some(&dnormed))?;
        let dmiddle = self.block_norm(layer, Norm::Mlp, &dnormed, &middle, Some(dy))?;

        let dattended = project(self, Projection::Output, &dmiddle, &attended, None)?;
        let [dq, dk, dv] = (pass.kernels).attention_backward(
            &dattended,
            [&q, &k, &v],
            &pass.mask,
            pass.config.head,
        )?;
        let dq = self.place(layer, Norm::Query, dq, unnormed[0].as_ref())?;
        let dk = self.place(layer, Norm::Key, dk, unnormed[1].as_ref())?;
        let normed = pass.norm(layer, Norm::Attention, x)?;
        let dnormed = project(self, Projection::Value, &dv, &normed, None)?;
        let dnormed = project(self, Projection::Key, &dk, &normed, Some(&dnormed))?;
        let dnormed = project(self, Projection::Query, &dq, &normed, Some(&dnormed))?;
        self.block_norm(layer, Norm::Attention, &dnormed, x, Some(&dmiddle))
    }

    pub fn embed(&mut self, dx: &Tensor) -> Result<()> {
        if self.full {
            let Pass { config, tokens, .. } = self.pass;
            let sum = match self.sums.remove(EMBEDDING) {
                Some(sum) => sum,
                None => Tensor::zeros((config.vocab, config.hidden), DType::F32, dx.device())?,
            };
            let sum = sum.index_add(&Tensor::new(&tokens[..], dx.device())?, dx, 0)?;
            self.sums.insert(EMBEDDING.to_owned(), sum);
        }
        Ok(())
    }

    fn place(
        &mut self,
        layer: usize,
        norm: Norm,
        dy: Tensor,
        unnormed: Option<&Tensor>,
    ) -> Result<Tensor> {
        let dx = self
            .pass
            .kernels
            .rotate(dy, &self.pass.cos, &self.pass.sin.neg()?)?;
        match unnormed {
            Some(x) => self.block_norm(layer, norm, &dx, x, None),
            None => Ok(dx),
        }
    }

    fn project(
        &mut self,
        layer: usize,
        projection: Projection,
        dy: &Tensor,
        (x, inner): (&Tensor, Option<&Tensor>),
        onto: Option<&Tensor>,
    ) -> Result<Tensor> {
        let pass = self.pass;
        let linear = &pass.network.blocks[layer].linears[projection as usize];
        let adapter = pass.low_ranks(layer, projection, Direction::Backward);
        let (dx, dinner) =
            pass.kernels
                .linear(dy, &linear.matrix, Direction::Backward, &adapter, onto)?;
        if let (Some(inner), Some(dinner)) = (inner, dinner.first()) {
            let [a, b] = lora_names(projection, layer);
            self.add_outer(a, dinner, x)?;
            self.add_outer(b, inner, dy)?;
        }
        if self.full {
            let path = projection.path(layer);
            self.add_outer(format!("{path}.weight"), dy, x)?;
            if linear.bias.is_some() {
                self.add(format!("{path}.bias"), dy.sum(0)?)?;
            }
        }
        Ok(dx)
    }

    fn block_norm(
        &mut self,
        layer: usize,
        norm: Norm,
        dy: &Tensor,
        x: &Tensor,
        onto: Option<&Tensor>,
    ) -> Result<Tensor> {
        let weight = &self.pass.network.blocks[layer].norms[norm as usize];
        let rows = ((), weight.elem_count());
        self.norm(
            norm.path(layer),
            weight,
            &dy.reshape(rows)?,
            &x.reshape(rows)?,
            onto,
        )?
        .reshape(x.shape())
    }

    fn norm(
        &mut self,
        name: String,
        weight: &Tensor,
        dy: &Tensor,
        x: &Tensor,
        onto: Option<&Tensor>,
    ) -> Result<Tensor> {
        let Pass {
            kernels, config, ..
        } = *self.pass;
        if self.full {
            let unit = kernels.rms_norm(x, &weight.ones_like()?, config.eps)?;
            self.add(name, (unit * dy)?.sum(0)?)?;
        }
        kernels.rms_norm_backward(dy, x, weight, config.eps, onto)
    }

    fn add_outer(&mut self, name: String, a: &Tensor, b: &Tensor) -> Result<()> {
        let sum = self.pass.kernels.outer(a, b, self.sums.remove(&name))?;
        self.sums.insert(name, sum);
        Ok(())
    }

    fn add(&mut self, name: String, term: Tensor) -> Result<()> {
        let sum = match self.sums.remove(&name) {
            Some(sum) => (sum + term)?,
            None => term,
        };
        self.sums.insert(name, sum);
        Ok(())
    }
}
