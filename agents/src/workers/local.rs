//! A worker in this process: an actor that owns a backbone and runs it on a thread of its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Weak};

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use coevo_backbone::{Backbone, Job, JobOutput, VersionId};

use super::version::Version;
use crate::{BatchLimits, Devices, Result, catch_panic};

pub(crate) struct LocalWorker {
    devices: Devices,
    limits: BatchLimits,
    /// Created on first use, so that failing to open the device is reported to a message's sender.
    backbone: Option<Backbone>,
    /// A version stays on the device while anyone else holds it.
    loaded: BTreeMap<VersionId, Weak<Version>>,
}

impl Actor for LocalWorker {
    type Context = SyncContext<Self>;
}

impl LocalWorker {
    pub fn start(devices: Devices, limits: BatchLimits) -> Addr<Self> {
        SyncArbiter::start(1, move || Self {
            devices: devices.clone(),
            limits,
            backbone: None,
            loaded: BTreeMap::new(),
        })
    }

    /// Loads `versions` on the device, and unloads the versions that nobody holds any more.
    fn load(&mut self, versions: &[Arc<Version>]) -> Result<&mut Backbone> {
        let backbone = match &mut self.backbone {
            Some(backbone) => backbone,
            none => none.insert(Backbone::new(&self.devices, self.limits)?),
        };
        for (id, _) in self
            .loaded
            .extract_if(.., |_, version| version.strong_count() == 0)
        {
            backbone.unload(id);
        }
        for version in versions {
            if let Entry::Vacant(place) = self.loaded.entry(version.id) {
                backbone.load(version.id, &version.model, &version.weights)?;
                place.insert(Arc::downgrade(version));
            }
        }
        Ok(backbone)
    }
}

/// Runs a job, given the versions that it refers to.
pub(crate) struct RunJob(pub Job, pub Vec<Arc<Version>>);

impl Message for RunJob {
    type Result = Result<JobOutput>;
}

impl Handler<RunJob> for LocalWorker {
    type Result = Result<JobOutput>;

    fn handle(
        &mut self,
        RunJob(job, versions): RunJob,
        _: &mut Self::Context,
    ) -> Result<JobOutput> {
        catch_panic(|| self.load(&versions)?.run(&job))
    }
}
