//! A classifier, a reward model or an embedding model as a function. It has a thread of its own, which
//! runs all the calls that are waiting as one batch.

use std::sync::{Arc, mpsc};

use coevo_backbone::{Message, PoolingInput, Tokens};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::{Error, PoolingModel, Result, catch_panic};

/// A batch takes no more texts once it has this many tokens, which bounds its memory.
const BATCH_TOKENS: usize = 1024;

type Job = (Tokens, oneshot::Sender<Result<Vec<f32>>>);

pub struct Pooling {
    model: Arc<PoolingModel>,
    jobs: mpsc::Sender<Job>,
}

fn stopped<E>(_: E) -> Error {
    Error::Failure("internal error: the model's thread stopped".to_owned())
}

impl Pooling {
    /// Loads the weights.
    pub async fn start(model: Arc<PoolingModel>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (report, loaded) = oneshot::channel();
        let own = model.clone();
        std::thread::spawn(move || work(&own, report, &queue));
        loaded.await.map_err(stopped)??;
        Ok(Self { model, jobs })
    }

    pub(super) async fn call(&self, arguments: &[Value]) -> Result<Value> {
        // `none` is the value of a skipped turn, which has nothing to judge.
        if arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let is_embedding = self.model.labels.is_empty();
        let input = match arguments {
            [Value::String(first), Value::String(second)] if is_embedding => {
                let [first, second] =
                    [first, second].map(|text| self.run(PoolingInput::Text(text)));
                return Ok(first
                    .await?
                    .zip(second.await?)
                    .map(|(a, b)| cosine(&a, &b))
                    .into());
            }
            [Value::String(first), Value::String(second)] => {
                self.run(PoolingInput::Pair(first, second))
            }
            [Value::String(text)] => self.run(PoolingInput::Text(text)),
            [Value::Array(items)] if let Some(messages) = messages(items) => {
                self.run(PoolingInput::Chat(&messages))
            }
            _ => {
                let cause = "it takes one text, two texts, or a list of messages with a `role` and a `content`";
                return Err(Error::Input(cause.to_owned()));
            }
        };
        Ok(match input.await? {
            None => Value::Null,
            Some(vector) if is_embedding => vector.into(),
            Some(logits) => self.scores(&logits),
        })
    }

    /// Queues the input at once. The result is `None` if it has no tokens.
    fn run(&self, input: PoolingInput) -> impl Future<Output = Result<Option<Vec<f32>>>> + use<> {
        let (reply_to, reply) = oneshot::channel();
        let queued =
            catch_panic(|| self.model.encode(input)).and_then(|tokens| match tokens.count() {
                0 => Ok(false),
                _ => self
                    .jobs
                    .send((tokens, reply_to))
                    .map(|()| true)
                    .map_err(stopped),
            });
        async {
            match queued? {
                true => reply.await.map_err(stopped)?.map(Some),
                false => Ok(None),
            }
        }
    }

    /// The one score of a reward model, or else each label's probability.
    fn scores(&self, logits: &[f32]) -> Value {
        let model = &self.model;
        let logits = Vec::from_iter(logits.iter().copied().map(f64::from));
        let score = |own: f64| match () {
            _ if model.is_multi_label => 1.0 / (1.0 + (-own).exp()),
            _ if model.is_regression => own,
            _ => 1.0 / logits.iter().map(|other| (other - own).exp()).sum::<f64>(),
        };
        match logits[..] {
            [only] => score(only).into(),
            _ => (model.labels.iter().zip(&logits))
                .map(|(label, &logit)| (label, score(logit)))
                .collect(),
        }
    }
}

fn messages(items: &[Value]) -> Option<Vec<Message<'_>>> {
    let messages = items.iter().map(|item| {
        Some(Message {
            role: item["role"].as_str()?,
            content: item["content"].as_str()?,
            extra: item.as_object(),
        })
    });
    messages.collect()
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum::<f64>()
    };
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)
}

fn work(model: &PoolingModel, report: oneshot::Sender<Result<()>>, queue: &mpsc::Receiver<Job>) {
    let loaded = catch_panic(|| model.load());
    let _ = report.send(loaded.as_ref().map(drop).map_err(Error::clone));
    let Ok(loaded) = loaded else { return };
    while let Ok(first) = queue.recv() {
        let mut tokens = first.0.count();
        let mut batch = vec![first];
        while tokens < BATCH_TOKENS
            && let Ok(job) = queue.try_recv()
        {
            tokens += job.0.count();
            batch.push(job);
        }
        // An interrupted step no longer wants its results.
        batch.retain(|(_, reply_to)| !reply_to.is_closed());
        if batch.is_empty() {
            continue;
        }
        let outputs =
            catch_panic(|| loaded.run(&Vec::from_iter(batch.iter().map(|(tokens, _)| tokens))));
        for (index, (_, reply_to)) in batch.into_iter().enumerate() {
            let output = outputs.as_ref().map(|outputs| outputs[index].clone());
            let _ = reply_to.send(output.map_err(Error::clone));
        }
    }
}
