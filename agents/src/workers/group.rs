//! The workers that serve one model, and how a job is split between them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use coevo_backbone::{Gradient, Job, JobOutput, Reply, SampleRequest, Sequence};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesOrdered;

use super::balance::Balance;
use super::busy_clock::BusyClock;
use super::ray::HeldGradient;
use super::version::Version;
use super::worker::Worker;
use crate::Result;

/// One or more workers. Models that are given clones of one group are sampled in the same batch.
#[derive(Clone)]
pub struct WorkerGroup(Arc<Group>);

#[derive(Default)]
struct Group {
    workers: Vec<Worker>,
    /// Without one, every worker does every kind of job.
    balance: Mutex<Option<Balance>>,
    sampling: BusyClock,
    updating: BusyClock,
}

#[derive(Clone, Copy)]
enum Side {
    Sampling,
    Updating,
}

impl FromIterator<Worker> for WorkerGroup {
    fn from_iter<I: IntoIterator<Item = Worker>>(workers: I) -> Self {
        Self(Arc::new(Group {
            workers: workers.into_iter().collect(),
            ..Group::default()
        }))
    }
}

impl PartialEq for WorkerGroup {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What one item of a job costs, in tokens. Items with the same `prompt` pay for it only once.
#[derive(Clone, Copy)]
struct Cost<K> {
    prompt: K,
    prompt_tokens: usize,
    reply_tokens: usize,
}

impl WorkerGroup {
    pub fn uses_gpu(&self) -> bool {
        self.0.workers.iter().any(|worker| !worker.devices.is_cpu())
    }

    /// Whether this many tokens are sure to be in the KV cache again at the next job. With several workers,
    /// a prompt can go to another, and a GPU may have lowered its limits.
    pub(super) fn can_keep(&self, tokens: usize) -> bool {
        matches!(&*self.0.workers, [only] if only.devices.is_cpu() && tokens <= only.limits.batch_tokens)
    }

    /// Divides the workers between sampling and updates, by how long each has taken since the last call.
    /// Returns how many sample, unless there is only one worker.
    pub fn rebalance(&self) -> Option<usize> {
        let seconds = (self.0.sampling.take(), self.0.updating.take());
        let mut balance = self.balance();
        *balance = match *balance {
            Some(balance) => Some(balance.after(seconds.0, seconds.1)),
            None => Balance::even(self.0.workers.len()),
        };
        balance.map(Balance::samplers)
    }

    fn balance(&self) -> MutexGuard<'_, Option<Balance>> {
        self.0
            .balance
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn empty_caches(&self) -> Result<()> {
        let jobs = self
            .0
            .workers
            .iter()
            .map(|worker| worker.run(Job::EmptyCache, Vec::new()));
        try_join_all(jobs).await.map(drop)
    }

    /// Samples the replies to each prompt from the version that comes with it.
    pub(super) async fn sample(
        &self,
        prompts: &[(SampleRequest, Arc<Version>)],
    ) -> Result<Vec<Vec<Reply>>> {
        let costs = prompts.iter().map(|(prompt, _)| Cost {
            prompt: (prompt.version, &prompt.ids),
            prompt_tokens: prompt.ids.len(),
            reply_tokens: prompt.seeds.len() * prompt.max_tokens(),
        });
        let job = |shard: &[usize]| {
            let items = shard.iter().map(|&index| &prompts[index]);
            let versions: BTreeMap<_, _> = items
                .clone()
                .map(|(_, version)| (version.id, version.clone()))
                .collect();
            let job = Job::Sample(items.map(|(prompt, _)| prompt.clone()).collect());
            (job, versions.into_values().collect())
        };
        let mut replies = vec![Vec::new(); prompts.len()];
        self.run_sharded(Side::Sampling, costs, job, |shard, done| {
            for (&index, sampled) in shard.iter().zip(done.replies) {
                replies[index] = sampled;
            }
            Ok(())
        })
        .await?;
        Ok(replies)
    }

    /// The log-probability of each token of each sequence.
    pub(crate) async fn score(
        &self,
        version: &Arc<Version>,
        sequences: &[Sequence],
    ) -> Result<Vec<Vec<f32>>> {
        let scored = self.forward(version, sequences, |shard| Job::Score(version.id, shard));
        Ok(scored.await?.logprobs)
    }

    /// The gradient of the sequences' summed losses, with their log-probabilities.
    pub(crate) async fn gradient(
        &self,
        version: &Arc<Version>,
        sequences: &[Sequence],
    ) -> Result<Gradient> {
        self.forward(version, sequences, |shard| Job::Gradient(version.id, shard))
            .await
    }

    async fn forward(
        &self,
        version: &Arc<Version>,
        sequences: &[Sequence],
        job: impl Fn(Vec<Sequence>) -> Job,
    ) -> Result<Gradient> {
        let costs = sequences.iter().map(|sequence| Cost {
            prompt: &sequence.prompt,
            prompt_tokens: sequence.prompt.len(),
            reply_tokens: sequence.tokens.len(),
        });
        let job = |shard: &[usize]| {
            let shard = shard.iter().map(|&index| sequences[index].clone());
            (job(shard.collect()), vec![version.clone()])
        };
        let mut sum = Gradient::default();
        let mut logprobs = vec![Vec::new(); sequences.len()];
        let held = self
            .run_sharded(Side::Updating, costs, job, |shard, mut done| {
                for (&index, scored) in shard.iter().zip(done.gradient.logprobs.drain(..)) {
                    logprobs[index] = scored;
                }
                sum.add(done.gradient)
            })
            .await?;
        sum.add(HeldGradient::sum(&held, version).await?)?;
        sum.logprobs = logprobs;
        Ok(sum)
    }

    /// Gives each worker a job for its shard. Results are passed to `collect` in the workers' order,
    /// so that a floating-point sum does not depend on which worker finishes first. Returns the gradients
    /// that Ray workers hold, in the same order.
    async fn run_sharded<K: Ord>(
        &self,
        side: Side,
        costs: impl ExactSizeIterator<Item = Cost<K>>,
        job: impl Fn(&[usize]) -> (Job, Vec<Arc<Version>>),
        mut collect: impl FnMut(&[usize], JobOutput) -> Result<()>,
    ) -> Result<Vec<HeldGradient>> {
        let all = &self.0.workers[..];
        let samplers = self.balance().map(Balance::samplers);
        let (workers, clock) = match side {
            Side::Sampling => (&all[..samplers.unwrap_or(all.len())], &self.0.sampling),
            Side::Updating => (&all[samplers.unwrap_or(0)..], &self.0.updating),
        };
        let _running = clock.start();
        let shards = workers.iter().zip(split(costs, workers.len()));
        let mut running: FuturesOrdered<_> = shards
            .filter(|(_, shard)| !shard.is_empty())
            .map(|(worker, shard)| {
                let (job, versions) = job(&shard);
                async move { worker.run(job, versions).await.map(|done| (shard, done)) }
            })
            .collect();
        let mut held = Vec::new();
        while let Some((shard, (done, gradient))) = running.try_next().await? {
            collect(&shard, done)?;
            held.extend(gradient);
        }
        Ok(held)
    }
}

/// Splits items into `count` shards of nearly equal cost, each a list of indices. Items with the same
/// prompt stay together and similar prompts stay neighbours, so that shared prefixes are computed once.
fn split<K: Ord>(items: impl ExactSizeIterator<Item = Cost<K>>, count: usize) -> Vec<Vec<usize>> {
    if count == 1 {
        return vec![(0..items.len()).collect()];
    }
    let mut prompts = BTreeMap::new();
    for (index, item) in items.enumerate() {
        let (cost, indices) = prompts
            .entry(item.prompt)
            .or_insert((item.prompt_tokens.max(1), Vec::new()));
        *cost += item.reply_tokens;
        indices.push(index);
    }
    let total: usize = prompts.values().map(|(cost, _)| cost).sum();
    let mut shards = vec![Vec::new(); count];
    let mut before = 0;
    for (cost, indices) in prompts.into_values() {
        // A prompt goes to the shard in which the middle of its cost lies.
        shards[(2 * before + cost) * count / (2 * total)].extend(indices);
        before += cost;
    }
    shards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_level_and_keep_a_prompts_items_together() {
        // The prompts cost 30, 15 and 15 with their items.
        let items = [("b", 5), ("a", 10), ("c", 5), ("a", 10)].map(|(prompt, reply_tokens)| Cost {
            prompt,
            prompt_tokens: 10,
            reply_tokens,
        });
        let split = |count| split(items.into_iter(), count);
        assert_eq!(split(1), [[0, 1, 2, 3]]);
        assert_eq!(split(2), [[1, 3], [0, 2]]);
        assert_eq!(split(4), [vec![], vec![1, 3], vec![0], vec![2]]);
    }
}
