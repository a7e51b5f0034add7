//! A model's weights on a device, in the form that its kernels read.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::{DType, Tensor};

use crate::Result;
use crate::io::safetensors::Tensors;
use crate::kernels::Kernels;
use crate::model::Model;
use crate::model::layer::{EMBEDDING, FINAL_NORM, LM_HEAD, Norm, Projection};
use crate::model::weight_files::WeightFiles;
use crate::weights::peft_names::replacement;

/// A model's base weights, or those of a policy that replaces some or all of them. Clones share
/// their tensors.
#[derive(Clone)]
pub(crate) struct Network<K: Kernels> {
    pub model: Arc<Model>,
    pub embedding: K::Matrix,
    pub layers: Vec<Layer<K>>,
    pub final_norm: Tensor,
    pub lm_head: K::Matrix,
}

#[derive(Clone)]
pub(crate) struct Layer<K: Kernels> {
    /// These include the family's offset, and so does the final norm.
    pub norms: BTreeMap<Norm, Tensor>,
    pub linears: BTreeMap<Projection, Linear<K>>,
}

#[derive(Clone)]
pub(crate) struct Linear<K: Kernels> {
    pub weight: K::Matrix,
    pub bias: Option<Tensor>,
}

impl<K: Kernels> Network<K> {
    pub fn load(kernels: &K, model: &Arc<Model>, checkpoint: &WeightFiles) -> Result<Self> {
        let config = &model.config;
        let matrix = |name: &str| -> Result<_> {
            Ok(match model.quantize(checkpoint, name)? {
                Some(quantized) => kernels.load_quantized(&quantized)?,
                None => kernels.load_matrix(&checkpoint.get(name)?)?,
            })
        };
        let vector = |name: &str| -> Result<_> {
            let tensor = checkpoint.get(name)?.to_dtype(DType::F32)?;
            Ok(tensor.to_device(kernels.device())?)
        };
        let norm_weight =
            |name: &str| -> Result<_> { Ok((vector(name)? + config.layer.norm_offset)?) };
        // These two are the largest, so their temporary copies should come while memory is empty.
        let embedding = matrix(EMBEDDING)?;
        let lm_head = if config.tie_word_embeddings {
            embedding.clone()
        } else {
            matrix(LM_HEAD)?
        };
        let mut layers = Vec::new();
        for layer in 0..config.num_layers() {
            let mut norms = BTreeMap::new();
            for &norm in config.layer.norms.keys() {
                norms.insert(norm, norm_weight(&config.layer.norm_name(norm, layer))?);
            }
            let mut linears = BTreeMap::new();
            for projection in config.projections(layer) {
                let has_bias = config.layer.biases.contains(&projection);
                let linear = Linear {
                    weight: matrix(&projection.weight_name(layer))?,
                    bias: has_bias
                        .then(|| vector(&projection.bias_name(layer)))
                        .transpose()?,
                };
                linears.insert(projection, linear);
            }
            layers.push(Layer { norms, linears });
        }
        Ok(Self {
            model: model.clone(),
            embedding,
            layers,
            final_norm: norm_weight(FINAL_NORM)?,
            lm_head,
        })
    }

    /// A network that uses an adapter's copies of whole parameters, and shares the rest with this.
    pub fn with_replacements(&self, kernels: &K, adapter: &Tensors) -> Result<Self> {
        let replace_matrix = |matrix: &mut K::Matrix, name: &str| -> Result<()> {
            if let Some(copy) = replacement(adapter, name) {
                *matrix = kernels.load_matrix(copy)?;
            }
            Ok(())
        };
        let replace_vector = |vector: &mut Tensor, name: &str, offset: f64| -> Result<()> {
            if let Some(copy) = replacement(adapter, name) {
                *vector = (copy + offset)?.to_device(kernels.device())?;
            }
            Ok(())
        };
        let spec = &self.model.config.layer;
        let mut network = self.clone();
        replace_matrix(&mut network.embedding, EMBEDDING)?;
        replace_matrix(&mut network.lm_head, LM_HEAD)?;
        replace_vector(&mut network.final_norm, FINAL_NORM, spec.norm_offset)?;
        for (index, layer) in network.layers.iter_mut().enumerate() {
            for (&norm, weight) in &mut layer.norms {
                replace_vector(weight, &spec.norm_name(norm, index), spec.norm_offset)?;
            }
            for (projection, linear) in &mut layer.linears {
                replace_matrix(&mut linear.weight, &projection.weight_name(index))?;
                if let Some(bias) = &mut linear.bias {
                    replace_vector(bias, &projection.bias_name(index), 0.0)?;
                }
            }
        }
        Ok(network)
    }
}
