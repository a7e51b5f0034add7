//! The actor that gathers prompts into batches for one group of workers.
//!
//! Any caller may [`enqueue`] a prompt at any time. Its prompts wait until it sends [`Flush`], so that
//! those of several roles can share one pass over the base weights. Each caller's prompts are a batch
//! of their own, so that one step's failure cannot fail another step that is being played beside it.
//!
//! A caller can have its batch paused after a few tokens. The replies that have ended are then delivered,
//! and the others go on with its next flush, beside whatever it has queued since.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::{
    Actor, ActorFutureExt, Addr, Context, Handler, Message, ResponseActFuture, WrapFuture,
};
use coevo_backbone::{Reply, SampleRequest, Streaming};
use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::group::WorkerGroup;
use super::version::Version;
use crate::{Error, Result};

/// Pausing this often adds about 3% to the time of sampling.
const TOKENS_BETWEEN_PAUSES: usize = 16;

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
        replies: Vec::new(),
        version,
        reply_to,
    });
    let stopped = |_| Error::Failure("internal error: the sampler stopped".to_owned());
    async move { replies.await.map_err(stopped)? }
}

struct Enqueue {
    caller: CallerId,
    prompt: SampleRequest,
    /// After a pause, each seed's reply so far.
    replies: Vec<Reply>,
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

impl Enqueue {
    /// What is left to sample. With `pauses`, a long reply is asked for only its next few tokens.
    fn remaining(&self, pauses: bool) -> SampleRequest {
        let mut request = self.prompt.clone();
        let is_free = request.choices.is_none() && request.given.is_empty();
        let started = if !self.replies.is_empty() {
            let mut replies = self.replies.iter();
            request
                .seeds
                .retain(|_| replies.next().is_some_and(|reply| reply.is_paused));
            self.replies
                .iter()
                .filter(|reply| reply.is_paused)
                .cloned()
                .collect()
        } else if pauses && is_free && request.max_tokens() > TOKENS_BETWEEN_PAUSES {
            vec![Reply::default(); request.seeds.len()]
        } else {
            return request;
        };
        request.streaming = Some(Streaming {
            started,
            tokens: if pauses {
                TOKENS_BETWEEN_PAUSES
            } else {
                request.max_tokens()
            },
            top_logprobs: 0,
        });
        request
    }

    /// Takes what a batch has sampled. Returns itself if some reply is still to go on.
    fn record(mut self, sampled: Vec<Reply>) -> Option<Self> {
        if self.replies.is_empty() {
            self.replies = sampled;
        } else {
            let paused = self.replies.iter_mut().filter(|reply| reply.is_paused);
            paused
                .zip(sampled)
                .for_each(|(reply, longer)| *reply = longer);
        }
        // A caller that streams asked for the pause itself.
        if self.prompt.streaming.is_none() && self.replies.iter().any(|reply| reply.is_paused) {
            return Some(self);
        }
        let _ = self.reply_to.send(Ok(self.replies));
        None
    }
}

/// Samples all that the caller has queued as one batch, and answers when that has ended or paused.
pub(crate) struct Flush {
    pub caller: CallerId,
    pub may_pause: bool,
}

impl Message for Flush {
    type Result = ();
}

impl Handler<Flush> for Sampler {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(
        &mut self,
        Flush { caller, may_pause }: Flush,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.queue.retain(|request| !request.reply_to.is_closed());
        let mut batch = Vec::from_iter(
            self.queue
                .extract_if(.., |request| request.caller == caller),
        );
        // Paused replies must all stay in the KV cache, or they would be computed again and again.
        let most_tokens = |Enqueue { prompt, .. }: &Enqueue| {
            prompt.ids.len() + prompt.seeds.len() * prompt.max_tokens()
        };
        let pauses = may_pause && self.workers.can_keep(batch.iter().map(most_tokens).sum());
        let prompts = batch
            .iter()
            .map(|request| (request.remaining(pauses), request.version.clone()));
        let prompts = Vec::from_iter(prompts);
        let workers = self.workers.clone();
        let sample = async move {
            // If the caller's step is interrupted, a job that has not yet started is dropped.
            let sampled = match select(
                pin!(batch.first_mut()?.reply_to.closed()),
                pin!(workers.sample(&prompts)),
            )
            .await
            {
                Either::Left(_) => return None,
                Either::Right((sampled, _)) => sampled,
            };
            match sampled {
                Ok(sampled) => {
                    let paused = batch
                        .into_iter()
                        .zip(sampled)
                        .filter_map(|(request, replies)| request.record(replies));
                    Some(Vec::from_iter(paused))
                }
                Err(error) => {
                    batch
                        .into_iter()
                        .for_each(|request| drop(request.reply_to.send(Err(error.clone()))));
                    None
                }
            }
        };
        let keep = |paused: Option<_>, sampler: &mut Self, _: &mut _| {
            sampler.queue.extend(paused.into_iter().flatten())
        };
        Box::pin(sample.into_actor(self).map(keep))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{
        BatchLimits, Device, InitShape, Model, ModelSource, SamplingParams, Weights, Worker,
    };

    #[test]
    fn a_flush_samples_only_its_callers_prompts_and_a_pause_changes_no_reply() {
        let shape = InitShape {
            layers: 1,
            hidden: 16,
            heads: 2,
            context: 64,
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
        let sampling = |tokens| {
            Arc::new(SamplingParams {
                temperature: 1.0,
                min_tokens: tokens,
                max_tokens: tokens,
                stop: Vec::new(),
                truncation: None,
            })
        };
        actix::System::new().block_on(async {
            let worker = Worker::local(Device::Cpu.into(), BatchLimits::default_for(Device::Cpu));
            let sampler = Sampler::new([worker].into_iter().collect()).start();
            let ask = |caller, tokens| {
                let prompt = SampleRequest {
                    version: version.id,
                    ids: [1, 2].into(),
                    sampling: sampling(tokens),
                    choices: None,
                    seeds: vec![[7; 32]],
                    given: Vec::new(),
                    is_trained: false,
                    streaming: None,
                };
                Box::pin(enqueue(&sampler, caller, prompt, version.clone()))
            };
            let flush = |caller, may_pause| sampler.send(Flush { caller, may_pause });
            let [early, late] = [(); 2].map(|()| CallerId::unique());
            let mut waiting = ask(late, 40);
            let whole = ask(early, 40);
            flush(early, false).await.unwrap();
            let whole = whole.await.unwrap();
            assert!((&mut waiting).now_or_never().is_none());

            // A prompt that comes later joins the paused reply, and ends before it.
            flush(late, true).await.unwrap();
            let short = ask(late, 2);
            flush(late, true).await.unwrap();
            assert_eq!(short.await.unwrap()[0].tokens, whole[0].tokens[..2]);
            assert!((&mut waiting).now_or_never().is_none());
            flush(late, true).await.unwrap();
            assert_eq!(waiting.await.unwrap(), whole);
        });
    }
}
