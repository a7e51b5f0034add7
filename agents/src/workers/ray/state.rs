//! What the driver knows of a cluster: what is in Ray's object store, and which jobs are under way.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use coevo_backbone::{FlatGradient, Job, VersionId, WorkerRequest};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::bridge::{BridgeEvent, Request};
use crate::workers::version::Version;
use crate::{BatchLimits, Devices, Error, Model, Result};

/// What has happened on the cluster since this was last taken.
#[derive(Default)]
pub struct ClusterStats {
    pub sent_bytes: usize,
    pub received_bytes: usize,
    /// The time that each worker spent on jobs, by its index.
    pub busy_seconds: BTreeMap<usize, f64>,
    /// A message for each time that a worker was lost and its job was done again.
    pub lost_workers: Vec<String>,
    /// How long it took from the last share of each gradient to their sum.
    pub sum_seconds: f64,
}

pub(super) struct FinishedJob {
    pub id: u64,
    /// This is not the worker that was asked, if that one was lost.
    pub worker: usize,
    pub response: Vec<u8>,
}

/// A version that is in the object store.
struct StoredVersion {
    version: Weak<Version>,
    is_snapshot: Arc<AtomicBool>,
}

impl StoredVersion {
    fn is_in_use(&self) -> bool {
        self.version.strong_count() > 0
    }
}

type WarningCallback = Box<dyn Fn(&str) + Send>;

#[derive(Default)]
pub(super) struct State {
    /// The queue of messages to the bridge. It is `None` once the cluster is closed.
    pub requests: Option<mpsc::UnboundedSender<Request>>,
    pub stats: ClusterStats,
    pub on_warning: Option<WarningCallback>,
    /// The first failure, which every later job also gets.
    pub failure: Option<Error>,
    /// The models in the object store. Workers know each by its index here.
    models: Vec<Arc<Model>>,
    versions: BTreeMap<VersionId, StoredVersion>,
    last_job_id: u64,
    pending_jobs: HashMap<u64, oneshot::Sender<FinishedJob>>,
    pending_sums: HashMap<u64, (FlatGradient, oneshot::Sender<FlatGradient>)>,
}

impl State {
    pub fn new(requests: mpsc::UnboundedSender<Request>) -> Self {
        Self {
            requests: Some(requests),
            ..Self::default()
        }
    }

    /// Sends a job that uses `versions` to a worker. The returned channel closes if the cluster fails.
    pub fn submit(
        &mut self,
        worker: usize,
        (devices, limits): (Devices, BatchLimits),
        job: Job,
        versions: &[Arc<Version>],
    ) -> Result<oneshot::Receiver<FinishedJob>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.drop_unused_versions();
        // A worker loads these objects in order, and needs a model before any version of it.
        let mut needs = Vec::new();
        for version in versions {
            let model = self.store_model(&version.model)?;
            self.store_version(version, model)?;
            needs.extend([model_name(model), version_name(version.id)]);
        }
        let keep = self.versions_in_use();
        let mut keep_names: Vec<_> = (0..self.models.len()).map(model_name).collect();
        keep_names.extend(keep.iter().copied().map(version_name));

        self.last_job_id += 1;
        let id = self.last_job_id;
        let (sender, receiver) = oneshot::channel();
        self.pending_jobs.insert(id, sender);
        let header = json!({"job": id, "worker": worker, "needs": needs, "keep": keep_names});
        let run = WorkerRequest::Run {
            devices,
            limits,
            keep,
            job,
        };
        self.send(header, run.encode()?);
        Ok(receiver)
    }

    /// Asks for the sum of these jobs' gradients, in their order.
    pub fn sum(&mut self, jobs: &[u64]) -> Result<oneshot::Receiver<FlatGradient>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.last_job_id += 1;
        let id = self.last_job_id;
        let (sender, receiver) = oneshot::channel();
        self.pending_sums
            .insert(id, (FlatGradient::default(), sender));
        self.send(json!({"sum": id, "jobs": jobs}), Vec::new());
        Ok(receiver)
    }

    pub fn handle(&mut self, event: BridgeEvent, payload: Vec<u8>) {
        self.stats.received_bytes += payload.len();
        match event {
            BridgeEvent::Done(id, worker) => {
                if let Some(sender) = self.pending_jobs.remove(&id) {
                    // Nobody is waiting any more if the job's step was dropped.
                    let _ = sender.send(FinishedJob {
                        id,
                        worker,
                        response: payload,
                    });
                }
            }
            BridgeEvent::Term(id) => {
                if let Some((sum, _)) = self.pending_sums.get_mut(&id) {
                    sum.add(&payload);
                }
            }
            BridgeEvent::Summed(id) => {
                if let Some((sum, sender)) = self.pending_sums.remove(&id) {
                    let _ = sender.send(sum);
                }
            }
            BridgeEvent::Warning(message) => self.warn(&message),
            BridgeEvent::Lost(message) => {
                self.warn(&message);
                self.stats.lost_workers.push(message);
            }
            BridgeEvent::Failed(cause) | BridgeEvent::Refused(cause) => {
                self.fail(Error::Failure(cause));
            }
            BridgeEvent::Ready(_) => {}
        }
    }

    /// Fails every pending job, and every later one.
    pub fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
        self.pending_jobs.clear();
        self.pending_sums.clear();
    }

    fn warn(&self, message: &str) {
        if let Some(callback) = &self.on_warning {
            callback(message);
        }
    }

    /// Puts the model in the object store unless it is there, and returns its index.
    fn store_model(&mut self, model: &Arc<Model>) -> Result<usize> {
        let is_same = |stored| Arc::ptr_eq(stored, model);
        if let Some(index) = self.models.iter().position(is_same) {
            return Ok(index);
        }
        let index = self.models.len();
        let open = WorkerRequest::open(index as u64, model)?;
        self.send(json!({"put": model_name(index)}), open.encode()?);
        self.models.push(model.clone());
        Ok(index)
    }

    /// Puts the version in the object store unless it is there.
    fn store_version(&mut self, version: &Arc<Version>, model: usize) -> Result<()> {
        // The entry is always replaced, because a snapshot that was loaded again is a new `Version`
        // with the old id.
        let stored = StoredVersion {
            version: Arc::downgrade(version),
            is_snapshot: version.is_snapshot.clone(),
        };
        if self.versions.insert(version.id, stored).is_none() {
            let load = WorkerRequest::Load {
                id: version.id,
                model: model as u64,
                weights: version.weights.clone(),
            };
            self.send(json!({"put": version_name(version.id)}), load.encode()?);
        }
        Ok(())
    }

    /// Snapshots stay in the object store, because they may play again.
    fn drop_unused_versions(&mut self) {
        let is_unused = |_: &VersionId, stored: &mut StoredVersion| {
            !stored.is_in_use() && !stored.is_snapshot.load(Ordering::Relaxed)
        };
        let unused: Vec<_> = self.versions.extract_if(.., is_unused).collect();
        for (id, _) in unused {
            self.send(json!({"drop": version_name(id)}), Vec::new());
        }
    }

    fn versions_in_use(&self) -> BTreeSet<VersionId> {
        self.versions
            .iter()
            .filter(|(_, stored)| stored.is_in_use())
            .map(|(&id, _)| id)
            .collect()
    }

    fn send(&mut self, header: Value, payload: Vec<u8>) {
        self.stats.sent_bytes += payload.len();
        if let Some(requests) = &self.requests {
            // If the bridge has ended, the task that reads from it reports why.
            let _ = requests.send(Request { header, payload });
        }
    }
}

fn model_name(index: usize) -> String {
    format!("model {index}")
}

fn version_name(id: VersionId) -> String {
    format!("version {}", id.0)
}
