//! The backward pass of the transformer: [`Pass::block`] in reverse, line for line.
//!
//! Frozen weights pass a gradient on to their input and get none of their own.

use candle_core::{DType, Result, Tensor};

use crate::config::{EMBEDDING, FINAL_NORM, HEAD, Norm, Projection};
use crate::kernels::{Direction, Kernels};
use crate::network::{Factors, Loaded};
use crate::transformer::{Activations, Pass, low_rank};
use crate::weights::{Tensors, lora_names, lora_names_of, module};

/// A pass over one version's tree, adding to that version's gradient.
pub(crate) struct Backward<'a, K: Kernels> {
    pub pass: &'a Pass<'a, K>,
    pub version: &'a Loaded<K>,
    /// On the device. The entry for LoRA's B is the gradient of `Factors::up`, and that for the
    /// embedding's A of `Factors::down`.
    pub sums: &'a mut Tensors,
}

impl<K: Kernels> Backward<'_, K> {
    /// The gradient of the last block's output at the rows that [`Pass::select`] gave.
    pub fn head(
        &mut self,
        dlogits: &Tensor,
        [selected, normed]: &[Tensor; 2],
        inner: Option<&Tensor>,
    ) -> Result<Tensor> {
        let Pass {
            kernels, network, ..
        } = *self.pass;
        if let Some(name) = self.version.trained(|| HEAD.to_owned()) {
            self.add_outer(name, dlogits, normed)?;
        }
        let rows = 0..dlogits.dim(0)?;
        let factors = self
            .version
            .adapter
            .as_ref()
            .and_then(|own| own.head.as_ref());
        let adapter = factors.map(|factors| low_rank(factors, rows, Direction::Backward));
        let (dnormed, dinner) = kernels.linear(
            dlogits,
            &network.head,
            Direction::Backward,
            adapter.as_slice(),
            None,
        )?;
        if let (Some(inner), Some(dinner)) = (inner, dinner.first()) {
            let [a, b] = lora_names_of(module(HEAD));
            self.add_outer(a, dinner, normed)?;
            self.add_outer(b, inner, dlogits)?;
        }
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
        let tokens = Tensor::new(&self.pass.tokens[..], dx.device())?;
        if let Some(name) = self.version.trained(|| EMBEDDING.to_owned()) {
            self.add_rows(name, &tokens, dx)?;
        }
        let adapter = self.version.adapter.as_ref();
        if let Some(Factors { down, up }) = adapter.and_then(|own| own.embedding.as_ref()) {
            let [a, b] = lora_names_of(module(EMBEDDING));
            let dinner =
                self.pass
                    .kernels
                    .outer(&dx.t()?.contiguous()?, &up.t()?.contiguous()?, None)?;
            self.add_rows(a, &tokens, &dinner)?;
            self.add_outer(b, &down.index_select(&tokens, 0)?, dx)?;
        }
        Ok(())
    }

    /// Adds to the gradient of a matrix that has a row for each token of the vocabulary.
    fn add_rows(&mut self, name: String, tokens: &Tensor, rows: &Tensor) -> Result<()> {
        let sum = match self.sums.remove(&name) {
            Some(sum) => sum,
            None => Tensor::zeros(
                (self.pass.config.vocab, rows.dim(1)?),
                DType::F32,
                rows.device(),
            )?,
        };
        self.sums.insert(name, sum.index_add(tokens, rows, 0)?);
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
        let version = self.version;
        let trained = |leaf: &str| version.trained(|| format!("{}.{leaf}", projection.path(layer)));
        if let Some(name) = trained("weight") {
            self.add_outer(name, dy, x)?;
        }
        if let Some(name) = linear.bias.as_ref().and_then(|_| trained("bias")) {
            self.add(name, dy.sum(0)?)?;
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
        if let Some(name) = self.version.trained(|| name) {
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
