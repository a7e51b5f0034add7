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
    /// Its first slots are a copy of the `smaller` cache.
    pub fn new(
        device: &Device,
        config: &Config,
        slots: usize,
        smaller: Option<Self>,
    ) -> Result<Self> {
        let zeros = || Tensor::zeros((slots, config.kv_size()), DType::F32, device);
        let (keys, values) = (zeros()?, zeros()?);
        if let Some(smaller) = smaller {
            keys.slice_set(&smaller.keys, 0, 0)?;
            values.slice_set(&smaller.values, 0, 0)?;
        }
        Ok(Self { keys, values })
    }

    /// Stores the keys and values of a pass's rows, and returns those of its whole tree.
    pub(super) fn store(
        &self,
        pass: &ForwardPass<impl Kernels>,
        k: &Tensor,
        v: &Tensor,
    ) -> Result<[Tensor; 2]> {
        let store = |cached: &Tensor, new: &Tensor| {
            let mut row = 0;
            for run in pass.nodes.chunk_by(|&a, &b| a + 1 == b) {
                cached.slice_set(&new.narrow(0, row, run.len())?, 0, run[0])?;
                row += run.len();
            }
            cached.narrow(0, 0, pass.slots)
        };
        Ok([store(&self.keys, k)?, store(&self.values, v)?])
    }
}

/// What a node of the tree is computed with. Nodes are shared only within one variant.
#[derive(Clone, Copy)]
pub(crate) struct Variant<'a> {
    pub adapter: Option<&'a Adapter>,
    /// Whether it takes LongRoPE's frequencies for long sequences.
    pub is_long: bool,
}

/// A pass over some nodes of a tree, each of which is one row of the activations.
pub(crate) struct ForwardPass<'a, K: Kernels> {
    pub kernels: &'a K,
    pub network: &'a Network<K>,
    pub config: &'a Config,
    pub tokens: Vec<u32>,
    /// Each adapter with the rows that use it, counted from the first row of this pass.
    pub adapters: Vec<(Range<usize>, &'a Adapter)>,
    nodes: &'a [usize],
    /// The size of the tree.
    slots: usize,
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
        nodes: &[usize],
    ) -> Result<Self> {
        let angles = nodes.iter().flat_map(|&node| {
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
        let shape = (nodes.len(), rope.frequencies.len());
        let window = window.unwrap_or(usize::MAX);
        let visible = nodes.iter().map(|&node| tree.visible(node, window));
        Ok(Self {
            cos: Tensor::from_vec(cos, shape, kernels.device())?,
            sin: Tensor::from_vec(sin, shape, kernels.device())?,
            mask: kernels.attention_mask(visible.collect(), tree.len())?,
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
        nodes: &'a [usize],
    ) -> Result<Self> {
        let config = &network.model.config;
        let positions = |kind| Positions::new(kernels, kind, variants, tree, nodes);
        let positions = config.attention_kinds.iter().map(positions);
        Ok(Self {
            kernels,
            network,
            config,
            tokens: tree.tokens(nodes),
            adapters: tree
                .variant_runs(nodes)
                .into_iter()
                .filter_map(|(run, variant)| Some((run, variants[variant].adapter?)))
                .collect(),
            positions: positions.collect::<Result<_>>()?,
            nodes,
            slots: tree.len(),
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
