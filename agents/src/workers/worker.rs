//! One worker, wherever it runs.

use std::sync::Arc;

use actix::Addr;
use coevo_backbone::{Job, JobOutput, Notice};

use super::local::{LocalWorker, RunJob};
use super::ray::{Cluster, HeldGradient};
use super::version::Version;
use crate::{BatchLimits, Devices, Error, Result, ask};

/// A backbone on one device or split among several, in this process or on a cluster.
#[derive(Clone)]
pub struct Worker {
    location: Location,
    pub(super) devices: Devices,
    pub(super) limits: BatchLimits,
    warn: Warn,
}

type Warn = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone)]
enum Location {
    Local(Addr<LocalWorker>),
    Ray { cluster: Arc<Cluster>, index: usize },
}

impl Worker {
    pub fn local(devices: Devices, limits: BatchLimits) -> Self {
        Self {
            location: Location::Local(LocalWorker::start(devices.clone(), limits)),
            devices,
            limits,
            warn: Arc::new(|_| ()),
        }
    }

    pub fn on_ray(
        cluster: Arc<Cluster>,
        index: usize,
        devices: Devices,
        limits: BatchLimits,
    ) -> Self {
        Self {
            location: Location::Ray { cluster, index },
            devices,
            limits,
            warn: Arc::new(|_| ()),
        }
    }

    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let warn = Arc::new(warn);
        Self { warn, ..self }
    }

    /// On a cluster, the output lacks its gradient's tensors.
    pub(super) async fn run(
        &self,
        job: Job,
        versions: Vec<Arc<Version>>,
    ) -> Result<(JobOutput, Option<HeldGradient>)> {
        let done = match &self.location {
            Location::Local(actor) => ask(actor, RunJob(job, versions))
                .await
                .map(|output| (output, None)),
            Location::Ray { cluster, index } => {
                cluster
                    .run(*index, (self.devices.clone(), self.limits), job, &versions)
                    .await
            }
        };
        let (output, held) = done.map_err(|error| advise(error, &self.devices))?;
        for notice in &output.notices {
            (self.warn)(&describe(notice, &self.devices));
        }
        Ok((output, held))
    }
}

fn describe(notice: &Notice, devices: &Devices) -> String {
    match notice {
        Notice::Lowered(limits) => format!(
            "{devices} ran out of memory, so it goes on with `train.batch_tokens` = {}, \
             `train.chunk_tokens` = {} and `train.recompute` = {}",
            limits.batch_tokens, limits.chunk_tokens, limits.recompute
        ),
        Notice::NoBf16 => format!(
            "{devices} has no bf16, so it computes in f32, which is slower and takes twice the memory"
        ),
    }
}

/// By the time that running out of memory is an error, the device has tried smaller batches.
fn advise(error: Error, devices: &Devices) -> Error {
    match error {
        Error::OutOfMemory => Error::Failure(format!(
            "{devices} has too little free memory for the weights and one sequence. Use a smaller \
             model, shorter prompts, LoRA in place of full copies, another `device` for one of \
             the models, or more GPUs for each worker, as in `--device cuda:0+cuda:1`"
        )),
        error => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_gets_advice_and_nothing_else_does() {
        let text = |error| advise(error, &crate::Device::Cuda(1).into()).to_string();
        assert!(text(Error::OutOfMemory).starts_with("cuda:1 has too little free memory"));
        assert_eq!(text(Error::Failure("other".into())), "other");
    }
}
