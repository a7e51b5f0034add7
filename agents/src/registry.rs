//! The one place that maps a policy's name to its weights and to the workers that serve them.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use actix::{Actor, Addr};
use coevo_backbone::VersionId;
use futures_util::future::join_all;

use crate::workers::{CallerId, Flush, Sampler, Version, WorkerGroup};
use crate::{Error, Model, Result, Sequence, Weights};

/// Names a policy's latest weights, or one of its snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PolicyRef {
    pub name: Arc<str>,
    /// The step after which the snapshot was taken, or `None` for the latest weights.
    pub snapshot: Option<u64>,
}

impl PolicyRef {
    pub fn latest(name: &str) -> Self {
        Self {
            name: name.into(),
            snapshot: None,
        }
    }

    pub fn snapshot(name: &str, step: u64) -> Self {
        Self {
            name: name.into(),
            snapshot: Some(step),
        }
    }
}

/// The versions that one batch of episodes plays with: each policy's latest when the batch began,
/// whatever is published later, and the snapshots that it has met since. Holding them keeps them
/// loaded on the workers between turns.
#[derive(Clone)]
pub struct PinnedVersions(Arc<Mutex<HashMap<PolicyRef, Arc<Version>>>>);

impl PinnedVersions {
    pub(crate) fn resolve(&self, policy: &PolicyRef, registry: &Registry) -> Result<Arc<Version>> {
        let mut versions = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match versions.entry(policy.clone()) {
            Entry::Occupied(pinned) => pinned.get().clone(),
            Entry::Vacant(entry) => entry.insert(registry.resolve(policy)?).clone(),
        })
    }
}

/// A snapshot lives on disk, and is in memory only while something else holds its version.
struct Snapshot {
    path: PathBuf,
    id: VersionId,
    published: u64,
    loaded: Weak<Version>,
}

struct Policy {
    workers: WorkerGroup,
    sampler: Addr<Sampler>,
    latest: Arc<Version>,
    snapshots: BTreeMap<u64, Snapshot>,
}

/// The actors that use it all run on one thread.
#[derive(Default)]
pub struct Registry {
    policies: RefCell<BTreeMap<String, Policy>>,
    next_id: Cell<u64>,
}

impl Registry {
    /// Adds a policy with `weights` as its version of step 0. Policies that are given the same `model`
    /// share its base weights, and those that are given the same `workers` share a sampler.
    pub fn add(&self, name: &str, model: Arc<Model>, workers: WorkerGroup, weights: Weights) {
        let mut policies = self.policies.borrow_mut();
        let sampler = match policies.values().find(|other| other.workers == workers) {
            Some(other) => other.sampler.clone(),
            None => Sampler::new(workers.clone()).start(),
        };
        let policy = Policy {
            workers,
            sampler,
            latest: self.new_version(0, model, weights),
            snapshots: BTreeMap::new(),
        };
        policies.insert(name.to_owned(), policy);
    }

    /// Adds a policy that starts from the weights of another.
    pub fn add_copy(&self, name: &str, original: &PolicyRef) -> Result<()> {
        let version = self.resolve(original)?;
        let workers = self.workers(&original.name)?;
        self.add(
            name,
            version.model.clone(),
            workers,
            version.weights.clone(),
        );
        Ok(())
    }

    /// Makes `weights` the policy's latest version. Only its learner does this, unless a run is resuming.
    pub fn publish(&self, name: &str, step: u64, weights: Weights) -> Result<()> {
        let mut policy = self.policy(name)?;
        policy.latest = self.new_version(step, policy.latest.model.clone(), weights);
        Ok(())
    }

    /// The step after which the latest weights were published, and those weights.
    pub fn latest(&self, name: &str) -> Result<(u64, Weights)> {
        let latest = &self.policy(name)?.latest;
        Ok((latest.step, latest.weights.clone()))
    }

    /// Publishes the next version of a policy that is a moving average of `target`.
    pub fn move_average(&self, name: &str, target: &str, decay: f64, step: u64) -> Result<()> {
        let [own, target] = [name, target].map(|policy| self.latest(policy));
        self.publish(name, step, own?.1.moved_toward(&target?.1, decay)?)
    }

    pub fn pin_latest(&self) -> PinnedVersions {
        let policies = self.policies.borrow();
        let latest = policies
            .iter()
            .map(|(name, policy)| (PolicyRef::latest(name), policy.latest.clone()));
        PinnedVersions(Arc::new(Mutex::new(latest.collect())))
    }

    pub fn model(&self, name: &str) -> Result<Arc<Model>> {
        Ok(self.policy(name)?.latest.model.clone())
    }

    /// Makes the latest version, which has been saved at `path`, the snapshot of `step`.
    pub fn add_snapshot(&self, name: &str, step: u64, path: PathBuf) -> Result<()> {
        let mut policy = self.policy(name)?;
        let latest = &policy.latest;
        latest.is_snapshot.store(true, Ordering::Relaxed);
        let snapshot = Snapshot {
            path,
            id: latest.id,
            published: latest.step,
            loaded: Arc::downgrade(latest),
        };
        policy.snapshots.insert(step, snapshot);
        Ok(())
    }

    /// Makes a file that was saved earlier the snapshot of `step`. It is read when it first plays.
    pub fn restore_snapshot(
        &self,
        name: &str,
        step: u64,
        published: u64,
        path: PathBuf,
    ) -> Result<()> {
        let snapshot = Snapshot {
            path,
            id: self.new_id(),
            published,
            loaded: Weak::new(),
        };
        self.policy(name)?.snapshots.insert(step, snapshot);
        Ok(())
    }

    /// Has every sampler take the prompts that `caller` has queued with it, and waits for them all. With
    /// `may_pause`, long replies can be left for the caller's next flush.
    pub async fn flush_samplers(&self, caller: CallerId, may_pause: bool) {
        let mut samplers = Vec::new();
        for policy in self.policies.borrow().values() {
            if !samplers.contains(&policy.sampler) {
                samplers.push(policy.sampler.clone());
            }
        }
        // A sampler that has stopped fails each of its prompts.
        join_all(
            samplers
                .iter()
                .map(|sampler| sampler.send(Flush { caller, may_pause })),
        )
        .await;
    }

    pub(crate) fn resolve(&self, reference: &PolicyRef) -> Result<Arc<Version>> {
        let name = &reference.name;
        let policy = &mut *self.policy(name)?;
        let Some(step) = reference.snapshot else {
            return Ok(policy.latest.clone());
        };
        let missing = || Error::Failure(format!("`{name}` has no snapshot of step {step}"));
        let snapshot = policy.snapshots.get_mut(&step).ok_or_else(missing)?;
        if let Some(version) = snapshot.loaded.upgrade() {
            return Ok(version);
        }
        // The run wrote this file itself, so losing it is a failure and not bad input.
        let weights = Weights::load(&snapshot.path).map_err(|e| Error::Failure(e.to_string()))?;
        let version = Arc::new(Version {
            id: snapshot.id,
            step: snapshot.published,
            model: policy.latest.model.clone(),
            weights,
            is_snapshot: Arc::new(true.into()),
        });
        snapshot.loaded = Arc::downgrade(&version);
        Ok(version)
    }

    /// The log-probability of each token of each sequence, or a critic's value before it.
    pub async fn score(&self, policy: &PolicyRef, sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        if sequences.is_empty() {
            return Ok(Vec::new());
        }
        self.workers(&policy.name)?
            .score(&self.resolve(policy)?, sequences)
            .await
    }

    pub(crate) fn workers(&self, name: &str) -> Result<WorkerGroup> {
        Ok(self.policy(name)?.workers.clone())
    }

    pub(crate) fn sampler(&self, name: &str) -> Result<Addr<Sampler>> {
        Ok(self.policy(name)?.sampler.clone())
    }

    /// A version that is not published, such as the one between two minibatches.
    pub(crate) fn new_version(
        &self,
        step: u64,
        model: Arc<Model>,
        weights: Weights,
    ) -> Arc<Version> {
        Arc::new(Version {
            id: self.new_id(),
            step,
            model,
            weights,
            is_snapshot: Arc::default(),
        })
    }

    fn new_id(&self) -> VersionId {
        VersionId(self.next_id.replace(self.next_id.get() + 1))
    }

    fn policy(&self, name: &str) -> Result<RefMut<'_, Policy>> {
        RefMut::filter_map(self.policies.borrow_mut(), |policies| {
            policies.get_mut(name)
        })
        .map_err(|_| Error::Failure(format!("no policy is named `{name}`")))
    }
}
