//! The crate's entry point: devices with versions loaded on them, and the jobs that they run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::device::{BatchLimits, Device, Devices, open_gpu};
use crate::kernels::gpu::{Gpu, Precision};
use crate::kernels::{CpuKernels, CudaKernels, Kernels};
use crate::model::Model;
use crate::runner::{ModelRunner, Runner};
use crate::sample::{Reply, SampleRequest};
use crate::self_check::compare_with_cpu;
use crate::train::{Gradient, Mode, Sequence};
use crate::transformer::divide_layers;
use crate::weights::{VersionId, Weights};
use crate::{Error, Result};

/// A call to a [`Backbone`] as plain data, which can be sent to another thread or process.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Sample(Vec<SampleRequest>),
    Score(VersionId, Vec<Sequence>),
    Gradient(VersionId, Vec<Sequence>),
    /// On a GPU, what is in the KV cache changes the rounding of the next replies.
    EmptyCache,
}

/// Something about a GPU that the user should hear.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// It ran out of memory, and now has these limits.
    Lowered(BatchLimits),
    NoBf16,
}

/// The result of a job. The parts that the job did not ask for are empty.
#[derive(Default, Serialize, Deserialize)]
pub struct JobOutput {
    pub replies: Vec<Vec<Reply>>,
    /// After [`Job::Score`], this has only the log-probabilities.
    pub gradient: Gradient,
    pub notices: Vec<Notice>,
}

/// Does all the tensor work on one device, or on several that each hold some of a model's layers.
pub struct Backbone {
    runner: Box<dyn Runner>,
    limits: BatchLimits,
    gpus: Vec<Arc<Gpu>>,
    /// The models that the limits have been fitted to.
    fitted: Vec<Arc<Model>>,
    /// For the next job's output.
    notices: Vec<Notice>,
}

impl Backbone {
    /// A GPU must first agree with the CPU on a small model.
    pub fn new(devices: &Devices, limits: BatchLimits) -> Result<Self> {
        let mut gpus = Vec::new();
        for &device in devices.each() {
            if let Device::Cuda(index) = device {
                let gpu = open_gpu(index)?;
                compare_with_cpu(&gpu, device)?;
                gpus.push(gpu);
            }
        }
        if gpus.is_empty() {
            let kernels = vec![CpuKernels::fastest(); devices.each().len()];
            return Ok(Self::with_kernels(kernels, limits));
        }
        let lacks_bf16 = gpus.iter().any(|gpu| gpu.precision == Precision::F32);
        Ok(Self {
            notices: Vec::from_iter(lacks_bf16.then_some(Notice::NoBf16)),
            ..Self::on_gpus(&gpus, limits)
        })
    }

    pub(crate) fn on_gpus(gpus: &[Arc<Gpu>], limits: BatchLimits) -> Self {
        Self {
            gpus: gpus.to_vec(),
            ..Self::with_kernels(gpus.iter().cloned().map(CudaKernels).collect(), limits)
        }
    }

    pub(crate) fn with_kernels(devices: Vec<impl Kernels>, limits: BatchLimits) -> Self {
        Self {
            runner: Box::new(ModelRunner::new(devices, limits.activation_bytes)),
            limits,
            gpus: Vec::new(),
            fitted: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// Makes `weights` usable as `id`. A model's base weights are loaded when a version first needs
    /// them, and are then shared by every version that is given the same `Arc`.
    pub fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()> {
        match self.runner.load(id, model, weights) {
            Err(Error::OutOfMemory) => {
                self.make_room()?;
                self.runner.load(id, model, weights)?;
            }
            loaded => loaded?,
        }
        if !self.gpus.is_empty() && !self.fitted.iter().any(|other| Arc::ptr_eq(other, model)) {
            self.make_room()?;
            let shares = divide_layers(&model.config, self.gpus.len());
            for (gpu, layers) in self.gpus.iter().zip(shares) {
                let share = layers.len() as f64 / model.config.num_layers() as f64;
                let memory = model.memory().of_layers(share);
                self.limits = memory.fit(self.limits, gpu.free_bytes()?, gpu.precision);
            }
            self.fitted.push(model.clone());
        }
        Ok(())
    }

    pub fn unload(&mut self, id: VersionId) {
        self.runner.unload(id);
    }

    pub fn run(&mut self, job: &Job) -> Result<JobOutput> {
        let mut output = JobOutput::default();
        match job {
            Job::Sample(requests) => output.replies = self.sample(requests)?,
            Job::Score(id, sequences) => output.gradient.logprobs = self.score(*id, sequences)?,
            Job::Gradient(id, sequences) => output.gradient = self.gradient(*id, sequences)?,
            Job::EmptyCache => self.runner.empty_cache(),
        }
        output.notices = std::mem::take(&mut self.notices);
        Ok(output)
    }

    /// The replies to each request. A reply depends only on its version, prompt, settings and seed.
    /// The rest of the batch does not affect it, except through rounding on a GPU.
    pub fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Vec<Reply>>> {
        self.until_it_fits(self.limits.smaller_batches(), |runner, limits| {
            runner.sample(requests, limits.batch_tokens)
        })
    }

    /// The log-probability of each token of each sequence.
    pub fn score(&mut self, id: VersionId, sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        self.until_it_fits(self.limits.smaller_chunks(), |runner, limits| {
            let scored = runner.evaluate(id, sequences, limits.chunk_tokens, Mode::Score)?;
            Ok(scored.logprobs)
        })
    }

    /// The gradient of the sum of the sequences' losses.
    pub fn gradient(&mut self, id: VersionId, sequences: &[Sequence]) -> Result<Gradient> {
        self.until_it_fits(self.limits.smaller_chunks(), |runner, limits| {
            let recompute = limits.recompute;
            runner.evaluate(
                id,
                sequences,
                limits.chunk_tokens,
                Mode::Gradient { recompute },
            )
        })
    }

    /// Starts a job again with lower limits each time that the device runs out of memory. A job changes
    /// nothing but the KV cache, so nothing is lost. The limits at which it succeeds are kept.
    fn until_it_fits<T>(
        &mut self,
        choices: impl Iterator<Item = BatchLimits>,
        job: impl Fn(&mut dyn Runner, BatchLimits) -> Result<T>,
    ) -> Result<T> {
        // The present limits get a second try, since making room may be enough.
        for limits in [self.limits].into_iter().chain(choices) {
            match job(&mut *self.runner, limits) {
                Err(Error::OutOfMemory) => self.make_room()?,
                done => {
                    if std::mem::replace(&mut self.limits, limits) != limits {
                        self.notices.push(Notice::Lowered(limits));
                    }
                    return done;
                }
            }
        }
        Err(Error::OutOfMemory)
    }

    fn make_room(&mut self) -> Result<()> {
        self.runner.empty_cache();
        Ok(self.gpus.iter().try_for_each(|gpu| gpu.free_unused())?)
    }
}
