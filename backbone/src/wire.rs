//! A backbone at the other end of a pipe.
//!
//! Each message is a frame: its length in 8 little-endian bytes, and then that many. The worker writes
//! [`GREETING`], and then reads orders and answers each job. Both are in postcard's encoding.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::{
    Backbone, Device, Done, Error, Job, Limits, Model, Origin, Result, VersionId, Weights,
};

/// The number must rise with any change to the types that cross the pipe, or to their meaning.
pub const GREETING: &str = concat!("coevo ", env!("CARGO_PKG_VERSION"), " (protocol 2)");

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// A model that versions can name by this number. Its files must have these hashes.
    Open {
        model: u64,
        origin: Origin,
        sha256: BTreeMap<String, String>,
    },
    /// Takes effect with the next job, whose answer has any error.
    Load {
        id: VersionId,
        model: u64,
        weights: Weights,
    },
    /// A job, after dropping the versions that are not in `keep`.
    Run {
        device: Device,
        limits: Limits,
        keep: BTreeSet<VersionId>,
        job: Job,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub done: Result<Done>,
    /// How long the backbone computed.
    pub seconds: f64,
}

fn garbled(error: impl std::fmt::Display) -> Error {
    Error::Failure(format!(
        "the pipe between a worker and its driver failed: {error}"
    ))
}

impl Order {
    pub fn open(number: u64, model: &Model) -> Result<Self> {
        Ok(Self::Open {
            model: number,
            origin: model.origin(),
            sha256: model.provenance()?.sha256,
        })
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_allocvec(self).map_err(garbled)
    }
}

impl Answer {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(garbled)
    }
}

#[derive(Default)]
struct Worker {
    backbone: Option<Backbone>,
    models: BTreeMap<u64, Result<Arc<Model>>>,
    arrived: Vec<(VersionId, u64, Weights)>,
    loaded: BTreeSet<VersionId>,
}

fn open(origin: &Origin, sha256: &BTreeMap<String, String>) -> Result<Arc<Model>> {
    let model = Model::open(origin, Arc::new(|_, _, _| ()))?;
    let own = model.provenance()?.sha256;
    match own
        .keys()
        .chain(sha256.keys())
        .find(|name| own.get(*name) != sha256.get(*name))
    {
        Some(name) => Err(Error::Input(format!(
            "{}: its {name} is not the driver's",
            model.source().unwrap_or_default()
        ))),
        None => Ok(Arc::new(model)),
    }
}

impl Worker {
    fn obey(&mut self, order: Order) -> Option<Answer> {
        match order {
            Order::Open {
                model,
                origin,
                sha256,
            } => drop(self.models.insert(model, open(&origin, &sha256))),
            Order::Load { id, model, weights } => self.arrived.push((id, model, weights)),
            Order::Run {
                device,
                limits,
                keep,
                job,
            } => {
                let start = Instant::now();
                let done = self
                    .prepare(device, limits, &keep)
                    .and_then(|backbone| backbone.run(&job));
                return Some(Answer {
                    done,
                    seconds: start.elapsed().as_secs_f64(),
                });
            }
        }
        None
    }

    fn prepare(
        &mut self,
        device: Device,
        limits: Limits,
        keep: &BTreeSet<VersionId>,
    ) -> Result<&mut Backbone> {
        let backbone = match &mut self.backbone {
            Some(backbone) => backbone,
            none => none.insert(Backbone::new(device, limits)?),
        };
        self.loaded
            .extract_if(.., |id| !keep.contains(id))
            .for_each(|id| backbone.unload(id));
        // One that fails stays, so that every later job is told the cause too.
        while let Some((id, model, weights)) = self.arrived.last() {
            let model = self
                .models
                .get(model)
                .ok_or_else(|| garbled("a version came before its model"))?;
            backbone.load(*id, &model.clone()?, weights)?;
            self.loaded.insert(*id);
            self.arrived.pop();
        }
        Ok(backbone)
    }
}

fn read_frame(input: &mut dyn Read) -> std::io::Result<Vec<u8>> {
    let (mut length, mut frame) = ([0; 8], Vec::new());
    input.read_exact(&mut length)?;
    input
        .take(u64::from_le_bytes(length))
        .read_to_end(&mut frame)?;
    Ok(frame)
}

/// Serves orders on standard input. When that ends, so does the process, even in the middle of a job:
/// nobody is left to take the answer.
pub fn serve() -> Result<()> {
    let write = |frame: &[u8]| {
        let mut output = std::io::stdout().lock();
        output.write_all(&(frame.len() as u64).to_le_bytes())?;
        output.write_all(frame).and_then(|()| output.flush())
    };
    write(GREETING.as_bytes()).map_err(garbled)?;
    let (sender, frames) = crossbeam::channel::unbounded();
    std::thread::spawn(move || {
        while read_frame(&mut std::io::stdin()).is_ok_and(|frame| sender.send(frame).is_ok()) {}
        std::process::exit(0)
    });
    let mut worker = Worker::default();
    for frame in frames {
        if let Some(answer) = worker.obey(postcard::from_bytes(&frame).map_err(garbled)?) {
            write(&postcard::to_allocvec(&answer).map_err(garbled)?).map_err(garbled)?;
        }
    }
    Ok(())
}

/// Named f32 tensors on the host, for serde.
pub(crate) mod tensors {
    use candle_core::{Device, Tensor};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use crate::weights::Tensors;

    pub fn serialize<S: Serializer>(tensors: &Tensors, serializer: S) -> Result<S::Ok, S::Error> {
        let flat = tensors.iter().map(|(name, tensor)| {
            Ok((name, tensor.dims(), tensor.flatten_all()?.to_vec1::<f32>()?))
        });
        flat.collect::<candle_core::Result<Vec<_>>>()
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tensors, D::Error> {
        let flat = Vec::<(String, Vec<usize>, Vec<f32>)>::deserialize(deserializer)?.into_iter();
        let tensors = flat.map(|(name, shape, values)| {
            Ok((name, Tensor::from_vec(values, shape, &Device::Cpu)?))
        });
        tensors
            .collect::<candle_core::Result<_>>()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_is_told_why_its_version_did_not_load() {
        let (mut worker, id) = (Worker::default(), VersionId(7));
        worker.obey(Order::Open {
            model: 0,
            origin: Origin::Folder("absent".into()),
            sha256: BTreeMap::new(),
        });
        worker.obey(Order::Load {
            id,
            model: 0,
            weights: Weights::base(),
        });
        for _ in 0..2 {
            let answer = worker.obey(Order::Run {
                device: Device::Cpu,
                limits: Limits::default_for(Device::Cpu),
                keep: [id].into(),
                job: Job::Score(id, Vec::new()),
            });
            let error = answer.unwrap().done.err().unwrap();
            assert_eq!(error.to_string(), "absent has no config.json");
        }
    }
}
