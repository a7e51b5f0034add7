//! The actor that owns a device, on a thread of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use coevo_backbone::{Backbone, Gradient, Prompt, Reply, Sequence, VersionId};
use crossbeam::channel::Sender;

use crate::registry::Version;
use crate::{Device, Error, Limits, Result, guard};

pub struct BackboneActor {
    device: Device,
    limits: Limits,
    /// Made on first use, so that a device that cannot be opened is some message's error.
    backbone: Option<Backbone>,
    /// A version stays on the device while anyone else holds it.
    loaded: BTreeMap<VersionId, Weak<Version>>,
    queue: Vec<Enqueue>,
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
            queue: Vec::new(),
        })
    }

    /// Does work whose memory `chunk_tokens` bounds.
    fn in_chunks<T>(
        &mut self,
        version: &Arc<Version>,
        work: impl FnOnce(&mut Backbone) -> Result<T>,
    ) -> Result<T> {
        let advice = format!(
            "updating: set `train.chunk_tokens` below {}, or `train.recompute = true`",
            self.limits.chunk_tokens
        );
        advise(guard(|| work(self.with([version])?)), self.device, &advice)
    }

    /// The backbone, with `versions` on it and without those that nobody holds any more.
    fn with<'a>(
        &mut self,
        versions: impl IntoIterator<Item = &'a Arc<Version>>,
    ) -> Result<&mut Backbone> {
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
            if !self.loaded.contains_key(&version.id) {
                let loaded = backbone.load(version.id, &version.model, &version.weights);
                advise(
                    loaded,
                    self.device,
                    "loading weights: use a smaller model, LoRA in place of full copies, or another `device` for one of the models",
                )?;
                self.loaded.insert(version.id, Arc::downgrade(version));
            }
        }
        Ok(backbone)
    }
}

/// Says which setting to lower when the device runs out of memory.
fn advise<T>(result: Result<T>, device: Device, advice: &str) -> Result<T> {
    result.map_err(|error| match error {
        Error::OutOfMemory => Error::Failure(format!("{device} ran out of memory while {advice}")),
        error => error,
    })
}

/// Prompts for the next batch, and where their replies go.
pub(crate) struct Enqueue {
    pub prompts: Vec<Prompt>,
    /// The version of each prompt.
    pub versions: Vec<Arc<Version>>,
    pub replies: Sender<Vec<Vec<Reply>>>,
}

impl Message for Enqueue {
    type Result = ();
}

impl Handler<Enqueue> for BackboneActor {
    type Result = ();

    fn handle(&mut self, message: Enqueue, _: &mut Self::Context) {
        self.queue.push(message);
    }
}

/// Every role has submitted: sample the batch. It is closed by this message and never by a timer,
/// so what is in it does not depend on timing.
pub struct Close;

impl Message for Close {
    type Result = Result<()>;
}

impl Handler<Close> for BackboneActor {
    type Result = Result<()>;

    fn handle(&mut self, _: Close, _: &mut Self::Context) -> Result<()> {
        guard(|| {
            let queue = std::mem::take(&mut self.queue);
            if queue.is_empty() {
                return Ok(());
            }
            let prompts: Vec<Prompt> = queue.iter().flat_map(|part| part.prompts.clone()).collect();
            let replies = self
                .with(queue.iter().flat_map(|part| &part.versions))?
                .sample(&prompts);
            let advice = format!(
                "sampling: set `train.batch_tokens` below {}",
                self.limits.batch_tokens
            );
            let mut replies = advise(replies, self.device, &advice)?.into_iter();
            for part in queue {
                // A role that has stopped listening has already failed the run.
                let _ = part
                    .replies
                    .send(replies.by_ref().take(part.prompts.len()).collect());
            }
            Ok(())
        })
    }
}

pub(crate) struct Differentiate {
    pub version: Arc<Version>,
    pub sequences: Vec<Sequence>,
}

impl Message for Differentiate {
    type Result = Result<Gradient>;
}

impl Handler<Differentiate> for BackboneActor {
    type Result = Result<Gradient>;

    fn handle(&mut self, message: Differentiate, _: &mut Self::Context) -> Result<Gradient> {
        let Differentiate { version, sequences } = message;
        self.in_chunks(&version, |backbone| {
            backbone.gradient(version.id, &sequences)
        })
    }
}

/// The log-probabilities of the sequences' tokens.
pub(crate) struct Score {
    pub version: Arc<Version>,
    pub sequences: Vec<Sequence>,
}

impl Message for Score {
    type Result = Result<Vec<Vec<f32>>>;
}

impl Handler<Score> for BackboneActor {
    type Result = Result<Vec<Vec<f32>>>;

    fn handle(
        &mut self,
        Score { version, sequences }: Score,
        _: &mut Self::Context,
    ) -> Self::Result {
        self.in_chunks(&version, |backbone| backbone.score(version.id, &sequences))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_gets_advice_and_nothing_else_does() {
        let text = |error| {
            advise::<()>(Err(error), Device::Cuda(1), "x: lower y")
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            text(Error::OutOfMemory),
            "cuda:1 ran out of memory while x: lower y"
        );
        assert_eq!(text(Error::Failure("other".into())), "other");
    }
}
