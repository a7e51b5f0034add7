//! The forward pass through the embedding and the decoder layers.

use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};

use super::adapter::{Adapter, LoraFactors};
use super::network::Network;
use super::prefix_tree::PrefixTree;
use crate::kernels::{Direction, Kernels, LoraTerm};
use crate::model::config::Config;
use crate::model::layer::{Activation, Norm, Projection};

/// One layer's keys and values, each `[slots, kv_size]`. Each node of the tree has one slot.
pub(crate) struct KvCache {
    keys: Tensor,
    values: Tensor,
}

impl KvCache {
    pub fn new(device: &Device, config: &Config, slots: usize) -> Result<Self> {
        let zeros = || Tensor::zeros((slots, config.kv_size()), DType::F32, device);
        Ok(Self {
            keys: zeros()?,
            values: zeros()?,
        })
    }

    /// Stores the keys and values of `rows`, and returns those of all rows up to their end.
    fn append(&self, rows: &Range<usize>, k: &Tensor, v: &Tensor) -> Result<[Tensor; 2]> {
        self.keys.slice_set(k, 0, rows.start)?;
        self.values.slice_set(v, 0, rows.start)?;
        Ok([
            self.keys.narrow(0, 0, rows.end)?,
            self.values.narrow(0, 0, rows.end)?,
        ])
    }
}

/// A pass over consecutive rows of a tree. It holds what is the same for them in every layer.
pub(crate) struct ForwardPass<'a, K: Kernels> {
    pub kernels: &'a K,
    pub network: &'a Network<K>,
    pub config: &'a Config,
    pub tokens: Vec<u32>,
    /// Each adapter with the rows that use it, counted from the first row of this pass.
    pub adapters: Vec<(Range<usize>, &'a Adapter)>,
    /// The rotary embedding's angles, each `[rows, head_dim / 2]`.
    pub cos: Tensor,
    pub sin: Tensor,
    pub mask: K::Mask,
    rows: Range<usize>,
}

/// What a layer's backward pass needs. The norms and the MLP's activation are not saved, because
/// they are cheap to compute again.
pub(crate) struct Activations {
    /// The inputs of the query norm and the key norm, if the layer has those.
    pub q_before_norm: Option<Tensor>,
    pub k_before_norm: Option<Tensor>,
    pub qkv: [Tensor; 3],
    /// The output of attention, before the output projection.
    pub attended: Tensor,
    /// The residual stream between attention and the MLP.
    pub residual: Tensor,
    pub gate: Tensor,
    pub up: Tensor,
    /// `x Aᵀ`, indexed by [`Projection`]. Only the first adapter's is saved, since a pass that is
    /// trained has only one.
    pub lora_hidden: [Option<Tensor>; 7],
}

impl<'a, K: Kernels> ForwardPass<'a, K> {
    /// The tree's nodes refer to `adapters` by index.
    pub fn new(
        kernels: &'a K,
        network: &'a Network<K>,
        adapters: &[Option<&'a Adapter>],
        tree: &PrefixTree,
        rows: Range<usize>,
    ) -> Result<Self> {
        let config = &network.model.config;
        let spec = &config.layer;
        let angles = rows.clone().flat_map(|node| {
            let position = tree.position(node) as f32;
            spec.rope_frequencies
                .iter()
                .map(move |frequency| position * frequency)
        });
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.map(f32::sin_cos).unzip();
        let shape = (rows.len(), config.head_dim / 2);
        let window = spec.sliding_window.unwrap_or(usize::MAX);
        let visible = rows.clone().map(|node| tree.visible(node, window));
        Ok(Self {
            kernels,
            network,
            config,
            tokens: tree.tokens(rows.clone()),
            adapters: tree
                .adapter_runs(rows.clone())
                .into_iter()
                .filter_map(|(run, adapter)| Some((run, adapters[adapter]?)))
                .collect(),
            cos: Tensor::from_vec(cos, shape, kernels.device())?,
            sin: Tensor::from_vec(sin, shape, kernels.device())?,
            mask: kernels.attention_mask(visible.collect(), rows.end)?,
            rows,
        })
    }

    pub fn embed(&self) -> Result<Tensor> {
        let x = self.kernels.embed(&self.network.embedding, &self.tokens)?;
        for (rows, adapter) in &self.adapters {
            let Some(LoraFactors { down, up }) = &adapter.embedding else {
                continue;
            };
            let tokens = Tensor::new(&self.tokens[rows.clone()], x.device())?;
            let hidden = down.index_select(&tokens, 0)?;
            let mut sum = x.narrow(0, rows.start, rows.len())?;
            // This adds one rank at a time, because the rounding of candle's matrix product would
            // depend on the other rows in the batch.
            for rank in 0..up.dim(0)? {
                let term = hidden
                    .narrow(1, rank, 1)?
                    .broadcast_mul(&up.narrow(0, rank, 1)?)?;
                sum = (sum + term)?;
            }
            x.slice_set(&sum, 0, rows.start)?;
        }
        Ok(x)
    }

    /// Runs one decoder layer. Without a cache, the pass must cover the whole tree.
    pub fn layer(
        &self,
        layer: usize,
        x: &Tensor,
        cache: Option<&KvCache>,
    ) -> Result<(Tensor, Activations)> {
        let mut lora_hidden: [Option<Tensor>; 7] = Default::default();
        let mut project = |projection, x: &Tensor, residual: Option<&Tensor>| -> Result<Tensor> {
            let (y, hidden) = self.project(layer, projection, x, residual)?;
            lora_hidden[projection as usize] = hidden.into_iter().next();
            Ok(y)
        };

        let normed = self.norm(layer, Norm::Attention, x)?;
        let q = project(Projection::Query, &normed, None)?;
        let (q, q_before_norm) = self.norm_and_rope(layer, Norm::Query, q)?;
        let k = project(Projection::Key, &normed, None)?;
        let (k, k_before_norm) = self.norm_and_rope(layer, Norm::Key, k)?;
        let v = project(Projection::Value, &normed, None)?;
        let [k, v] = match cache {
            Some(cache) => cache.append(&self.rows, &k, &v)?,
            None => [k, v],
        };
        let attended = self
            .kernels
            .attention([&q, &k, &v], &self.mask, self.config.head_dim)?;
        let residual = project(Projection::Output, &attended, Some(x))?;

        let normed = self.norm(layer, Norm::Mlp, &residual)?;
        let gate = project(Projection::Gate, &normed, None)?;
        let up = project(Projection::Up, &normed, None)?;
        let activated = self.activate(&gate, &up)?;
        let y = project(Projection::Down, &activated, Some(&residual))?;

        let activations = Activations {
            q_before_norm,
            k_before_norm,
            qkv: [q, k, v],
            attended,
            residual,
            gate,
            up,
            lora_hidden,
        };
        Ok((y, activations))
    }

    /// Normalises each row of `x`, or each head of each row if the norm is as wide as a head.
    pub fn norm(&self, layer: usize, norm: Norm, x: &Tensor) -> Result<Tensor> {
        let weight = &self.network.layers[layer].norms[&norm];
        let rows = x.reshape(((), weight.elem_count()))?;
        self.kernels
            .rms_norm(&rows, weight, self.config.layer.norm_eps)?
            .reshape(x.shape())
    }

    pub fn activate(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        match self.config.layer.activation {
            Activation::Silu => self.kernels.swiglu(gate, up),
        }
    }

    /// Prepares queries or keys for attention. Also returns the norm's input, if there is a norm.
    fn norm_and_rope(
        &self,
        layer: usize,
        norm: Norm,
        x: Tensor,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let rope = |x| self.kernels.rope(x, &self.cos, &self.sin);
        if self.config.layer.norms.contains(&norm) {
            Ok((rope(self.norm(layer, norm, &x)?)?, Some(x)))
        } else {
            Ok((rope(x)?, None))
        }
    }

    /// Returns the projection of `x` plus `residual`, and each adapter's `x Aᵀ`.
    fn project(
        &self,
        layer: usize,
        projection: Projection,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let linear = &self.network.layers[layer].linears[projection as usize];
        let addend = match (&linear.bias, residual) {
            (Some(bias), Some(residual)) => Some(residual.broadcast_add(bias)?),
            (Some(bias), None) => Some(bias.broadcast_left(x.dim(0)?)?.contiguous()?),
            (None, residual) => residual.cloned(),
        };
        let loras: Vec<LoraTerm> = self
            .adapters
            .iter()
            .filter_map(|(rows, adapter)| {
                let factors = adapter.factors(layer, projection)?;
                Some(factors.term(rows.clone(), Direction::Forward))
            })
            .collect();
        self.kernels.linear(
            x,
            &linear.weight,
            Direction::Forward,
            &loras,
            addend.as_ref(),
        )
    }
}
