//! The one place that maps a policy and a seat to a version, and a version to its weights.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use coevo_backbone::VersionId;
use dashmap::DashMap;
use dashmap::mapref::one::RefMut;

use crate::{Error, Model, Result, Weights, Workers};

/// The weights that play a role in an episode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Seat {
    pub policy: Arc<str>,
    /// The step after which the snapshot was taken; `None` for the latest weights.
    pub snapshot: Option<u64>,
}

impl Seat {
    pub fn latest(policy: &str) -> Self {
        Self {
            policy: policy.into(),
            snapshot: None,
        }
    }

    pub fn snapshot(policy: &str, step: u64) -> Self {
        Self {
            policy: policy.into(),
            snapshot: Some(step),
        }
    }
}

/// A policy's weights at one time. Never changed once published.
pub(crate) struct Version {
    pub id: VersionId,
    /// The step after which it was published; 0 at the start.
    pub step: u64,
    pub model: Arc<Model>,
    pub weights: Weights,
    /// Whether it is a snapshot, and so may come back under its id after everyone has let go of it.
    pub lasting: Arc<AtomicBool>,
}

/// On disk, and in memory only while something else holds it.
struct Snapshot {
    path: PathBuf,
    id: VersionId,
    step: u64,
    held: Weak<Version>,
}

struct Policy {
    workers: Workers,
    latest: Arc<Version>,
    snapshots: BTreeMap<u64, Snapshot>,
}

/// Every policy's latest version at one time, which later updates leave as it is.
#[derive(Clone)]
pub struct Latest(pub(crate) HashMap<Seat, Arc<Version>>);

#[derive(Default)]
pub struct Registry {
    policies: DashMap<String, Policy>,
    versions: AtomicU64,
}

impl Registry {
    /// Adds a policy, with `weights` as its version 0. Policies that are given the same `model`
    /// share its base weights.
    pub fn add(&self, policy: &str, model: Arc<Model>, workers: Workers, weights: Weights) {
        let latest = self.version(0, model, weights);
        let snapshots = BTreeMap::new();
        self.policies.insert(
            policy.to_owned(),
            Policy {
                workers,
                latest,
                snapshots,
            },
        );
    }

    /// Makes `weights` the policy's latest version.
    pub fn publish(&self, policy: &str, step: u64, weights: Weights) -> Result<()> {
        let mut policy = self.policy(policy)?;
        policy.latest = self.version(step, policy.latest.model.clone(), weights);
        Ok(())
    }

    /// The latest weights, and the step after which they were published.
    pub fn latest(&self, policy: &str) -> Result<(u64, Weights)> {
        let version = self.resolve(&Seat::latest(policy))?;
        Ok((version.step, version.weights.clone()))
    }

    pub fn hold(&self) -> Latest {
        Latest(
            self.policies
                .iter()
                .map(|policy| (Seat::latest(policy.key()), policy.latest.clone()))
                .collect(),
        )
    }

    pub fn model(&self, policy: &str) -> Result<Arc<Model>> {
        Ok(self.policy(policy)?.latest.model.clone())
    }

    /// Makes the latest version the snapshot of `step`; `path` is where it has been saved.
    pub fn snapshot(&self, policy: &str, step: u64, path: PathBuf) -> Result<()> {
        let mut policy = self.policy(policy)?;
        let latest = &policy.latest;
        latest.lasting.store(true, Ordering::Relaxed);
        let snapshot = Snapshot {
            path,
            id: latest.id,
            step: latest.step,
            held: Arc::downgrade(latest),
        };
        policy.snapshots.insert(step, snapshot);
        Ok(())
    }

    /// Makes a file that an earlier run saved the snapshot of `step`. It is read when it plays.
    pub fn restore(&self, policy: &str, step: u64, published: u64, path: PathBuf) -> Result<()> {
        let snapshot = Snapshot {
            path,
            id: self.next_id(),
            step: published,
            held: Weak::new(),
        };
        self.policy(policy)?.snapshots.insert(step, snapshot);
        Ok(())
    }

    /// Adds `policy`, which starts from the weights in `seat`.
    pub fn branch(&self, policy: &str, seat: &Seat) -> Result<()> {
        let version = self.resolve(seat)?;
        self.add(
            policy,
            version.model.clone(),
            self.workers(&seat.policy)?,
            version.weights.clone(),
        );
        Ok(())
    }

    pub(crate) fn resolve(&self, seat: &Seat) -> Result<Arc<Version>> {
        let name = &seat.policy;
        let mut policy = self.policy(name)?;
        let Policy {
            latest, snapshots, ..
        } = &mut *policy;
        let Some(step) = seat.snapshot else {
            return Ok(latest.clone());
        };
        let missing = || Error::Failure(format!("`{name}` has no snapshot of step {step}"));
        let snapshot = snapshots.get_mut(&step).ok_or_else(missing)?;
        if let Some(version) = snapshot.held.upgrade() {
            return Ok(version);
        }
        // The run wrote this file itself, so its loss is a failure and not bad input.
        let weights = Weights::load(&snapshot.path).map_err(|e| Error::Failure(e.to_string()))?;
        let Snapshot { id, step, .. } = *snapshot;
        let version = Arc::new(Version {
            id,
            step,
            model: latest.model.clone(),
            weights,
            lasting: Arc::new(true.into()),
        });
        snapshot.held = Arc::downgrade(&version);
        Ok(version)
    }

    pub(crate) fn workers(&self, policy: &str) -> Result<Workers> {
        Ok(self.policy(policy)?.workers.clone())
    }

    fn policy(&self, name: &str) -> Result<RefMut<'_, String, Policy>> {
        (self.policies.get_mut(name))
            .ok_or_else(|| Error::Failure(format!("no policy is named `{name}`")))
    }

    fn next_id(&self) -> VersionId {
        VersionId(self.versions.fetch_add(1, Ordering::Relaxed))
    }

    /// A version that no seat holds yet.
    pub(crate) fn version(&self, step: u64, model: Arc<Model>, weights: Weights) -> Arc<Version> {
        let id = self.next_id();
        Arc::new(Version {
            id,
            step,
            model,
            weights,
            lasting: Arc::default(),
        })
    }
}
