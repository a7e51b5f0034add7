//! Keeps the versions that are loaded on a device, and hands them to the sampler and the trainer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::kernels::Kernels;
use crate::model::Model;
use crate::model::weight_files::WeightFiles;
use crate::sample::{self, Reply, SampleRequest};
use crate::train::{self, Gradient, Mode, Sequence};
use crate::transformer::{Adapter, LoadedVersion, Network};
use crate::weights::peft_names::is_lora;
use crate::weights::{VersionId, Weights, WeightsKind};
use crate::{Error, Result};

/// A [`ModelRunner`] without its type parameter, so that the kernels can be chosen at run time.
pub(crate) trait Runner {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()>;
    fn unload(&mut self, id: VersionId);
    fn sample(&self, requests: &[SampleRequest], batch_tokens: usize) -> Result<Vec<Vec<Reply>>>;
    fn evaluate(
        &self,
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
}

impl<K: Kernels> ModelRunner<K> {
    pub fn new(kernels: K) -> Self {
        Self {
            kernels,
            bases: Vec::new(),
            versions: HashMap::new(),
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
        self.versions.remove(&id);
    }

    fn sample(&self, requests: &[SampleRequest], batch_tokens: usize) -> Result<Vec<Vec<Reply>>> {
        let versions = requests
            .iter()
            .map(|request| self.version(request.version))
            .collect::<Result<Vec<_>>>()?;
        // The groups are ordered by address, which varies between runs but affects no reply.
        let mut by_network: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, version) in versions.iter().enumerate() {
            by_network
                .entry(Arc::as_ptr(&version.network))
                .or_default()
                .push(index);
        }
        let mut all = vec![Vec::new(); requests.len()];
        for indices in by_network.into_values() {
            let network = &versions[indices[0]].network;
            let group: Vec<_> = indices
                .iter()
                .map(|&index| (&requests[index], versions[index].adapter.as_ref()))
                .collect();
            let replies = sample::sample(&self.kernels, network, &group, batch_tokens)?;
            for (index, replies) in indices.into_iter().zip(replies) {
                all[index] = replies;
            }
        }
        Ok(all)
    }

    fn evaluate(
        &self,
        id: VersionId,
        sequences: &[Sequence],
        chunk_tokens: usize,
        mode: Mode,
    ) -> Result<Gradient> {
        train::evaluate(
            &self.kernels,
            self.version(id)?,
            sequences,
            chunk_tokens,
            mode,
        )
    }
}
