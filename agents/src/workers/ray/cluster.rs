//! The driver's connection to its workers on a cluster.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use coevo_backbone::{Gradient, Job, JobOutput, WorkerResponse};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::bridge::{self, BridgeEvent, Request};
use super::placement::{Placement, WorkerResources};
use super::state::{ClusterStats, FinishedJob, State};
use crate::process::Child;
use crate::workers::version::Version;
use crate::{BatchLimits, Devices, Error, Result};

/// How long the bridge may take to stop its workers, and any Ray that it started itself.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Cluster {
    /// What the workers of each group were given.
    pub resources: Vec<WorkerResources>,
    state: Arc<Mutex<State>>,
    /// The task that reads from the bridge, until [`Cluster::close`] takes it.
    reader: Mutex<Option<JoinHandle<()>>>,
}

/// A job's gradient, which stays with its worker until it is summed.
pub(crate) struct HeldGradient {
    cluster: Arc<Cluster>,
    job: u64,
}

impl HeldGradient {
    /// The sum of gradients at `version`, added in this order. It has no tensors if there are none.
    pub async fn sum(shares: &[Self], version: &Version) -> Result<Gradient> {
        let Some(Self { cluster, .. }) = shares.first() else {
            return Ok(Gradient::default());
        };
        let clock = Instant::now();
        let jobs = Vec::from_iter(shares.iter().map(|share| share.job));
        let summed = lock(&cluster.state).sum(&jobs)?;
        let sum = summed.await.map_err(|_| cluster.failure())?;
        lock(&cluster.state).stats.sum_seconds += clock.elapsed().as_secs_f64();
        sum.shaped_like(&version.weights)
    }
}

impl Cluster {
    /// Returns when every worker has started.
    pub async fn start(placement: &Placement) -> Result<Arc<Self>> {
        let (child, stdin, mut stdout) = bridge::start(placement)?;
        let resources = match bridge::read_event(&mut stdout).await {
            Ok((BridgeEvent::Ready(resources), _)) => resources,
            Ok((BridgeEvent::Refused(cause), _)) => {
                drop(stdin);
                child.shut_down(SHUTDOWN_TIMEOUT).await;
                return Err(Error::Input(cause));
            }
            _ => return Err(child.into_error("ended before Ray's workers started").await),
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        let state = Arc::new(Mutex::new(State::new(sender)));
        tokio::spawn(write_requests(receiver, stdin));
        let reader = tokio::spawn(read_events(state.clone(), child, stdout));
        Ok(Arc::new(Self {
            resources,
            state,
            reader: Mutex::new(Some(reader)),
        }))
    }

    /// Runs a job on `worker`. If that worker is lost, another of its group runs the job.
    pub(crate) async fn run(
        self: &Arc<Self>,
        worker: usize,
        hardware: (Devices, BatchLimits),
        job: Job,
        versions: &[Arc<Version>],
    ) -> Result<(JobOutput, Option<HeldGradient>)> {
        let has_gradient = matches!(job, Job::Gradient(..));
        let finished = lock(&self.state).submit(worker, hardware, job, versions)?;
        let FinishedJob {
            id,
            worker,
            response,
        } = finished.await.map_err(|_| self.failure())?;
        let WorkerResponse {
            output: done,
            seconds,
        } = WorkerResponse::decode(&response)?;
        let stats = &mut lock(&self.state).stats;
        *stats.busy_seconds.entry(worker).or_default() += seconds;
        let output = done.map_err(|error| match error {
            Error::Input(cause) => Error::Input(format!("on Ray worker {worker}: {cause}")),
            Error::Failure(cause) => Error::Failure(format!("on Ray worker {worker}: {cause}")),
            error => error,
        })?;
        let held = has_gradient.then(|| HeldGradient {
            cluster: self.clone(),
            job: id,
        });
        Ok((output, held))
    }

    /// Why a request got no answer.
    fn failure(&self) -> Error {
        let closed = || Error::Failure("the connection to Ray is closed".to_owned());
        lock(&self.state).failure.clone().unwrap_or_else(closed)
    }

    /// Calls `callback` as soon as something goes wrong that the run survives. [`Cluster::take_stats`] also
    /// lists lost workers, but only when the step ends, which may be much later.
    pub fn on_warning(&self, callback: impl Fn(&str) + Send + 'static) {
        lock(&self.state).on_warning = Some(Box::new(callback));
    }

    /// Returns what has happened since the last call.
    pub fn take_stats(&self) -> ClusterStats {
        std::mem::take(&mut lock(&self.state).stats)
    }

    /// Gives the workers back to Ray. Without this, they are killed when the runtime ends.
    pub async fn close(&self) {
        // Closing the queue closes the bridge's input, which tells it to stop.
        lock(&self.state).requests = None;
        let reader = lock(&self.reader).take();
        if let Some(reader) = reader {
            let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, reader).await;
        }
    }
}

async fn write_requests(mut requests: mpsc::UnboundedReceiver<Request>, mut stdin: ChildStdin) {
    while let Some(request) = requests.recv().await {
        if bridge::write_request(&mut stdin, request).await.is_err() {
            // The bridge has ended, and `read_events` reports why.
            break;
        }
    }
}

async fn read_events(state: Arc<Mutex<State>>, child: Child, mut stdout: ChildStdout) {
    while let Ok((event, payload)) = bridge::read_event(&mut stdout).await {
        lock(&state).handle(event, payload);
    }
    let was_closed = lock(&state).requests.is_none();
    if was_closed {
        child.shut_down(SHUTDOWN_TIMEOUT).await;
    } else {
        let cause = "ended, and with it the connection to Ray";
        let failure = child.into_error(cause).await;
        lock(&state).fail(failure);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
