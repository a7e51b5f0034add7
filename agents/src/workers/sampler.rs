//! The actor that gathers prompts into batches for one group of workers.
//!
//! Any caller may [`enqueue`] a prompt at any time. Its prompts wait until it sends [`Flush`], so that
//! those of several roles can share one pass over the base weights. Each caller's prompts are a batch
//! of their own, so that one step's failure cannot fail another step that is being played beside it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::{Actor, Addr, Context, Handler, Message};
use coevo_backbone::{Reply, SampleRequest};
use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::group::WorkerGroup;
use super::version::Version;
use crate::{Error, Result};

/// Tells apart those who queue prompts, such as the rollouts of two steps.
#[derive(Clone, Copy, PartialEq)]
pub struct CallerId(u64);

impl CallerId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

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

/// Adds a prompt to the caller's next batch, and gives its replies, one for each of its seeds.
pub(crate) fn enqueue(
    sampler: &Addr<Sampler>,
    caller: CallerId,
    prompt: SampleRequest,
    version: Arc<Version>,
) -> impl Future<Output = Result<Vec<Reply>>> + use<> {
    let (reply_to, replies) = oneshot::channel();
    sampler.do_send(Enqueue {
        caller,
        prompt,
        version,
        reply_to,
    });
    let stopped = |_| Error::Failure("internal error: the sampler stopped".to_owned());
    async move { replies.await.map_err(stopped)? }
}

struct Enqueue {
    caller: CallerId,
    prompt: SampleRequest,
    version: Arc<Version>,
    reply_to: oneshot::Sender<Result<Vec<Reply>>>,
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

/// Starts sampling all that the caller has queued, as one batch.
pub(crate) struct Flush(pub CallerId);

impl Message for Flush {
    type Result = ();
}

impl Handler<Flush> for Sampler {
    type Result = ();

    fn handle(&mut self, Flush(caller): Flush, _: &mut Context<Self>) {
        let (prompts, mut senders): (Vec<_>, Vec<_>) = self
            .queue
            .extract_if(.., |request| request.caller == caller)
            .map(|request| ((request.prompt, request.version), request.reply_to))
            .unzip();
        if prompts.is_empty() {
            return;
        }
        let workers = self.workers.clone();
        actix::spawn(async move {
            // If the caller's step is interrupted, a job that has not yet started is dropped.
            let sampled =
                match select(pin!(senders[0].closed()), pin!(workers.sample(&prompts))).await {
                    Either::Left(_) => return,
                    Either::Right((sampled, _)) => sampled,
                };
            let results = match sampled {
                Ok(replies) => replies.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error); senders.len()],
            };
            for (sender, result) in senders.into_iter().zip(results) {
                let _ = sender.send(result);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        BatchLimits, Device, InitShape, Model, ModelSource, SamplingParams, Weights, Worker,
    };

    #[test]
    fn a_flush_samples_only_its_callers_prompts() {
        let shape = InitShape {
            layers: 1,
            hidden: 16,
            heads: 2,
            context: 32,
        };
        let source = ModelSource::Init {
            shape,
            seed: [0; 32],
        };
        let version = Arc::new(Version {
            id: coevo_backbone::VersionId(0),
            step: 0,
            model: Arc::new(Model::open(&source, Arc::new(|_, _, _| ())).unwrap()),
            weights: Weights::base(),
            is_snapshot: Arc::default(),
        });
        let sampling = Arc::new(SamplingParams {
            temperature: 1.0,
            min_tokens: 2,
            max_tokens: 2,
            stop: Vec::new(),
            truncation: None,
        });
        actix::System::new().block_on(async {
            let worker = Worker::local(Device::Cpu, BatchLimits::default_for(Device::Cpu));
            let sampler = Sampler::new([worker].into_iter().collect()).start();
            let enqueue = |caller| {
                let prompt = SampleRequest {
                    version: version.id,
                    ids: [1, 2].into(),
                    sampling: sampling.clone(),
                    choices: None,
                    seeds: vec![[7; 32]],
                    given: Vec::new(),
                    is_trained: false,
                    streaming: None,
                };
                let (reply_to, replies) = oneshot::channel();
                sampler.do_send(Enqueue {
                    caller,
                    prompt,
                    version: version.clone(),
                    reply_to,
                });
                replies
            };
            let early = CallerId::unique();
            let late = CallerId::unique();
            let mut waiting = enqueue(late);
            let flushed = enqueue(early);
            sampler.do_send(Flush(early));
            let flushed = flushed.await.unwrap().unwrap();
            assert_eq!(flushed[0].tokens.len(), 2);
            assert!(waiting.try_recv().is_err());
            sampler.do_send(Flush(late));
            assert_eq!(waiting.await.unwrap().unwrap()[0].tokens, flushed[0].tokens);
        });
    }
}
