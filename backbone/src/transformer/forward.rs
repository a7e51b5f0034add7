//! What a forward pass keeps the same for every layer, and the embedding that it starts with.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use super::adapter::{Adapter, LoraFactors, Module};
use super::network::Network;
use super::prefix_tree::PrefixTree;
use super::stage::Stage;
use crate::kernels::{DeviceTensor, Heads, Input, Kernels, Rotation};
use crate::model::config::Config;
use crate::model::layer::{AttentionKind, Norm, Projection};

/// What a node of the tree is computed with. Nodes are shared only within one variant.
pub(crate) struct Variant<'a, T> {
    pub adapter: Option<&'a Adapter<T>>,
    /// Whether it takes LongRoPE's frequencies for long sequences.
    pub is_long: bool,
}

/// One stage's pass over some nodes of a tree, each of which is one row of the activations.
pub(crate) struct ForwardPass<'a, K: Kernels> {
    pub kernels: &'a K,
    pub layers: Range<usize>,
    pub network: &'a Network<K>,
    pub config: &'a Config,
    pub tokens: Vec<u32>,
    /// Each adapter with the rows that use it, counted from the first row of this pass.
    pub adapters: Vec<(Range<usize>, &'a Adapter<K::Tensor>)>,
    /// One for each of the model's kinds of attention.
    positions: Vec<Positions<K>>,
}

/// Where the rows of a pass stand in their sequences, as attention needs it.
pub(crate) struct Positions<K: Kernels> {
    pub rotation: Rotation<K::Tensor>,
    pub mask: K::Mask,
}

/// `x * scale`, without a pass over memory in the families whose scale is 1.
pub(crate) fn scaled<T: DeviceTensor>(x: T, scale: f64) -> Result<T> {
    if scale == 1.0 {
        Ok(x)
    } else {
        x.scale_and_shift(scale, 0.0)
    }
}

impl<'a, K: Kernels> ForwardPass<'a, K> {
    /// A pass for each of the network's stages. The tree's nodes refer to `variants` by index. With
    /// `has_backward`, `nodes` are all the tree's.
    pub fn for_each_stage(
        network: &'a Network<K>,
        variants: &[Variant<'a, K::Tensor>],
        tree: &PrefixTree,
        nodes: &[usize],
        has_backward: bool,
    ) -> Result<Vec<Self>> {
        let pass = |stage| Self::new(stage, network, variants, tree, nodes, has_backward);
        network.stages.iter().map(pass).collect()
    }

    pub fn new(
        Stage { kernels, layers }: &'a Stage<K>,
        network: &'a Network<K>,
        variants: &[Variant<'a, K::Tensor>],
        tree: &PrefixTree,
        nodes: &[usize],
        has_backward: bool,
    ) -> Result<Self> {
        let config = &network.model.config;
        let heads = Heads {
            queries: config.num_heads,
            keys: config.num_kv_heads,
        };
        let positions = |AttentionKind { window, rope }: &AttentionKind| {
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
            let upload = |values| kernels.upload(&Tensor::from_vec(values, shape, &Device::Cpu)?);
            let ancestry = tree.ancestry(nodes, window.unwrap_or(usize::MAX));
            Ok(Positions {
                rotation: Rotation {
                    cos: upload(cos)?,
                    sin: upload(sin)?,
                    head_dim: config.head_dim(),
                },
                mask: kernels.attention_mask(ancestry, heads, has_backward)?,
            })
        };
        Ok(Self {
            kernels,
            layers: layers.clone(),
            network,
            config,
            tokens: tree.tokens(nodes),
            adapters: tree
                .variant_runs(nodes)
                .into_iter()
                .filter_map(|(run, variant)| Some((run, variants[variant].adapter?)))
                .collect(),
            positions: (config.attention_kinds.iter().map(positions)).collect::<Result<_>>()?,
        })
    }

    pub fn positions(&self, layer: usize) -> &Positions<K> {
        &self.positions[self.config.layers[layer].attention]
    }

    pub fn has_module(&self, layer: usize, module: Projection) -> bool {
        self.network.layers[layer].linears.contains_key(&module)
    }

    pub fn embed(&self) -> Result<K::Tensor> {
        let mut x = self.kernels.embed(&self.network.embedding, &self.tokens)?;
        for (rows, adapter) in &self.adapters {
            let Some(LoraFactors { down, up, .. }) = adapter.factors(Module::Embedding) else {
                continue;
            };
            let hidden = down.select_rows(&self.tokens[rows.clone()])?;
            let rows = Vec::from_iter(rows.start as u32..rows.end as u32);
            // This adds one rank at a time, because the rounding of candle's matrix product would
            // depend on the other rows in the batch.
            for rank in 0..up.size()[0] {
                let weights = hidden.column_range(rank..rank + 1)?;
                let vectors = up.select_rows(&vec![rank as u32; rows.len()])?;
                x = x.add_rows(&rows, &vectors.times(&weights)?)?;
            }
        }
        scaled(x, self.config.embedding_scale)
    }

    /// One of a layer's norms of `x`. If the layers have no such norm, this is `x` itself.
    pub fn normed<'x>(
        &'x self,
        layer: usize,
        norm: Norm,
        x: &'x K::Tensor,
    ) -> Input<'x, K::Tensor> {
        let eps = self.config.layer.norm_eps;
        match self.network.layers[layer].norms.get(&norm) {
            Some(weight) => Input::Normed { x, weight, eps },
            None => Input::Plain(x),
        }
    }
}
