//! One worker, wherever it runs.

use std::sync::Arc;

use actix::Addr;
use coevo_backbone::{Job, JobOutput};

use super::local::{LocalWorker, RunJob};
use super::ray::Cluster;
use super::version::Version;
use crate::{BatchLimits, Device, Error, Result, ask};

/// A backbone on one device, in this process or on a cluster.
#[derive(Clone)]
pub struct Worker {
    location: Location,
    pub(super) device: Device,
    limits: BatchLimits,
}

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
        }
    }

    pub(super) async fn run(&self, job: Job, versions: Vec<Arc<Version>>) -> Result<JobOutput> {
        let sampling = matches!(job, Job::Sample(_));
        let done = match &self.location {
            Location::Local(actor) => ask(actor, RunJob(job, versions)).await,
            Location::Ray { cluster, index } => {
                cluster
                    .run(*index, (self.device, self.limits), job, &versions)
                    .await
            }
        };
        done.map_err(|error| advise(error, self.device, self.limits, sampling))
    }
}

/// Says which setting to lower when a device runs out of memory.
fn advise(error: Error, device: Device, limits: BatchLimits, sampling: bool) -> Error {
    let advice = match error {
        Error::OutOfMemory if sampling => format!(
            "sampling: set `train.batch_tokens` below {}",
            limits.batch_tokens
        ),
        Error::OutOfMemory => format!(
            "updating: set `train.chunk_tokens` below {}, or `train.recompute = true`",
            limits.chunk_tokens
        ),
        error => return error,
    };
    Error::Failure(format!(
        "{device} ran out of memory while {advice}. If the weights alone do not fit, use a smaller model, LoRA in place of full copies, or another `device` for one of the models"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_gets_advice_and_nothing_else_does() {
        let device = Device::Cuda(1);
        let text = |error, sampling| {
            advise(error, device, BatchLimits::default_for(device), sampling).to_string()
        };
        assert!(text(Error::OutOfMemory, true).starts_with(
            "cuda:1 ran out of memory while sampling: set `train.batch_tokens` below 16384"
        ));
        assert!(text(Error::OutOfMemory, false).contains("`train.chunk_tokens` below 4096"));
        assert_eq!(text(Error::Failure("other".into()), true), "other");
    }
}
