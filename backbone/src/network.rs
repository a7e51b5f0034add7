//! Weights on a device, in the form that its kernels read.

use std::sync::Arc;

use candle_core::{DType, Tensor};

use crate::config::{EMBEDDING, FINAL_NORM, HEAD, Projection};
use crate::kernels::Kernels;
use crate::model::Checkpoint;
use crate::weights::{Tensors, lora_names};
use crate::{Model, Result};

pub(crate) struct Linear<K: Kernels> {
    pub matrix: K::Matrix,
    pub bias: Option<Tensor>,
}

pub(crate) struct Block<K: Kernels> {
    /// Indexed by [`crate::config::Norm`].
    pub norms: Vec<Tensor>,
    /// Indexed by [`Projection`].
    pub linears: Vec<Linear<K>>,
}

/// A model's base weights, or a fully trained policy's.
pub(crate) struct Network<K: Kernels> {
    pub model: Arc<Model>,
    pub embedding: K::Matrix,
    pub blocks: Vec<Block<K>>,
    pub norm: Tensor,
    untied_head: Option<K::Matrix>,
}

impl<K: Kernels> Network<K> {
    pub fn new(kernels: &K, model: &Arc<Model>, checkpoint: &Checkpoint) -> Result<Self> {
        let config = &model.config;
        let matrix = |name: &str| -> Result<_> { Ok(kernels.matrix(&checkpoint.get(name)?)?) };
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
        Ok(Self {
            model: model.clone(),
            embedding: matrix(EMBEDDING)?,
            blocks: (0..config.layers).map(block).collect::<Result<_>>()?,
            norm: vector(FINAL_NORM)?,
            untied_head: (!config.tied).then(|| matrix(HEAD)).transpose()?,
        })
    }

    pub fn head(&self) -> &K::Matrix {
        self.untied_head.as_ref().unwrap_or(&self.embedding)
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
}

impl Adapter {
    pub fn new(
        kernels: &impl Kernels,
        layers: usize,
        tensors: &Tensors,
        scale: f64,
    ) -> Result<Self> {
        let mut factors = Vec::new();
        for layer in 0..layers {
            for projection in Projection::ALL {
                factors.push(
                    match lora_names(projection, layer).map(|name| tensors.get(&name)) {
                        [Some(a), Some(b)] => Some(Factors {
                            down: a.to_device(kernels.device())?,
                            up: (b.t()?.contiguous()? * scale)?.to_device(kernels.device())?,
                        }),
                        _ => None,
                    },
                );
            }
        }
        Ok(Self { scale, factors })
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
