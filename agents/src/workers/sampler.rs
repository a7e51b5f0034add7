//! The actor that gathers prompts into batches for one group of workers.
//!
//! Any caller may [`Enqueue`] a prompt at any time. Nothing is sampled until someone sends [`Flush`],
//! so that the prompts of several roles can share one pass over the base weights. On the CPU a reply
//! does not depend on what it was batched with.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use coevo_backbone::{Reply, SampleRequest};
use tokio::sync::oneshot;

use super::group::WorkerGroup;
use super::version::Version;
use crate::Result;

pub(crate) struct Sampler {
    workers: WorkerGroup,
    queue: Vec<Enqueue>,
}

impl Sampler {
    pub fn new(workers: WorkerGroup) -> Self {
        Self {
            workers,
            queue: Vec::new(),
        }
    }
}

impl Actor for Sampler {
    type Context = Context<Self>;
}

/// Adds a prompt to the next batch. Its replies, one for each of its seeds, go to `reply_to`.
pub(crate) struct Enqueue {
    pub prompt: SampleRequest,
    pub version: Arc<Version>,
    pub reply_to: oneshot::Sender<Result<Vec<Reply>>>,
}

impl Message for Enqueue {
    type Result = ();
}

impl Handler<Enqueue> for Sampler {
    type Result = ();

    fn handle(&mut self, request: Enqueue, _: &mut Context<Self>) {
        self.queue.push(request);
    }
}

/// Starts sampling all that is queued, as one batch.
pub(crate) struct Flush;

impl Message for Flush {
    type Result = ();
}

impl Handler<Flush> for Sampler {
    type Result = ();

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) {
        if self.queue.is_empty() {
            return;
        }
        let (prompts, callers): (Vec<_>, Vec<_>) = self
            .queue
            .drain(..)
            .map(|request| ((request.prompt, request.version), request.reply_to))
            .unzip();
        let workers = self.workers.clone();
        actix::spawn(async move {
            let results = match workers.sample(&prompts).await {
                Ok(replies) => replies.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error); callers.len()],
            };
            for (caller, result) in callers.into_iter().zip(results) {
                // A caller is gone if its step was interrupted.
                let _ = caller.send(result);
            }
        });
    }
}
