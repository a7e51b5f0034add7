//! Keeps the versions that are loaded on a device, and hands them to the sampler and the trainer.

use std::collections::HashMap;
use std::sync::Arc;

use crate::kernels::Kernels;
use crate::model::Model;
use crate::model::weight_files::WeightFiles;
use crate::sample::{Reply, SampleRequest, Sampler};
use crate::train::{self, Gradient, Mode, Sequence};
use crate::transformer::{Adapter, LoadedVersion, Network};
use crate::weights::peft_names::is_lora;
use crate::weights::{VersionId, Weights, WeightsKind};
use crate::{Error, Result};

/// A [`ModelRunner`] without its type parameter, so that the kernels can be chosen at run time.
pub(crate) trait Runner {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()>;
    fn unload(&mut self, id: VersionId);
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
    kernels: K,
    /// The base weights of each model that has needed them so far.
    bases: Vec<Arc<Network<K>>>,
    versions: HashMap<VersionId, LoadedVersion<K>>,
    /// The sampler of each network that has been used lately, the least recent first.
    samplers: Vec<(Arc<Network<K>>, Sampler)>,
}

impl<K: Kernels> ModelRunner<K> {
    pub fn new(kernels: K) -> Self {
        Self {
            kernels,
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
        let base = Arc::new(Network::load(&self.kernels, model, &model.checkpoint()?)?);
        self.bases.push(base.clone());
        Ok(base)
    }

    /// Also drops as many other networks' samplers as may be needed to keep all their caches together
    /// within `batch_tokens`.
    fn take_sampler(
        &mut self,
        network: &Arc<Network<K>>,
        requests: &[&SampleRequest],
        batch_tokens: usize,
    ) -> Sampler {
        let own = self
            .samplers
            .extract_if(.., |(own, _)| Arc::ptr_eq(own, network));
        let sampler = own.last().map(|(_, sampler)| sampler).unwrap_or_default();
        let most_new = |request: &&SampleRequest| {
            request.ids.len() + request.seeds.len() * request.max_tokens()
        };
        let mut slots = sampler.slots()
            + requests
                .iter()
                .map(most_new)
                .sum::<usize>()
                .max(sampler.slots());
        let too_old = self.samplers.iter().rposition(|(_, other)| {
            slots += other.slots();
            slots > batch_tokens
        });
        self.samplers.drain(..too_old.map_or(0, |last| last + 1));
        sampler
    }

    fn version(&self, id: VersionId) -> Result<&LoadedVersion<K>> {
        self.versions
            .get(&id)
            .ok_or_else(|| Error::Failure(format!("{id:?} is not loaded")))
    }
}

impl<K: Kernels> Runner for ModelRunner<K> {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()> {
        let Weights { kind, tensors } = weights;
        let owns_network = *kind == WeightsKind::Full;
        let network = if owns_network {
            let checkpoint = WeightFiles::InMemory(tensors.clone());
            Arc::new(Network::load(&self.kernels, model, &checkpoint)?)
        } else if tensors.keys().all(|name| is_lora(name)) {
            self.base(model)?
        } else {
            Arc::new(
                self.base(model)?
                    .with_replacements(&self.kernels, tensors)?,
            )
        };
        let adapter = match *kind {
            WeightsKind::Lora { rank, alpha } => {
                let device = self.kernels.device();
                let scale = alpha / rank as f64;
                Some(Adapter::load(device, &model.config, tensors, scale)?)
            }
            WeightsKind::Base | WeightsKind::Full => None,
        };
        self.unload(id);
        self.versions.insert(
            id,
            LoadedVersion {
                network,
                adapter,
                owns_network,
            },
        );
        Ok(())
    }

    fn unload(&mut self, id: VersionId) {
        if self.versions.remove(&id).is_some() {
            self.samplers.clear();
        }
    }

    fn sample(
        &mut self,
        requests: &[SampleRequest],
        batch_tokens: usize,
    ) -> Result<Vec<Vec<Reply>>> {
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
            let mut sampler = self.take_sampler(&network, &group, batch_tokens);
            let Self {
                kernels, versions, ..
            } = &*self;
            let replies = sampler.sample(kernels, &network, versions, &group, batch_tokens)?;
            self.samplers.push((network, sampler));
            for (index, replies) in indices.into_iter().zip(replies) {
                all[index] = replies;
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
        }
        train::evaluate(
            &self.kernels,
            self.version(id)?,
            sequences,
            chunk_tokens,
            mode,
        )
    }
}
