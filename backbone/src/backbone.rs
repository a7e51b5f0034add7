//! The crate's entry point: a device with versions loaded on it, and the jobs that it runs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::device::{BatchLimits, Device, open_gpu};
use crate::kernels::{CpuKernels, GenericKernels, Kernels};
use crate::model::Model;
use crate::runner::{ModelRunner, Runner};
use crate::sample::{Reply, SampleRequest};
use crate::train::{Gradient, Mode, Sequence};
use crate::weights::{VersionId, Weights};

/// A call to a [`Backbone`] as plain data, which can be sent to another thread or process.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Sample(Vec<SampleRequest>),
    Score(VersionId, Vec<Sequence>),
    Gradient(VersionId, Vec<Sequence>),
}

/// The result of a job. The parts that the job did not ask for are empty.
#[derive(Default, Serialize, Deserialize)]
pub struct JobOutput {
    pub replies: Vec<Vec<Reply>>,
    /// After [`Job::Score`], this has only the log-probabilities.
    pub gradient: Gradient,
}

/// Does all the tensor work on one device. On a GPU it must stay on the thread that made it,
/// because candle gives each thread its own stream.
pub struct Backbone {
    runner: Box<dyn Runner>,
    limits: BatchLimits,
}

impl Backbone {
    pub fn new(device: Device, limits: BatchLimits) -> Result<Self> {
        Ok(match device {
            Device::Cpu => Self::with_kernels(CpuKernels::fastest(), limits),
            Device::Cuda(index) => {
                Self::with_kernels(GenericKernels::on_gpu(open_gpu(index)?), limits)
            }
        })
    }

    pub(crate) fn with_kernels(kernels: impl Kernels, limits: BatchLimits) -> Self {
        Self {
            runner: Box::new(ModelRunner::new(kernels, limits.activation_bytes)),
            limits,
        }
    }

    /// Makes `weights` usable as `id`. A model's base weights are loaded when a version first needs
    /// them, and are then shared by every version that is given the same `Arc`.
    pub fn load(&mut self, id: VersionId, model: &Arc<Model>, weights: &Weights) -> Result<()> {
        self.runner.load(id, model, weights)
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
        }
        Ok(output)
    }

    /// The replies to each request. A reply depends only on its version, prompt, settings and seed.
    /// The rest of the batch does not affect it, except through rounding on a GPU.
    pub fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Vec<Reply>>> {
        self.runner.sample(requests, self.limits.batch_tokens)
    }

    /// The log-probability of each token of each sequence.
    pub fn score(&mut self, id: VersionId, sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        let scored = self
            .runner
            .evaluate(id, sequences, self.limits.chunk_tokens, Mode::Score)?;
        Ok(scored.logprobs)
    }

    /// The gradient of the sum of the sequences' losses.
    pub fn gradient(&mut self, id: VersionId, sequences: &[Sequence]) -> Result<Gradient> {
        let mode = Mode::Gradient {
            recompute: self.limits.recompute,
        };
        self.runner
            .evaluate(id, sequences, self.limits.chunk_tokens, mode)
    }
}
