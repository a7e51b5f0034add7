//! Workers on a Ray cluster, reached through `bridge.py`, which describes the messages.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use coevo_backbone::{Answer, Done, GREETING, Job, Order, VersionId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::version::Version;
use crate::process::Child;
use crate::{Device, Error, Limits, Model, Result};

const BRIDGE: &str = include_str!("bridge.py");
/// How long the bridge gets to take its workers, and a private Ray, down in order.
const SHUTDOWN: Duration = Duration::from_secs(5);

/// What to ask Ray for.
#[derive(Clone, Serialize)]
pub struct Placement {
    pub address: String,
    /// The workers are numbered through the groups in order.
    pub groups: Vec<Group>,
    /// For each worker; by default an equal share of the cluster's.
    pub cpus: Option<usize>,
    /// A coevo that every node has; by default this one, which is shipped to those that lack it.
    pub program: Option<String>,
}

/// Workers that can stand in for each other.
#[derive(Clone, Serialize)]
pub struct Group {
    pub workers: usize,
    /// Whether each has a GPU; `None` if they should where the cluster has enough.
    pub gpu: Option<bool>,
}

/// What each worker of a group was given.
#[derive(Deserialize)]
pub struct Size {
    pub gpu: bool,
    pub cpus: usize,
}

/// What has happened since it was last taken.
#[derive(Default)]
pub struct Traffic {
    pub sent_bytes: usize,
    pub received_bytes: usize,
    /// By worker.
    pub busy_seconds: BTreeMap<usize, f64>,
    /// In words, each share that was done again.
    pub losses: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum News {
    Ready(Vec<Size>),
    Refused(String),
    /// A job, and the worker that did it.
    Done(u64, usize),
    Lost(String),
    Failed(String),
}

type Alarm = Box<dyn Fn(&str) + Send>;
type Frame = (Value, Vec<u8>);

#[derive(Default)]
struct State {
    /// `None` once it is closed.
    frames: Option<mpsc::UnboundedSender<Frame>>,
    listener: Option<JoinHandle<()>>,
    /// By number.
    models: Vec<Arc<Model>>,
    /// Those in the object store. A snapshot stays there, and another while anyone holds it.
    versions: BTreeMap<VersionId, (Weak<Version>, Arc<AtomicBool>)>,
    jobs: u64,
    waiting: HashMap<u64, oneshot::Sender<(usize, Vec<u8>)>>,
    failure: Option<Error>,
    traffic: Traffic,
    alarm: Option<Alarm>,
}

pub struct Cluster {
    /// By group.
    pub sizes: Vec<Size>,
    state: Mutex<State>,
}

fn model_name(number: usize) -> String {
    format!("model {number}")
}

fn version_name(id: VersionId) -> String {
    format!("version {}", id.0)
}

async fn write(input: &mut ChildStdin, (header, payload): Frame) -> std::io::Result<()> {
    for part in [header.to_string().as_bytes(), &payload] {
        input.write_u64_le(part.len() as u64).await?;
        input.write_all(part).await?;
    }
    Ok(())
}

async fn read(output: &mut ChildStdout) -> std::io::Result<(News, Vec<u8>)> {
    let mut parts = [Vec::new(), Vec::new()];
    for part in &mut parts {
        let length = output.read_u64_le().await?;
        if (&mut *output).take(length).read_to_end(part).await? as u64 != length {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    let [header, payload] = parts;
    Ok((serde_json::from_slice(&header)?, payload))
}

impl Cluster {
    /// Waits until every worker has started.
    pub async fn start(placement: &Placement) -> Result<Arc<Self>> {
        let python = std::env::var_os("COEVO_PYTHON").unwrap_or(OsString::from("python3"));
        let binary = std::env::current_exe()
            .map_err(|error| Error::Failure(format!("cannot find this program: {error}")))?;
        // Unlike Python's count, this one knows a container's quota.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // For Ray to start a worker, or to bring one back when none is left. Nodes may have to boot first.
        let patience: u32 = std::env::var("COEVO_RAY_PATIENCE").map_or(Ok(300), |text| {
            text.parse().map_err(|_| {
                Error::Input(format!(
                    "COEVO_RAY_PATIENCE takes whole seconds, not `{text}`"
                ))
            })
        })?;
        let settings = json!({
            "patience": patience,
            "placement": placement,
            "binary": binary.to_string_lossy(),
            "greeting": GREETING,
            "cuda": cfg!(feature = "cuda"),
            "cores": cores,
        });
        let mut command = Command::new(&python);
        // A folder named `ray` beside the scenario must not pass for the package.
        command
            .args(["-c", BRIDGE, &settings.to_string()])
            .env("PYTHONSAFEPATH", "1");
        let (child, mut input, mut output) = Child::start(&mut command, python.to_string_lossy().into_owned(), None)
            .map_err(|error| Error::Input(format!("--ray needs Python with the `ray` package; COEVO_PYTHON names another interpreter: {error}")))?;
        let sizes = match read(&mut output).await {
            Ok((News::Ready(sizes), _)) => sizes,
            Ok((News::Refused(cause), _)) => {
                drop(input);
                child.wait(SHUTDOWN).await;
                return Err(Error::Input(cause));
            }
            _ => return Err(child.failure("ended before Ray's workers started").await),
        };
        let (cluster, (sender, mut frames)) = (
            Arc::new(Self {
                sizes,
                state: Mutex::default(),
            }),
            mpsc::unbounded_channel(),
        );
        tokio::spawn(async move {
            // If the bridge has gone, the listener says why.
            while let Some(frame) = frames.recv().await
                && write(&mut input, frame).await.is_ok()
            {}
        });
        cluster.state().frames = Some(sender);
        cluster.state().listener = Some(tokio::spawn(cluster.clone().listen(child, output)));
        Ok(cluster)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn listen(self: Arc<Self>, child: Child, mut output: ChildStdout) {
        while let Ok((news, payload)) = read(&mut output).await {
            let mut state = self.state();
            match news {
                // Nobody waits for a job of a step that was dropped.
                News::Done(job, worker) => drop(
                    state
                        .waiting
                        .remove(&job)
                        .map(|waiter| waiter.send((worker, payload))),
                ),
                News::Lost(text) => {
                    state.alarm.iter().for_each(|alarm| alarm(&text));
                    state.traffic.losses.push(text);
                }
                News::Failed(cause) | News::Refused(cause) => state.fail(Error::Failure(cause)),
                News::Ready(_) => {}
            }
        }
        if self.state().frames.is_none() {
            return child.wait(SHUTDOWN).await;
        }
        let failure = child
            .failure("ended, and with it the connection to Ray")
            .await;
        self.state().fail(failure);
    }

    /// The job's result, from worker `number` or, if that is lost, from another of its group.
    pub(crate) async fn run(
        &self,
        number: usize,
        (device, limits): (Device, Limits),
        job: Job,
        versions: &[Arc<Version>],
    ) -> Result<Done> {
        let (sender, answer) = oneshot::channel();
        {
            let mut state = self.state();
            state.failure.clone().map_or(Ok(()), Err)?;
            let needs = state.publish(versions)?;
            let held = state
                .versions
                .iter()
                .filter(|(_, (version, _))| version.strong_count() > 0);
            let keep: BTreeSet<_> = held.map(|(&id, _)| id).collect();
            let kept = (0..state.models.len())
                .map(model_name)
                .chain(keep.iter().copied().map(version_name));
            let kept: Vec<_> = kept.collect();
            state.jobs += 1;
            let id = state.jobs;
            state.waiting.insert(id, sender);
            state.send(
                json!({"job": id, "worker": number, "needs": needs, "keep": kept}),
                &Order::Run {
                    device,
                    limits,
                    keep,
                    job,
                },
            )?;
        }
        let Ok((number, bytes)) = answer.await else {
            return Err(self
                .state()
                .failure
                .clone()
                .unwrap_or(Error::Failure("the connection to Ray is closed".to_owned())));
        };
        let Answer { done, seconds } = Answer::decode(&bytes)?;
        let traffic = &mut self.state().traffic;
        traffic.received_bytes += bytes.len();
        *traffic.busy_seconds.entry(number).or_default() += seconds;
        done.map_err(|error| match error {
            Error::Input(cause) => Error::Input(format!("on Ray worker {number}: {cause}")),
            Error::Failure(cause) => Error::Failure(format!("on Ray worker {number}: {cause}")),
            error => error,
        })
    }

    /// Tells `alarm` of each lost worker at once, since its step may take long to end.
    pub fn watch(&self, alarm: impl Fn(&str) + Send + 'static) {
        self.state().alarm = Some(Box::new(alarm));
    }

    pub fn traffic(&self) -> Traffic {
        std::mem::take(&mut self.state().traffic)
    }

    /// Gives the workers back. Without this they are killed when the runtime ends.
    pub async fn close(&self) {
        self.state().frames = None;
        let listener = self.state().listener.take();
        if let Some(listener) = listener {
            let _ = tokio::time::timeout(SHUTDOWN, listener).await;
        }
    }
}

impl State {
    fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
        self.waiting.clear();
    }

    fn post(&mut self, frame: Frame) {
        self.traffic.sent_bytes += frame.1.len();
        let _ = self.frames.as_ref().map(|frames| frames.send(frame));
    }

    fn send(&mut self, header: Value, order: &Order) -> Result<()> {
        order.encode().map(|payload| self.post((header, payload)))
    }

    /// Puts what is new of the versions and their models in the object store, and takes out the versions that
    /// are over. Returns the names of all that a worker needs for them, in the order to read them.
    fn publish(&mut self, versions: &[Arc<Version>]) -> Result<Vec<String>> {
        let dropped: Vec<_> = self
            .versions
            .extract_if(.., |_, (version, is_snapshot)| {
                version.strong_count() == 0 && !is_snapshot.load(Ordering::Relaxed)
            })
            .collect();
        dropped
            .into_iter()
            .for_each(|(id, _)| self.post((json!({"drop": version_name(id)}), Vec::new())));
        let mut needs = Vec::new();
        for version in versions {
            let known = self
                .models
                .iter()
                .position(|model| Arc::ptr_eq(model, &version.model));
            let model = known.unwrap_or(self.models.len());
            let (names, model) = ([model_name(model), version_name(version.id)], model as u64);
            if known.is_none() {
                self.send(
                    json!({"put": names[0]}),
                    &Order::open(model, &version.model)?,
                )?;
                self.models.push(version.model.clone());
            }
            if self
                .versions
                .insert(
                    version.id,
                    (Arc::downgrade(version), version.is_snapshot.clone()),
                )
                .is_none()
            {
                self.send(
                    json!({"put": names[1]}),
                    &Order::Load {
                        id: version.id,
                        model,
                        weights: version.weights.clone(),
                    },
                )?;
            }
            needs.extend(names);
        }
        Ok(needs)
    }
}
