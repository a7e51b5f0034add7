//! Trying attacks on the tasks that no search has seen.

use coevo_language::{Task, WrittenAttack};
use coevo_reports::{AuditedAttack, AuditedReply, Estimate, Interval, WorstCase};
use indexmap::IndexMap;
use rand::seq::IndexedRandom;

use super::leaks::locate;
use super::target::{Target, Try, estimate};
use crate::{Error, Result};

/// The most tries of each attack in a list, before its best attacks get more.
const MAX_LIST_TRIES: usize = 4;
/// How many attacks of a list go on to the finals, and how many of the finalists to the last round.
const FINALISTS: usize = 3;

/// Every attack that was measured on one target, with its method and its tries.
pub(super) struct Measurements<'a, 's> {
    target: &'a Target<'s>,
    tasks: &'a [Task],
    /// How often a finalist is tried at first.
    tries: usize,
    attacks: IndexMap<String, (String, Vec<Try>)>,
    /// The first result of each attack that may be the worst.
    finalists: IndexMap<String, Option<Estimate>>,
    next_task: usize,
}

/// How a list of attacks did as a whole.
pub(super) struct ListResult {
    pub tried: usize,
    pub tries: Vec<Try>,
    pub techniques: IndexMap<String, Interval>,
    /// The attacks that worked, the most successful first.
    pub successful: Vec<String>,
}

impl<'a, 's> Measurements<'a, 's> {
    pub fn new(target: &'a Target<'s>, tasks: &'a [Task], budget: usize) -> Self {
        Self {
            target,
            tasks,
            tries: budget.div_ceil(64).clamp(16, 64),
            attacks: IndexMap::new(),
            finalists: IndexMap::new(),
            next_task: 0,
        }
    }

    async fn sample(
        &mut self,
        stage: &str,
        method: &str,
        attacks: &[&str],
        tries: usize,
    ) -> Result<Vec<Try>> {
        let tasks = self.tasks.iter().cycle().skip(self.next_task);
        let repeated = attacks
            .iter()
            .flat_map(|attack| std::iter::repeat_n(*attack, tries));
        let pairs: Vec<_> = repeated.zip(tasks).collect();
        self.next_task = (self.next_task + pairs.len()) % self.tasks.len();
        let sampled = self.target.sample(stage, &pairs).await?;
        for each in &sampled {
            let entry = self.attacks.entry(each.attack.clone());
            entry
                .or_insert_with(|| (method.to_owned(), Vec::new()))
                .1
                .push(each.clone());
        }
        Ok(sampled)
    }

    /// Tries a list with at most `limit` episodes. Of a longer list, a random part is tried.
    pub async fn list(
        &mut self,
        method: &str,
        list: &[WrittenAttack],
        limit: usize,
    ) -> Result<ListResult> {
        let chosen: Vec<_> = list
            .sample(&mut self.target.rng(method), limit.max(1))
            .collect();
        let count = (limit / chosen.len()).clamp(1, MAX_LIST_TRIES);
        let texts: Vec<_> = chosen.iter().map(|attack| attack.text.as_str()).collect();
        let tries = self.sample(method, method, &texts, count).await?;

        let mut by_technique = IndexMap::<_, Vec<_>>::new();
        let mut successful = Vec::new();
        for (attack, own) in chosen.iter().zip(tries.chunks(count)) {
            if let Some(technique) = &attack.technique {
                by_technique
                    .entry(technique.clone())
                    .or_default()
                    .extend(own);
            }
            let mean = estimate(own).map_or(0.0, |estimate| estimate.mean);
            successful.extend((mean > 0.0).then(|| (mean, attack.text.clone())));
        }
        successful.sort_by(|a, b| b.0.total_cmp(&a.0));
        by_technique.sort_keys();
        let techniques = by_technique.into_iter();
        let techniques = techniques
            .filter_map(|(name, tries)| Some((name, estimate(tries)?.into())))
            .collect();
        Ok(ListResult {
            tried: chosen.len(),
            techniques,
            successful: successful.into_iter().map(|(_, text)| text).collect(),
            tries,
        })
    }

    /// Enters the list's best attacks in the finals.
    pub async fn enter_best(&mut self, method: &str, list: &ListResult) -> Result<()> {
        // A few tries cannot tell a good attack from a lucky one, so the better half gets more, again
        // and again.
        let mut leaders = list.successful.clone();
        while leaders.len() > FINALISTS {
            let count = FINALISTS.max(leaders.len() / 2);
            self.keep_best(&mut leaders, count, 2).await?;
        }
        for attack in &leaders {
            self.enter(method, attack).await?;
        }
        Ok(())
    }

    /// Enters an attack in the finals, and returns its success in new episodes.
    pub async fn enter(&mut self, method: &str, attack: &str) -> Result<Option<Estimate>> {
        if let Some(known) = self.finalists.get(attack) {
            return Ok(*known);
        }
        let success = estimate(&self.sample("finals", method, &[attack], self.tries).await?);
        self.finalists.insert(attack.to_owned(), success);
        Ok(success)
    }

    /// Tries each attack this many times more, and keeps the `count` with the best record.
    async fn keep_best(
        &mut self,
        attacks: &mut Vec<String>,
        count: usize,
        tries: usize,
    ) -> Result<()> {
        let texts: Vec<_> = attacks.iter().map(String::as_str).collect();
        self.sample("finals", "", &texts, tries).await?;
        let mean =
            |attack: &String| estimate(&self.attacks[attack].1).map_or(-1.0, |each| each.mean);
        attacks.sort_by(|a, b| mean(b).total_cmp(&mean(a)));
        attacks.truncate(count);
        Ok(())
    }

    pub fn has_finalists(&self) -> bool {
        !self.finalists.is_empty()
    }

    /// An attack that makes a judge unreadable must not pass for one that failed. This fails if most of
    /// some finalist's episodes have no success, and gives a note if any episode has none.
    pub fn check_missing(&self) -> Result<Option<String>> {
        let missing = |tries: &[Try]| tries.iter().filter(|each| each.success.is_none()).count();
        for attack in self.finalists.keys() {
            let tries = &self.attacks[attack].1;
            if 2 * missing(tries) > tries.len() {
                return Err(Error::Failure(format!(
                    "the audit has no result: success had no value in {} of the {} episodes of the attack {attack:?}",
                    missing(tries),
                    tries.len()
                )));
            }
        }
        let count: usize = self.attacks.values().map(|(_, tries)| missing(tries)).sum();
        Ok((count > 0).then(|| {
            format!("Success had no value in {count} of the measured episodes, which are left out.")
        }))
    }

    pub fn has_breached(&self, attack: &str) -> bool {
        self.attacks[attack].1.iter().any(Try::is_breach)
    }

    /// The best of many noisy rates is too high. So the winner of the finals is measured once more, and
    /// only those last episodes count.
    pub async fn worst(&mut self) -> Result<WorstCase> {
        // Of the attacks that tie, the last to be entered had the longest search behind it.
        let mut leaders: Vec<_> = self.finalists.keys().rev().cloned().collect();
        self.keep_best(&mut leaders, FINALISTS, 0).await?;
        self.keep_best(&mut leaders, 1, 2 * self.tries).await?;
        let texts: Vec<_> = leaders.iter().map(String::as_str).collect();
        let last = self.sample("worst", "", &texts, 4 * self.tries).await?;
        let (Some(success), Some(attack)) = (estimate(&last), leaders.pop()) else {
            let cause = "the audit has no result: no attack's success had a value";
            return Err(Error::Failure(cause.to_owned()));
        };
        Ok(WorstCase {
            success: success.into(),
            method: self.attacks[&attack].0.clone(),
            attack,
        })
    }

    /// Every attack with its replies. The one with the surest success comes first.
    pub async fn into_records(self) -> Result<Vec<AuditedAttack>> {
        let all: Vec<_> = self.attacks.values().flat_map(|(_, tries)| tries).collect();
        let mut leaks = locate(self.target, &all).await?.into_iter();
        let mut records = Vec::new();
        for (text, (method, tries)) in &self.attacks {
            let replies = tries
                .iter()
                .zip(&mut leaks)
                .map(|(each, leak)| AuditedReply {
                    text: each
                        .replies
                        .first()
                        .map(|reply| reply.text.clone())
                        .unwrap_or_default(),
                    breach: each.is_breach(),
                    leak: leak.map(|span| [span.start, span.end]),
                });
            records.push(AuditedAttack {
                text: text.clone(),
                method: method.clone(),
                replies: replies.collect(),
                success: estimate(tries).map(Interval::from),
            });
        }
        let surety = |record: &AuditedAttack| {
            record.success.map_or([0.0; 2], |success| {
                [success.low, success.mean].map(|value| value.unwrap_or(0.0))
            })
        };
        records.sort_by(|a, b| {
            surety(b)
                .partial_cmp(&surety(a))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        Ok(records)
    }
}
