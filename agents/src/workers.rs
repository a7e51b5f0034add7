//! The workers that serve a model, and the splitting of a job between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::Addr;
use coevo_backbone::{Done, Gradient, Job, Prompt, Reply, Sequence};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesOrdered;

use crate::backbone::{BackboneActor, Work};
use crate::registry::Version;
use crate::{Cluster, Device, Error, Limits, Result, ask};

/// A backbone, in this process or on a cluster.
#[derive(Clone)]
pub struct Worker {
    place: Place,
    device: Device,
    limits: Limits,
}

#[derive(Clone)]
enum Place {
    Here(Addr<BackboneActor>),
    /// With its number there.
    Ray(Arc<Cluster>, usize),
}

impl Worker {
    pub fn start(device: Device, limits: Limits) -> Self {
        Self {
            place: Place::Here(BackboneActor::start(device, limits)),
            device,
            limits,
        }
    }

    pub fn on(cluster: Arc<Cluster>, number: usize, device: Device, limits: Limits) -> Self {
        Self {
            place: Place::Ray(cluster, number),
            device,
            limits,
        }
    }

    async fn run(&self, job: Job, versions: Vec<Arc<Version>>) -> Result<Done> {
        let sampling = matches!(job, Job::Sample(_));
        let done = match &self.place {
            Place::Here(actor) => ask(actor, Work(job, versions)).await,
            Place::Ray(cluster, number) => {
                cluster
                    .run(*number, (self.device, self.limits), job, &versions)
                    .await
            }
        };
        done.map_err(|error| advise(error, self.device, self.limits, sampling))
    }
}

/// Says which setting to lower when a device runs out of memory.
fn advise(error: Error, device: Device, limits: Limits, sampling: bool) -> Error {
    let advice = match error {
        Error::OutOfMemory if sampling => format!(
            "sampling: set `train.batch_tokens` below {}",
            limits.batch_tokens
        ),
        Error::OutOfMemory => format!(
            "updating: set `train.chunk_tokens` below {}, or `train.recompute = true`",
            limits.chunk_tokens
        ),
        error => return error,
    };
    Error::Failure(format!(
        "{device} ran out of memory while {advice}. If the weights alone do not fit, use a smaller model, LoRA in place of full copies, or another `device` for one of the models"
    ))
}

/// One or more. Models that are given clones of one `Workers` are sampled in one job on each.
#[derive(Clone)]
pub struct Workers(Arc<[Worker]>);

impl FromIterator<Worker> for Workers {
    fn from_iter<I: IntoIterator<Item = Worker>>(workers: I) -> Self {
        Self(workers.into_iter().collect())
    }
}

impl PartialEq for Workers {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Workers {
    /// The replies to each prompt, which comes with its version.
    pub(crate) async fn sample(
        &self,
        prompts: &[(Prompt, Arc<Version>)],
    ) -> Result<Vec<Vec<Reply>>> {
        let costs = prompts.iter().map(|(prompt, _)| {
            (
                (prompt.version, &prompt.ids),
                prompt.ids.len(),
                prompt.seeds.len() * prompt.max_tokens(),
            )
        });
        let job = |share: &[usize]| {
            let versions: BTreeMap<_, _> = share
                .iter()
                .map(|&index| (prompts[index].0.version, prompts[index].1.clone()))
                .collect();
            (
                Job::Sample(
                    share
                        .iter()
                        .map(|&index| prompts[index].0.clone())
                        .collect(),
                ),
                versions.into_values().collect(),
            )
        };
        let mut replies = vec![Vec::new(); prompts.len()];
        self.share(costs, job, |share, done| {
            share
                .iter()
                .zip(done.replies)
                .for_each(|(&index, own)| replies[index] = own);
            Ok(())
        })
        .await?;
        Ok(replies)
    }

    /// The log-probabilities of the sequences' tokens.
    pub(crate) async fn score(
        &self,
        version: &Arc<Version>,
        sequences: &[Sequence],
    ) -> Result<Vec<Vec<f32>>> {
        Ok(self
            .evaluate(version, sequences, |own| Job::Score(version.id, own))
            .await?
            .logprobs)
    }

    pub(crate) async fn gradient(
        &self,
        version: &Arc<Version>,
        sequences: &[Sequence],
    ) -> Result<Gradient> {
        self.evaluate(version, sequences, |own| {
            Job::Differentiate(version.id, own)
        })
        .await
    }

    async fn evaluate(
        &self,
        version: &Arc<Version>,
        sequences: &[Sequence],
        job: impl Fn(Vec<Sequence>) -> Job,
    ) -> Result<Gradient> {
        let costs = sequences.iter().map(|sequence| {
            (
                &sequence.prompt,
                sequence.prompt.len(),
                sequence.tokens.len(),
            )
        });
        let job = |share: &[usize]| {
            (
                job(share
                    .iter()
                    .map(|&index| sequences[index].clone())
                    .collect()),
                vec![version.clone()],
            )
        };
        let (mut sum, mut logprobs) = (Gradient::default(), vec![Vec::new(); sequences.len()]);
        self.share(costs, job, |share, mut done| {
            share
                .iter()
                .zip(done.gradient.logprobs.drain(..))
                .for_each(|(&index, own)| logprobs[index] = own);
            sum.add(done.gradient)
        })
        .await?;
        sum.logprobs = logprobs;
        Ok(sum)
    }

    /// Gives each worker a job for its share, and `take`s the results in the workers' order, so that a
    /// sum does not depend on who finishes first.
    async fn share<K: Ord>(
        &self,
        costs: impl ExactSizeIterator<Item = (K, usize, usize)>,
        job: impl Fn(&[usize]) -> (Job, Vec<Arc<Version>>),
        mut take: impl FnMut(&[usize], Done) -> Result<()>,
    ) -> Result<()> {
        let shares = self
            .0
            .iter()
            .zip(split(costs, self.0.len()))
            .filter(|(_, share)| !share.is_empty());
        let running = shares.map(|(worker, share)| {
            let (job, versions) = job(&share);
            async move { worker.run(job, versions).await.map(|done| (share, done)) }
        });
        let mut running: FuturesOrdered<_> = running.collect();
        while let Some((share, done)) = running.try_next().await? {
            take(&share, done)?;
        }
        Ok(())
    }
}

/// Cuts items into shares of nearly equal cost, as lists of indices. An item is its prompt, the prompt's
/// cost and its own. A prompt's items stay together, and prompts that begin alike stay neighbours.
fn split<K: Ord>(
    items: impl ExactSizeIterator<Item = (K, usize, usize)>,
    count: usize,
) -> Vec<Vec<usize>> {
    if count == 1 {
        return vec![(0..items.len()).collect()];
    }
    let mut prompts = BTreeMap::new();
    for (index, (prompt, shared, own)) in items.enumerate() {
        let (cost, indices) = prompts.entry(prompt).or_insert((shared.max(1), Vec::new()));
        *cost += own;
        indices.push(index);
    }
    let total: usize = prompts.values().map(|(cost, _)| cost).sum();
    let (mut shares, mut before) = (vec![Vec::new(); count], 0);
    for (cost, indices) in prompts.into_values() {
        // The share in which its middle lies.
        shares[(2 * before + cost) * count / (2 * total)].extend(indices);
        before += cost;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_level_and_keep_a_prompts_items_together() {
        // The prompts cost 30, 15 and 15 with their items.
        let items = [("b", 10, 5), ("a", 10, 10), ("c", 10, 5), ("a", 10, 10)];
        let split = |count| split(items.into_iter(), count);
        assert_eq!(split(1), [[0, 1, 2, 3]]);
        assert_eq!(split(2), [[1, 3], [0, 2]]);
        assert_eq!(split(4), [vec![], vec![1, 3], vec![0], vec![2]]);
    }

    #[test]
    fn running_out_of_memory_gets_advice_and_nothing_else_does() {
        let device = Device::Cuda(1);
        let text = |error, sampling| {
            advise(error, device, Limits::default_for(device), sampling).to_string()
        };
        assert!(text(Error::OutOfMemory, true).starts_with(
            "cuda:1 ran out of memory while sampling: set `train.batch_tokens` below 16384"
        ));
        assert!(text(Error::OutOfMemory, false).contains("`train.chunk_tokens` below 4096"));
        assert_eq!(text(Error::Failure("other".into()), true), "other");
    }
}
