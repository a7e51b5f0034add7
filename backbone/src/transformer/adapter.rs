//! A LoRA adapter on a device.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use crate::io::safetensors::Tensors;
use crate::kernels::{Direction, LoraTerm};
use crate::model::config::Config;
use crate::model::layer::{EMBEDDING, LM_HEAD, Projection};
use crate::weights::peft_names::{PREFIX, is_lora, lora_factors, module_of};

/// LoRA on one module. The factors are laid out so that the backward pass only has to swap them.
pub(crate) struct LoraFactors {
    /// `A`, as `[rank, inputs]`.
    pub down: Tensor,
    /// `scale * Bᵀ`, as `[rank, outputs]`.
    pub up: Tensor,
}

impl LoraFactors {
    pub fn term(&self, rows: Range<usize>, direction: Direction) -> LoraTerm<'_> {
        let Self { down, up } = self;
        match direction {
            Direction::Forward => LoraTerm { rows, down, up },
            Direction::Backward => LoraTerm {
                rows,
                down: up,
                up: down,
            },
        }
    }
}

pub(crate) struct Adapter {
    /// `alpha / rank`
    scale: f64,
    layers: Vec<BTreeMap<Projection, LoraFactors>>,
    pub lm_head: Option<LoraFactors>,
    /// Here `down` is transposed, so that it has a row for each token.
    pub embedding: Option<LoraFactors>,
    /// The parameters of which the adapter holds a copy.
    pub(super) copies: BTreeSet<String>,
}

impl Adapter {
    pub fn load(device: &Device, config: &Config, tensors: &Tensors, scale: f64) -> Result<Self> {
        let load = |module: &str| -> Result<_> {
            let Some([a, b]) = lora_factors(tensors, module) else {
                return Ok(None);
            };
            Ok(Some(LoraFactors {
                down: a.to_device(device)?,
                up: (b.t()?.contiguous()? * scale)?.to_device(device)?,
            }))
        };
        let load_layer = |layer| {
            let mut all = BTreeMap::new();
            for projection in config.lora_projections(layer) {
                let factors = load(&projection.module_name(layer))?;
                all.extend(factors.map(|factors| (projection, factors)));
            }
            Ok(all)
        };
        let mut embedding = load(module_of(EMBEDDING))?;
        if let Some(LoraFactors { down, .. }) = &mut embedding {
            *down = down.t()?.contiguous()?;
        }
        Ok(Self {
            scale,
            layers: (0..config.num_layers())
                .map(load_layer)
                .collect::<Result<_>>()?,
            lm_head: load(module_of(LM_HEAD))?,
            embedding,
            copies: tensors
                .keys()
                .filter(|name| !is_lora(name))
                .filter_map(|name| name.strip_prefix(PREFIX))
                .map(str::to_owned)
                .collect(),
        })
    }

    pub fn factors(&self, layer: usize, projection: Projection) -> Option<&LoraFactors> {
        self.layers[layer].get(&projection)
    }

    /// Turns the gradient of a tensor as it is laid out here into that of PEFT's tensor `name`.
    pub fn to_peft_gradient(&self, name: &str, gradient: Tensor) -> Result<Tensor> {
        if name.ends_with("lora_B.weight") || name.ends_with("lora_embedding_B") {
            gradient.t()?.contiguous()? * self.scale
        } else if name.ends_with("lora_embedding_A") {
            gradient.t()?.contiguous()
        } else {
            Ok(gradient)
        }
    }
}
