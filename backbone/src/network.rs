//! Weights on a device, in the form that its kernels read.

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::{DType, Tensor};

use crate::checkpoint::Checkpoint;
use crate::config::{EMBEDDING, FINAL_NORM, HEAD, Projection};
use crate::kernels::Kernels;
use crate::weights::{PREFIX, Tensors, lora_names, lora_names_of, module, replacement};
use crate::{Model, Result};

pub(crate) struct Linear<K: Kernels> {
    pub matrix: Arc<K::Matrix>,
    pub bias: Option<Tensor>,
}

pub(crate) struct Block<K: Kernels> {
    /// Indexed by [`crate::config::Norm`].
    pub norms: Vec<Tensor>,
    /// Indexed by [`Projection`].
    pub linears: Vec<Linear<K>>,
}

/// A model's base weights, or those of a policy that replaces some or all of them.
pub(crate) struct Network<K: Kernels> {
    pub model: Arc<Model>,
    pub embedding: Arc<K::Matrix>,
    pub blocks: Vec<Block<K>>,
    pub norm: Tensor,
    pub head: Arc<K::Matrix>,
}

impl<K: Kernels> Network<K> {
    pub fn new(kernels: &K, model: &Arc<Model>, checkpoint: &Checkpoint) -> Result<Self> {
        let config = &model.config;
        let matrix =
            |name: &str| -> Result<_> { Ok(Arc::new(kernels.matrix(&checkpoint.get(name)?)?)) };
        let vector = |name: &str| -> Result<_> {
            Ok(checkpoint
                .get(name)?
                .to_dtype(DType::F32)?
                .to_device(kernels.device())?)
        };
        let block = |layer: usize| -> Result<_> {
            let linear = |(projection, biased): (Projection, bool)| -> Result<_> {
                let path = projection.path(layer);
                Ok(Linear {
                    matrix: matrix(&format!("{path}.weight"))?,
                    bias: biased
                        .then(|| vector(&format!("{path}.bias")))
                        .transpose()?,
                })
            };
            let norms = config
                .norms()
                .into_iter()
                .map(|(norm, _)| vector(&norm.path(layer)));
            let linears = Projection::ALL.into_iter().zip(config.biases).map(linear);
            Ok(Block {
                norms: norms.collect::<Result<_>>()?,
                linears: linears.collect::<Result<_>>()?,
            })
        };
        let embedding = matrix(EMBEDDING)?;
        Ok(Self {
            model: model.clone(),
            head: if config.tied {
                embedding.clone()
            } else {
                matrix(HEAD)?
            },
            embedding,
            blocks: (0..config.layers).map(block).collect::<Result<_>>()?,
            norm: vector(FINAL_NORM)?,
        })
    }

    /// The network under an adapter: this one, or one that shares all that the adapter does not replace.
    pub fn under(self: Arc<Self>, kernels: &K, adapter: &Tensors) -> Result<Arc<Self>> {
        if adapter.keys().all(|name| name.contains(".lora_")) {
            return Ok(self);
        }
        let matrix = |name: &str, own: &Arc<K::Matrix>| -> Result<_> {
            Ok(match replacement(adapter, name) {
                Some(copy) => Arc::new(kernels.matrix(copy)?),
                None => own.clone(),
            })
        };
        let vector = |name: &str, own: &Tensor| -> Result<_> {
            Ok(replacement(adapter, name)
                .unwrap_or(own)
                .to_device(kernels.device())?)
        };
        let block = |(layer, block): (usize, &Block<K>)| -> Result<_> {
            let linear = |(projection, own): (Projection, &Linear<K>)| -> Result<_> {
                let path = projection.path(layer);
                let bias = own
                    .bias
                    .as_ref()
                    .map(|own| vector(&format!("{path}.bias"), own));
                Ok(Linear {
                    matrix: matrix(&format!("{path}.weight"), &own.matrix)?,
                    bias: bias.transpose()?,
                })
            };
            let norms = self.model.config.norms().into_iter().zip(&block.norms);
            let norms = norms.map(|((norm, _), own)| vector(&norm.path(layer), own));
            let linears = Projection::ALL.into_iter().zip(&block.linears).map(linear);
            Ok(Block {
                norms: norms.collect::<Result<_>>()?,
                linears: linears.collect::<Result<_>>()?,
            })
        };
        Ok(Arc::new(Self {
            model: self.model.clone(),
            embedding: matrix(EMBEDDING, &self.embedding)?,
            head: matrix(HEAD, &self.head)?,
            blocks: self
                .blocks
                .iter()
                .enumerate()
                .map(block)
                .collect::<Result<_>>()?,
            norm: vector(FINAL_NORM, &self.norm)?,
        }))
    }
}

/// LoRA on one linear layer, laid out so that the backward pass just swaps the two.
pub(crate) struct Factors {
    /// A: `[rank, inputs]`
    pub down: Tensor,
    /// `scale * Bᵀ`: `[rank, outputs]`
    pub up: Tensor,
}

pub(crate) struct Adapter {
    /// alpha over rank.
    pub scale: f64,
    /// By layer, then by [`Projection`].
    factors: Vec<Option<Factors>>,
    pub head: Option<Factors>,
    /// Its `down` is transposed, with a row for each token.
    pub embedding: Option<Factors>,
    /// The parameters of which it trains a copy.
    copies: BTreeSet<String>,
}

impl Adapter {
    pub fn new(
        kernels: &impl Kernels,
        layers: usize,
        tensors: &Tensors,
        scale: f64,
    ) -> Result<Self> {
        let load = |names: [String; 2]| -> Result<_> {
            let [Some(a), Some(b)] = names.map(|name| tensors.get(&name)) else {
                return Ok(None);
            };
            Ok(Some(Factors {
                down: a.to_device(kernels.device())?,
                up: (b.t()?.contiguous()? * scale)?.to_device(kernels.device())?,
            }))
        };
        let names = (0..layers).flat_map(|layer| Projection::ALL.map(|p| lora_names(p, layer)));
        let mut embedding = load(lora_names_of(module(EMBEDDING)))?;
        if let Some(Factors { down, .. }) = &mut embedding {
            *down = down.t()?.contiguous()?;
        }
        let copies = tensors.keys().filter(|name| !name.contains(".lora_"));
        let copies = copies.filter_map(|name| name.strip_prefix(PREFIX));
        Ok(Self {
            scale,
            factors: names.map(load).collect::<Result<_>>()?,
            head: load(lora_names_of(module(HEAD)))?,
            embedding,
            copies: copies.map(str::to_owned).collect(),
        })
    }

    pub fn get(&self, layer: usize, projection: Projection) -> Option<&Factors> {
        self.factors[layer * Projection::ALL.len() + projection as usize].as_ref()
    }
}

/// One version of one policy, ready to run.
pub(crate) struct Loaded<K: Kernels> {
    pub network: Arc<Network<K>>,
    pub adapter: Option<Adapter>,
    /// Whether the network is the policy's own, and so gets a gradient.
    pub owns_network: bool,
}

impl<K: Kernels> Loaded<K> {
    /// The name that this version's weights give one of the model's parameters, if it trains that.
    pub fn trained(&self, parameter: impl FnOnce() -> String) -> Option<String> {
        if self.owns_network {
            let name = parameter();
            let head = self.network.model.config.head_name();
            return Some(if name == HEAD { head.to_owned() } else { name });
        }
        let adapter = self
            .adapter
            .as_ref()
            .filter(|adapter| !adapter.copies.is_empty())?;
        adapter
            .copies
            .get(&parameter())
            .map(|name| format!("{PREFIX}{name}"))
    }
}
