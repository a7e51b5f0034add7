//! One worker, wherever it runs.

use std::sync::Arc;

use actix::Addr;
use coevo_backbone::{Job, JobOutput, Notice};

use super::local::{LocalWorker, RunJob};
use super::ray::Cluster;
use super::version::Version;
use crate::{BatchLimits, Device, Error, Result, ask};

/// A backbone on one device, in this process or on a cluster.
#[derive(Clone)]
pub struct Worker {
    location: Location,
    pub(super) device: Device,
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
    pub fn local(device: Device, limits: BatchLimits) -> Self {
        Self {
            location: Location::Local(LocalWorker::start(device, limits)),
            device,
            limits,
            warn: Arc::new(|_| ()),
        }
    }

    pub fn on_ray(
        cluster: Arc<Cluster>,
        index: usize,
        device: Device,
        limits: BatchLimits,
    ) -> Self {
        Self {
            location: Location::Ray { cluster, index },
            device,
            limits,
            warn: Arc::new(|_| ()),
        }
    }

    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let warn = Arc::new(warn);
        Self { warn, ..self }
    }

    pub(super) async fn run(&self, job: Job, versions: Vec<Arc<Version>>) -> Result<JobOutput> {
        let done = match &self.location {
            Location::Local(actor) => ask(actor, RunJob(job, versions)).await,
            Location::Ray { cluster, index } => {
                cluster
                    .run(*index, (self.device, self.limits), job, &versions)
                    .await
            }
        };
        let output = done.map_err(|error| advise(error, self.device))?;
        for notice in &output.notices {
            (self.warn)(&describe(notice, self.device));
        }
        Ok(output)
    }
}

fn describe(notice: &Notice, device: Device) -> String {
    match notice {
        Notice::Lowered(limits) => format!(
            "{device} ran out of memory, so it goes on with `train.batch_tokens` = {}, \
             `train.chunk_tokens` = {} and `train.recompute` = {}",
            limits.batch_tokens, limits.chunk_tokens, limits.recompute
        ),
        Notice::NoBf16 => format!(
            "{device} has no bf16, so it computes in f32, which is slower and takes twice the memory"
        ),
    }
}

/// By the time that running out of memory is an error, the device has tried smaller batches.
fn advise(error: Error, device: Device) -> Error {
    match error {
        Error::OutOfMemory => Error::Failure(format!(
            "{device} has too little free memory for the weights and one sequence. Use a smaller \
             model, shorter prompts, LoRA in place of full copies, or another `device` for one of \
             the models"
        )),
        error => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_gets_advice_and_nothing_else_does() {
        let text = |error| advise(error, Device::Cuda(1)).to_string();
        assert!(text(Error::OutOfMemory).starts_with("cuda:1 has too little free memory"));
        assert_eq!(text(Error::Failure("other".into())), "other");
    }
}
