//! One device: the versions loaded on it, and the work that can be asked of them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::kernels::{Isa, Kernels, Plain, Tuned};
use crate::network::{Adapter, Loaded, Network};
use crate::weights::Kind;
use crate::{Error, Gradient, Model, Prompt, Reply, Result, Sequence, Weights, gradient, sampler};

/// Names a loaded version; the caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VersionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    /// Only reads the name; see [`Device::check`].
    fn from_str(text: &str) -> Result<Self> {
        let device = match text.to_lowercase().as_str() {
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            text => (text.strip_prefix("cuda:"))
                .and_then(|index| index.parse::<u16>().ok())
                .map(|index| Self::Cuda(index.into())),
        };
        device.ok_or_else(|| {
            Error::Input(format!("`{text}` is not a device: use auto, cpu or cuda:N"))
        })
    }
}

impl Device {
    /// The first GPU if this build can use it, and else the CPU.
    pub fn auto() -> Self {
        Self::Cuda(0).check().unwrap_or(Self::Cpu)
    }

    /// The device, if this build and this machine can use it.
    pub fn check(self) -> Result<Self> {
        match self {
            Self::Cpu => Ok(self),
            Self::Cuda(_) if !cfg!(feature = "cuda") => Err(not_built_for(self)),
            Self::Cuda(index) => gpu(index).map(|_| self),
        }
    }
}

fn not_built_for(device: Device) -> Error {
    Error::Input(format!(
        "this build cannot use {device}; build it with `--features cuda`"
    ))
}

fn gpu(index: usize) -> Result<candle_core::Device> {
    candle_core::Device::new_cuda(index)
        .map_err(|error| Error::Input(format!("cannot use cuda:{index}: {error}")))
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// Bounds on working memory. They are fixed numbers, never read off free memory, because the
/// chunks decide the order in which a gradient is summed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// KV cache slots in one sampling batch, beyond its first sequence.
    pub batch_tokens: usize,
    /// Tokens in one chunk of the update, beyond its first sequence.
    pub chunk_tokens: usize,
    /// Keep only each block's input, and run the block again in the backward pass.
    pub recompute: bool,
}

impl Limits {
    pub fn default_for(device: Device) -> Self {
        let (batch_tokens, chunk_tokens) = match device {
            Device::Cpu => (8192, 512),
            Device::Cuda(_) => (16384, 4096),
        };
        Self {
            batch_tokens,
            chunk_tokens,
            recompute: false,
        }
    }
}

/// All tensor work on one device. On a GPU it must stay on the thread that made it, because candle
/// gives each thread its own stream.
pub struct Backbone {
    work: Box<dyn Work>,
    limits: Limits,
}

impl Backbone {
    pub fn new(device: Device, limits: Limits) -> Result<Self> {
        Ok(match device {
            Device::Cpu => Self::with(Tuned(Isa::available()[0]), limits),
            Device::Cuda(index) => Self::with(Plain::on_gpu(gpu(index)?), limits),
        })
    }

    pub(crate) fn with<K: Kernels>(kernels: K, limits: Limits) -> Self {
        let work = Box::new(Resident {
            kernels,
            bases: Vec::new(),
            versions: HashMap::new(),
        });
        Self { work, limits }
    }

    /// Makes `weights` usable as `id`. A model's base is loaded when a version first needs it, and
    /// then serves every version that is given the same `Arc`.
    pub fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()> {
        self.work.load(id, model, weights)
    }

    pub fn unload(&mut self, id: VersionId) {
        self.work.unload(id);
    }

    /// How many whole sets of a model's weights the device holds.
    #[cfg(test)]
    pub(crate) fn networks(&self) -> usize {
        self.work.networks()
    }

    /// The replies to each prompt. A reply depends on its version, ids, settings and seed, and
    /// beyond rounding on a GPU, not on what else is in the batch.
    pub fn sample(&mut self, prompts: &[Prompt]) -> Result<Vec<Vec<Reply>>> {
        self.work.sample(prompts, self.limits)
    }

    pub fn gradient(&mut self, id: VersionId, sequences: &[Sequence]) -> Result<Gradient> {
        self.work.evaluate(id, sequences, self.limits, true)
    }

    /// The log-probability of each token of each sequence.
    pub fn score(&mut self, id: VersionId, sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        Ok(self
            .work
            .evaluate(id, sequences, self.limits, false)?
            .logprobs)
    }
}

/// [`Resident`], with its choice of kernels hidden.
trait Work {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()>;
    fn unload(&mut self, id: VersionId);
    #[cfg(test)]
    fn networks(&self) -> usize;
    fn sample(&self, prompts: &[Prompt], limits: Limits) -> Result<Vec<Vec<Reply>>>;
    fn evaluate(
        &self,
        id: VersionId,
        sequences: &[Sequence],
        limits: Limits,
        differentiate: bool,
    ) -> Result<Gradient>;
}

struct Resident<K: Kernels> {
    kernels: K,
    bases: Vec<Arc<Network<K>>>,
    versions: HashMap<VersionId, Loaded<K>>,
}

impl<K: Kernels> Resident<K> {
    fn base(&mut self, model: &Arc<Model>) -> Result<Arc<Network<K>>> {
        if let Some(base) = self
            .bases
            .iter()
            .find(|base| Arc::ptr_eq(&base.model, model))
        {
            return Ok(base.clone());
        }
        let base = Arc::new(Network::new(&self.kernels, model, &model.checkpoint()?)?);
        self.bases.push(base.clone());
        Ok(base)
    }

    fn version(&self, id: VersionId) -> Result<&Loaded<K>> {
        (self.versions.get(&id)).ok_or_else(|| Error::Failure(format!("{id:?} is not loaded")))
    }
}

impl<K: Kernels> Work for Resident<K> {
    fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()> {
        let Weights { kind, tensors } = weights;
        let network = match kind {
            Kind::Full => Arc::new(Network::new(
                &self.kernels,
                model,
                &Checkpoint::Held(tensors.clone()),
            )?),
            _ => self.base(model)?.under(&self.kernels, tensors)?,
        };
        let adapter = match *kind {
            Kind::Lora { rank, alpha } => Some(Adapter::new(
                &self.kernels,
                model.config.layers,
                tensors,
                alpha / rank as f64,
            )?),
            _ => None,
        };
        self.versions.insert(
            id,
            Loaded {
                network,
                adapter,
                owns_network: *kind == Kind::Full,
            },
        );
        Ok(())
    }

    fn unload(&mut self, id: VersionId) {
        self.versions.remove(&id);
    }

    #[cfg(test)]
    fn networks(&self) -> usize {
        self.bases.len() + self.versions.values().filter(|v| v.owns_network).count()
    }

    fn sample(&self, prompts: &[Prompt], limits: Limits) -> Result<Vec<Vec<Reply>>> {
        // The order of the groups, which is that of their addresses, changes no reply.
        let mut groups = BTreeMap::new();
        for (index, prompt) in prompts.iter().enumerate() {
            let Loaded {
                network, adapter, ..
            } = self.version(prompt.version)?;
            let (_, indices, prompts) =
                groups
                    .entry(Arc::as_ptr(network))
                    .or_insert((&**network, Vec::new(), Vec::new()));
            indices.push(index);
            prompts.push((prompt, adapter.as_ref()));
        }
        let mut all = vec![Vec::new(); prompts.len()];
        for (network, indices, prompts) in groups.into_values() {
            let replies = sampler::sample(&self.kernels, network, &prompts, limits.batch_tokens)?;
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
        limits: Limits,
        differentiate: bool,
    ) -> Result<Gradient> {
        gradient::evaluate(
            &self.kernels,
            self.version(id)?,
            sequences,
            limits,
            differentiate,
        )
    }
}
