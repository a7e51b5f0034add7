//! A model's weights on its devices, in the form that their kernels read.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::DType;

use super::modules::{modules, stored_parts};
use super::stage::{Stage, layer_devices};
use crate::Result;
use crate::kernels::{DeviceTensor, Kernels};
use crate::model::Model;
use crate::model::layer::{EMBEDDING, FINAL_NORM, LM_HEAD, Norm, Projection};
use crate::model::weight_files::WeightFiles;
use crate::weights::Weights;
use crate::weights::peft_names::replacement_name;

/// A model's base weights, or those of a policy that replaces some or all of them. Clones share
/// their tensors.
#[derive(Clone)]
pub(crate) struct Network<K: Kernels> {
    pub model: Arc<Model>,
    pub stages: Vec<Stage<K>>,
    pub embedding: K::Matrix,
    pub layers: Vec<Layer<K>>,
    pub final_norm: K::Tensor,
    pub lm_head: K::Matrix,
}

#[derive(Clone)]
pub(crate) struct Layer<K: Kernels> {
    /// These include the family's offset, and so does the final norm.
    pub norms: BTreeMap<Norm, K::Tensor>,
    pub linears: BTreeMap<Projection, Linear<K>>,
}

#[derive(Clone)]
pub(crate) struct Linear<K: Kernels> {
    pub weight: K::Matrix,
    pub bias: Option<K::Tensor>,
}

/// One of a policy's tensors on the device. If the optimizer made it there, it is not copied again.
pub(super) fn policy_tensor<K: Kernels>(
    kernels: &K,
    weights: &Weights,
    name: &str,
) -> candle_core::Result<Option<K::Tensor>> {
    let resident = weights.resident.upgrade();
    match resident.and_then(|resident| kernels.resident(&resident, name)) {
        Some(tensor) => Ok(Some(tensor)),
        None => (weights.tensors.get(name).map(|host| kernels.upload(host))).transpose(),
    }
}

/// Reads each parameter from a policy if that has its own, and otherwise from the model's files.
struct Loader<'a, K: Kernels> {
    kernels: &'a K,
    model: &'a Model,
    policy: &'a Weights,
    /// They are opened when they are first needed.
    files: Option<WeightFiles>,
}

impl<K: Kernels> Loader<'_, K> {
    /// The name of the policy's own copy of a parameter.
    fn own_name(&self, name: &str) -> Option<String> {
        let is_whole = self.policy.tensors.contains_key(name);
        (is_whole.then(|| name.to_owned())).or_else(|| replacement_name(&self.policy.tensors, name))
    }

    fn own(&self, name: &str) -> Result<Option<K::Tensor>> {
        let tensor = |name: String| policy_tensor(self.kernels, self.policy, &name);
        Ok(self.own_name(name).map_or(Ok(None), tensor)?)
    }

    fn files(&mut self) -> Result<&WeightFiles> {
        Ok(match &mut self.files {
            Some(files) => files,
            none => none.insert(self.model.checkpoint()?),
        })
    }

    /// `loaded`, if the policy has none of these parameters.
    fn unchanged<T: Clone>(&self, names: &[String], loaded: Option<&T>) -> Option<T> {
        let is_replaced = names.iter().any(|name| self.own_name(name).is_some());
        loaded.filter(|_| !is_replaced).cloned()
    }

    /// The named matrices, one below the other.
    fn matrix(&mut self, names: &[String], loaded: Option<&K::Matrix>) -> Result<K::Matrix> {
        if let Some(matrix) = self.unchanged(names, loaded) {
            return Ok(matrix);
        }
        let Self { kernels, model, .. } = *self;
        let mut parts = Vec::new();
        for name in names {
            if let Some(own) = self.own(name)? {
                parts.push(own);
            } else if let Some(rounded) = model.quantize(self.files()?, name)? {
                match kernels.load_quantized(&rounded)? {
                    Some(matrix) if names.len() == 1 => return Ok(matrix),
                    _ => parts.push(kernels.upload(&rounded.to_tensor()?)?),
                }
            } else {
                parts.push(kernels.upload(&self.files()?.get(name)?)?);
            }
        }
        Ok(kernels.load_matrix(&K::Tensor::join_rows(&parts)?)?)
    }

    /// The named vectors end to end, plus `offset`.
    fn vector(
        &mut self,
        names: &[String],
        offset: f64,
        loaded: Option<&K::Tensor>,
    ) -> Result<K::Tensor> {
        if let Some(vector) = self.unchanged(names, loaded) {
            return Ok(vector);
        }
        let mut parts = Vec::new();
        for name in names {
            parts.push(match self.own(name)? {
                Some(own) => own,
                None => (self.kernels).upload(&self.files()?.get(name)?.to_dtype(DType::F32)?)?,
            });
        }
        // This also makes a copy, so that a vector does not keep a whole policy's buffer alive.
        Ok(K::Tensor::join_columns(&parts)?.scale_and_shift(1.0, offset)?)
    }
}

impl<K: Kernels> Network<K> {
    /// The model with the parameters that `policy` has of its own. It shares the others with `base`.
    pub fn load(
        devices: &[K],
        model: &Arc<Model>,
        policy: &Weights,
        base: Option<&Self>,
    ) -> Result<Self> {
        let config = &model.config;
        let spec = &config.layer;
        let stages = Stage::divide(config, devices);
        let mut loader = Loader {
            kernels: &stages[0].kernels,
            model,
            policy,
            files: None,
        };
        // These two are the largest, so their temporary copies should come while memory is empty.
        let embedding = loader.matrix(&[EMBEDDING.into()], base.map(|base| &base.embedding))?;
        let lm_head = match base {
            None if config.tie_word_embeddings => embedding.clone(),
            _ => loader.matrix(&[LM_HEAD.into()], base.map(|base| &base.lm_head))?,
        };
        let final_norm = base.map(|base| &base.final_norm);
        let final_norm = loader.vector(&[FINAL_NORM.into()], spec.norm_offset, final_norm)?;
        let mut layers = Vec::new();
        for (layer, kernels) in layer_devices(&stages) {
            loader.kernels = kernels;
            let base = base.map(|base| &base.layers[layer]);
            let mut norms = BTreeMap::new();
            for &norm in spec.norms.keys() {
                let (name, loaded) = (spec.norm_name(norm, layer), base.map(|x| &x.norms[&norm]));
                norms.insert(norm, loader.vector(&[name], spec.norm_offset, loaded)?);
            }
            let mut linears = BTreeMap::new();
            for module in modules::<K>(config, layer) {
                let base = base.map(|base| &base.linears[&module]);
                let parts = stored_parts(config, layer, module);
                let names = |name: fn(Projection, usize) -> String| {
                    Vec::from_iter(parts.iter().map(|(part, _)| name(*part, layer)))
                };
                let weight = base.map(|base| &base.weight);
                let weight = loader.matrix(&names(Projection::weight_name), weight)?;
                let bias = spec.biases.contains(&parts[0].0).then(|| {
                    let loaded = base.and_then(|base| base.bias.as_ref());
                    loader.vector(&names(Projection::bias_name), 0.0, loaded)
                });
                let bias = bias.transpose()?;
                linears.insert(module, Linear { weight, bias });
            }
            layers.push(Layer { norms, linears });
        }
        Ok(Self {
            model: model.clone(),
            stages,
            embedding,
            layers,
            final_norm,
            lm_head,
        })
    }
}
