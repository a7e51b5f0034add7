//! The actor that owns a device, on a thread of its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Weak};

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use coevo_backbone::{Backbone, Done, Job, VersionId};

use crate::registry::Version;
use crate::{Device, Limits, Result, guard};

pub(crate) struct BackboneActor {
    device: Device,
    limits: Limits,
    /// Made on first use, so that a device that cannot be opened is some message's error.
    backbone: Option<Backbone>,
    /// A version stays on the device while anyone else holds it.
    loaded: BTreeMap<VersionId, Weak<Version>>,
}

impl Actor for BackboneActor {
    type Context = SyncContext<Self>;
}

impl BackboneActor {
    pub fn start(device: Device, limits: Limits) -> Addr<Self> {
        SyncArbiter::start(1, move || Self {
            device,
            limits,
            backbone: None,
            loaded: BTreeMap::new(),
        })
    }

    /// The backbone, with `versions` on it and without those that nobody holds any more.
    fn with(&mut self, versions: &[Arc<Version>]) -> Result<&mut Backbone> {
        let backbone = match &mut self.backbone {
            Some(backbone) => backbone,
            none => none.insert(Backbone::new(self.device, self.limits)?),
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

/// A job, and the versions that it names.
pub(crate) struct Work(pub Job, pub Vec<Arc<Version>>);

impl Message for Work {
    type Result = Result<Done>;
}

impl Handler<Work> for BackboneActor {
    type Result = Result<Done>;

    fn handle(&mut self, Work(job, versions): Work, _: &mut Self::Context) -> Result<Done> {
        guard(|| self.with(&versions)?.run(&job))
    }
}
