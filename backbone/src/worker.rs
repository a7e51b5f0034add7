//! A worker process, which runs a [`Backbone`] for a driver at the other end of a pipe.
//!
//! Each message is a frame: its length as 8 little-endian bytes, and then its content. The worker
//! first writes [`HANDSHAKE`]. Then it reads requests and writes a response to each job, both in
//! postcard's encoding. A frame with the tensors of the job's gradient follows each response.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::backbone::{Backbone, Job, JobOutput};
use crate::device::{BatchLimits, Devices};
use crate::model::{Model, ModelSource, Quantization};
use crate::weights::{VersionId, Weights};
use crate::{Error, Result};

/// Raise the protocol number with any change to the types that cross the pipe, or to their meaning.
pub const HANDSHAKE: &str = concat!("coevo ", env!("CARGO_PKG_VERSION"), " (protocol 8)");

#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Opens a model, which later requests refer to by this number. Its files must have these
    /// hashes.
    Open {
        model: u64,
        origin: ModelSource,
        quantization: Option<Quantization>,
        sha256: BTreeMap<String, String>,
    },
    /// Loads a version when the next job arrives. Any error is reported in that job's response.
    Load {
        id: VersionId,
        model: u64,
        weights: Weights,
    },
    /// Unloads the versions that are not in `keep`, and then runs a job.
    Run {
        devices: Devices,
        limits: BatchLimits,
        keep: BTreeSet<VersionId>,
        job: Job,
    },
}

#[derive(Serialize, Deserialize)]
pub struct WorkerResponse {
    pub output: Result<JobOutput>,
    /// How long the backbone computed.
    pub seconds: f64,
}

fn pipe_error(error: impl std::fmt::Display) -> Error {
    Error::Failure(format!(
        "the pipe between a worker and its driver failed: {error}"
    ))
}

impl WorkerRequest {
    pub fn open(number: u64, model: &Model) -> Result<Self> {
        Ok(Self::Open {
            model: number,
            origin: model.pinned_source(),
            quantization: model.quantization,
            sha256: model.provenance()?.sha256,
        })
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_allocvec(self).map_err(pipe_error)
    }
}

impl WorkerResponse {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(pipe_error)
    }
}

#[derive(Default)]
struct Worker {
    backbone: Option<Backbone>,
    models: BTreeMap<u64, Result<Arc<Model>>>,
    /// The versions that wait to be loaded, each with the number of its model.
    pending: Vec<(VersionId, u64, Weights)>,
    loaded: BTreeSet<VersionId>,
}

/// Opens a model, and checks that its files are the same as the driver's.
fn open_model(
    origin: &ModelSource,
    quantization: Option<Quantization>,
    sha256: &BTreeMap<String, String>,
) -> Result<Arc<Model>> {
    let mut model = Model::open(origin, Arc::new(|_, _, _| ()))?;
    model.quantization = quantization;
    let local = model.provenance()?.sha256;
    let mut names = local.keys().chain(sha256.keys());
    match names.find(|name| local.get(*name) != sha256.get(*name)) {
        Some(name) => Err(Error::Input(format!(
            "{}: its {name} is not the driver's",
            model.name_or_path().unwrap_or_default()
        ))),
        None => Ok(Arc::new(model)),
    }
}

impl Worker {
    fn handle(&mut self, request: WorkerRequest) -> Option<WorkerResponse> {
        match request {
            WorkerRequest::Open {
                model,
                origin,
                quantization,
                sha256,
            } => drop(
                self.models
                    .insert(model, open_model(&origin, quantization, &sha256)),
            ),
            WorkerRequest::Load { id, model, weights } => self.pending.push((id, model, weights)),
            WorkerRequest::Run {
                devices,
                limits,
                keep,
                job,
            } => {
                let start = Instant::now();
                let done = self
                    .prepare(&devices, limits, &keep)
                    .and_then(|backbone| backbone.run(&job));
                return Some(WorkerResponse {
                    output: done,
                    seconds: start.elapsed().as_secs_f64(),
                });
            }
        }
        None
    }

    fn prepare(
        &mut self,
        devices: &Devices,
        limits: BatchLimits,
        keep: &BTreeSet<VersionId>,
    ) -> Result<&mut Backbone> {
        let backbone = match &mut self.backbone {
            Some(backbone) => backbone,
            none => none.insert(Backbone::new(devices, limits)?),
        };
        self.loaded
            .extract_if(.., |id| !keep.contains(id))
            .for_each(|id| backbone.unload(id));
        // A version that fails to load stays in the list, so that every later job reports the
        // cause.
        while let Some((id, model, weights)) = self.pending.last() {
            let model = self
                .models
                .get(model)
                .ok_or_else(|| pipe_error("a version came before its model"))?;
            backbone.load(*id, &model.clone()?, weights)?;
            self.loaded.insert(*id);
            self.pending.pop();
        }
        Ok(backbone)
    }
}

fn read_frame(input: &mut dyn Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut frame = Vec::new();
    input
        .take(u64::from_le_bytes(length))
        .read_to_end(&mut frame)?;
    Ok(frame)
}

fn write_frame(frame: &[u8]) -> std::io::Result<()> {
    let mut output = std::io::stdout().lock();
    output.write_all(&(frame.len() as u64).to_le_bytes())?;
    output.write_all(frame)?;
    output.flush()
}

/// Serves requests from standard input. When that closes, the process exits even in the middle of a
/// job, because nobody is left to read the response.
pub fn serve() -> Result<()> {
    write_frame(HANDSHAKE.as_bytes()).map_err(pipe_error)?;
    let (sender, frames) = crossbeam::channel::unbounded();
    std::thread::spawn(move || {
        while read_frame(&mut std::io::stdin()).is_ok_and(|frame| sender.send(frame).is_ok()) {}
        std::process::exit(0)
    });
    let mut worker = Worker::default();
    for frame in frames {
        if let Some(mut response) = worker.handle(postcard::from_bytes(&frame).map_err(pipe_error)?)
        {
            let output = response.output.as_mut();
            let gradient = output.map_or(Ok(Vec::new()), |output| output.gradient.take_bytes())?;
            write_frame(&postcard::to_allocvec(&response).map_err(pipe_error)?)
                .and_then(|()| write_frame(&gradient))
                .map_err(pipe_error)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn every_job_is_told_why_its_version_did_not_load() {
        let mut worker = Worker::default();
        let id = VersionId(7);
        worker.handle(WorkerRequest::Open {
            model: 0,
            origin: ModelSource::Folder("absent".into()),
            quantization: None,
            sha256: BTreeMap::new(),
        });
        worker.handle(WorkerRequest::Load {
            id,
            model: 0,
            weights: Weights::base(),
        });
        for _ in 0..2 {
            let response = worker.handle(WorkerRequest::Run {
                devices: Device::Cpu.into(),
                limits: BatchLimits::default_for(Device::Cpu),
                keep: [id].into(),
                job: Job::Score(id, Vec::new()),
            });
            let error = response.unwrap().output.err().unwrap();
            assert_eq!(error.to_string(), "absent has no config.json");
        }
    }
}
