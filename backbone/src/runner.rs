//! Keeps the versions that are loaded on a worker's devices, and hands them to the sampler and the trainer.

use std::collections::HashMap;
use std::sync::Arc;

use crate::kernels::Kernels;
use crate::model::Model;
use crate::sample::{Reply, SampleRequest, Sampler};
use crate::train::{self, Gradient, Mode, Sequence};
use crate::transformer::{ActivationCache, Adapter, LoadedVersion, Network};
use crate::weights::peft_names::{VALUE_HEAD, is_lora};
use crate::weights::{VersionId, Weights, WeightsKind};
use crate::{Error, Result};

/// A [`ModelRunner`] without its type parameter, so that the kernels can be chosen at run time.
pub(crate) trait Runner {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()>;
    fn unload(&mut self, id: VersionId);
    fn empty_cache(&mut self);
    fn sample(
        &mut self,
        requests: &[SampleRequest],
        batch_tokens: usize,
    ) -> Result<Vec<Vec<Reply>>>;
    fn evaluate(
        &mut self,
        id: VersionId,
        sequences: &[Sequence],
        chunk_tokens: usize,
        mode: Mode,
    ) -> Result<Gradient>;
}

pub(crate) struct ModelRunner<K: Kernels> {
    /// Each model's layers are divided among these.
    devices: Vec<K>,
    /// The base weights of each model that has needed them so far.
    bases: Vec<Arc<Network<K>>>,
    versions: HashMap<VersionId, LoadedVersion<K>>,
    /// The sampler of each network that has been used lately, the least recent first.
    samplers: Vec<(Arc<Network<K>>, Sampler<K>)>,
    pub activations: ActivationCache,
    /// Whether a gradient has been taken since the last sampling, so that a step has ended.
    has_trained: bool,
}

impl<K: Kernels> ModelRunner<K> {
    pub fn new(devices: Vec<K>, activation_bytes: usize) -> Self {
        Self {
            activations: ActivationCache::new(activation_bytes),
            has_trained: false,
            devices,
            bases: Vec::new(),
            versions: HashMap::new(),
            samplers: Vec::new(),
        }
    }

    fn base(&mut self, model: &Arc<Model>) -> Result<Arc<Network<K>>> {
        let is_same = |base: &&Arc<Network<K>>| Arc::ptr_eq(&base.model, model);
        if let Some(base) = self.bases.iter().find(is_same) {
            return Ok(base.clone());
        }
        let base = Arc::new(Network::load(&self.devices, model, &Weights::base(), None)?);
        self.bases.push(base.clone());
        Ok(base)
    }

    fn version(&self, id: VersionId) -> Result<&LoadedVersion<K>> {
        self.versions
            .get(&id)
            .ok_or_else(|| Error::Failure(format!("{id:?} is not loaded")))
    }
}

impl<K: Kernels> Runner for ModelRunner<K> {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()> {
        let Weights { kind, tensors, .. } = weights;
        self.unload(id);
        let owns_network = *kind == WeightsKind::Full;
        let network = if owns_network {
            Arc::new(Network::load(&self.devices, model, weights, None)?)
        } else if tensors
            .keys()
            .all(|name| is_lora(name) || name == VALUE_HEAD)
        {
            self.base(model)?
        } else {
            let base = self.base(model)?;
            Arc::new(Network::load(&self.devices, model, weights, Some(&base))?)
        };
        let adapter = match *kind {
            WeightsKind::Lora { rank, alpha } => {
                let scale = alpha / rank as f64;
                Some(Adapter::load(
                    &network.stages,
                    &model.config,
                    weights,
                    scale,
                )?)
            }
            WeightsKind::Base | WeightsKind::Full => None,
        };
        let shapes = tensors
            .iter()
            .map(|(name, tensor)| (name.clone(), tensor.dims().to_vec()));
        self.versions.insert(
            id,
            LoadedVersion {
                network,
                adapter,
                value_head: tensors
                    .get(VALUE_HEAD)
                    .map(|head| self.devices[0].upload(head))
                    .transpose()?,
                shapes: shapes.collect(),
                owns_network,
            },
        );
        Ok(())
    }

    fn unload(&mut self, id: VersionId) {
        if self.versions.remove(&id).is_some() {
            self.samplers.clear();
            self.activations.remove(id);
        }
    }

    fn empty_cache(&mut self) {
        self.samplers.clear();
    }

    fn sample(
        &mut self,
        requests: &[SampleRequest],
        batch_tokens: usize,
    ) -> Result<Vec<Vec<Reply>>> {
        if std::mem::take(&mut self.has_trained) {
            self.activations.clear();
        }
        let mut by_network: Vec<(Arc<Network<K>>, Vec<usize>)> = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            let network = &self.version(request.version)?.network;
            match by_network
                .iter_mut()
                .find(|(own, _)| Arc::ptr_eq(own, network))
            {
                Some((_, indices)) => indices.push(index),
                None => by_network.push((network.clone(), vec![index])),
            }
        }
        let mut all = vec![Vec::new(); requests.len()];
        for (network, indices) in by_network {
            let group: Vec<_> = indices.iter().map(|&index| &requests[index]).collect();
            let is_own = |(own, _): &mut (_, _)| Arc::ptr_eq(own, &network);
            let own = self.samplers.extract_if(.., is_own).next();
            let mut sampler = own.map_or_else(Sampler::new, |(_, sampler)| sampler);
            let generations = sampler.prepare(&network, &self.versions, &group)?;
            // All the networks' caches together keep within the limit, so the oldest make room.
            let slots = sampler.slots_for(&generations, batch_tokens);
            let mut total = slots;
            let too_old = self.samplers.iter().rposition(|(_, other)| {
                total += other.slots();
                total > batch_tokens
            });
            self.samplers.drain(..too_old.map_or(0, |last| last + 1));
            sampler.grow(&network, slots)?;
            let replies =
                sampler.sample(&network, &self.versions, &mut self.activations, generations)?;
            self.samplers.push((network, sampler));
            for (index, reply) in replies {
                all[indices[index]].push(reply);
            }
        }
        Ok(all)
    }

    fn evaluate(
        &mut self,
        id: VersionId,
        sequences: &[Sequence],
        chunk_tokens: usize,
        mode: Mode,
    ) -> Result<Gradient> {
        if let Mode::Gradient { .. } = mode {
            // The update needs the memory, and will replace the weights that filled the cache.
            self.samplers.clear();
            self.has_trained = true;
        }
        train::evaluate(
            self.version(id)?,
            (&self.activations, id),
            sequences,
            chunk_tokens,
            mode,
        )
    }
}
