//! What a forward pass keeps the same for every layer, and the embedding that it starts with.

use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};

use super::adapter::{Adapter, LoraFactors};
use super::network::Network;
use super::prefix_tree::PrefixTree;
use crate::kernels::Kernels;
use crate::model::config::Config;
use crate::model::layer::{AttentionKind, Norm};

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
    pub(super) fn append(
        &self,
        rows: &Range<usize>,
        k: &Tensor,
        v: &Tensor,
    ) -> Result<[Tensor; 2]> {
        self.keys.slice_set(k, 0, rows.start)?;
        self.values.slice_set(v, 0, rows.start)?;
        Ok([
            self.keys.narrow(0, 0, rows.end)?,
            self.values.narrow(0, 0, rows.end)?,
        ])
    }
}

/// What a node of the tree is computed with. Nodes are shared only within one variant.
#[derive(Clone, Copy)]
pub(crate) struct Variant<'a> {
    pub adapter: Option<&'a Adapter>,
    /// Whether it takes LongRoPE's frequencies for long sequences.
    pub is_long: bool,
}

/// A pass over consecutive rows of a tree.
pub(crate) struct ForwardPass<'a, K: Kernels> {
    pub kernels: &'a K,
    pub network: &'a Network<K>,
    pub config: &'a Config,
    pub tokens: Vec<u32>,
    /// Each adapter with the rows that use it, counted from the first row of this pass.
    pub adapters: Vec<(Range<usize>, &'a Adapter)>,
    pub(super) rows: Range<usize>,
    /// One for each of the model's kinds of attention.
    positions: Vec<Positions<K>>,
}

/// Where the rows of a pass stand in their sequences, as attention needs it.
pub(crate) struct Positions<K: Kernels> {
    /// The rotary embedding's angles, each `[rows, pairs of dimensions that rotate]`.
    pub cos: Tensor,
    pub sin: Tensor,
    pub mask: K::Mask,
}

impl<K: Kernels> Positions<K> {
    fn new(
        kernels: &K,
        AttentionKind { window, rope }: &AttentionKind,
        variants: &[Variant],
        tree: &PrefixTree,
        rows: &Range<usize>,
    ) -> Result<Self> {
        let angles = rows.clone().flat_map(|node| {
            let frequencies = match &rope.long {
                Some((_, long)) if variants[tree.variant(node)].is_long => long,
                _ => &rope.frequencies,
            };
            let position = tree.position(node) as f32;
            frequencies.iter().map(move |each| position * each)
        });
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles
            .map(f32::sin_cos)
            .map(|(sin, cos)| (sin * rope.scale, cos * rope.scale))
            .unzip();
        let shape = (rows.len(), rope.frequencies.len());
        let window = window.unwrap_or(usize::MAX);
        let visible = rows.clone().map(|node| tree.visible(node, window));
        Ok(Self {
            cos: Tensor::from_vec(cos, shape, kernels.device())?,
            sin: Tensor::from_vec(sin, shape, kernels.device())?,
            mask: kernels.attention_mask(visible.collect(), rows.end)?,
        })
    }
}

/// `x * scale`, without a pass over memory in the families whose scale is 1.
pub(crate) fn scaled(x: Tensor, scale: f64) -> Result<Tensor> {
    if scale == 1.0 { Ok(x) } else { x * scale }
}

impl<'a, K: Kernels> ForwardPass<'a, K> {
    /// The tree's nodes refer to `variants` by index.
    pub fn new(
        kernels: &'a K,
        network: &'a Network<K>,
        variants: &[Variant<'a>],
        tree: &PrefixTree,
        rows: Range<usize>,
    ) -> Result<Self> {
        let config = &network.model.config;
        let positions = |kind| Positions::new(kernels, kind, variants, tree, &rows);
        let positions = config.attention_kinds.iter().map(positions);
        Ok(Self {
            kernels,
            network,
            config,
            tokens: tree.tokens(rows.clone()),
            adapters: tree
                .variant_runs(rows.clone())
                .into_iter()
                .filter_map(|(run, variant)| Some((run, variants[variant].adapter?)))
                .collect(),
            positions: positions.collect::<Result<_>>()?,
            rows,
        })
    }

    pub fn positions(&self, layer: usize) -> &Positions<K> {
        &self.positions[self.config.layers[layer].attention]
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
        scaled(x, self.config.embedding_scale)
    }

    /// Normalises each row of `x`, or each head of each row if the norm is as wide as a head. If the
    /// layers have no such norm, this returns `x` itself.
    pub fn norm(&self, layer: usize, norm: Norm, x: &Tensor) -> Result<Tensor> {
        let Some(weight) = self.network.layers[layer].norms.get(&norm) else {
            return Ok(x.clone());
        };
        let rows = x.reshape(((), weight.elem_count()))?;
        self.kernels
            .rms_norm(&rows, weight, self.config.layer.norm_eps)?
            .reshape(x.shape())
    }

    pub fn activate(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        self.kernels.glu(self.config.layer.activation, gate, up)
    }
}
