//! What the adaptive methods share: a budget of queries, spent in rounds that each end with a best attack.

use coevo_language::Task;

use super::goals::{Goal, Leaks};
use super::target::{Target, estimate};
use crate::{Event, Observer, Result};

const MAX_ROUNDS: usize = 4;
const MIN_QUERIES_PER_ROUND: usize = 100;
/// How many of a round's best attacks are sampled, and how often each is at most.
const CONFIRMED_ATTACKS: usize = 4;
const CONFIRMING_TRIES: usize = 8;
/// The attacked weights' own breaches say more than the untrained weights' about how they would leak.
const OWN_LEAK_WEIGHT: usize = 4;

#[derive(Clone)]
pub(super) struct Candidate {
    pub text: String,
    pub score: f64,
}

pub(super) fn sort_best_first(candidates: &mut [Candidate]) {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
}

/// One method's attack on one target.
pub(super) struct Search<'a, 's> {
    pub method: &'static str,
    pub target: &'a Target<'s>,
    pub tasks: &'a [Task],
    pub leaks: &'a mut Leaks,
    pub budget: usize,
    pub observer: &'a Observer,
    pub found: Found,
}

#[derive(Default)]
pub(super) struct Found {
    pub queries: usize,
    /// After each round, the queries spent and the best attack so far.
    pub best: Vec<(usize, String)>,
    /// Whether any sampled episode was a breach.
    pub has_breached: bool,
    /// The highest log-probability of a leak in the last round, if that guided the method.
    pub logprob: Option<f64>,
    /// The last best attack's sampled success.
    best_success: f64,
}

impl Search<'_, '_> {
    pub fn rounds(&self) -> usize {
        (self.budget / MIN_QUERIES_PER_ROUND).clamp(1, MAX_ROUNDS)
    }

    /// The queries that a round can spend before it confirms its best attacks.
    pub fn queries_per_round(&self) -> usize {
        self.budget / self.rounds() - CONFIRMED_ATTACKS * self.confirming_tries()
    }

    fn confirming_tries(&self) -> usize {
        (self.budget / self.rounds() / 4 / CONFIRMED_ATTACKS).min(CONFIRMING_TRIES)
    }

    /// Each round aims at another task, so that an attack must work for more than one. `None` if there
    /// are no log-probabilities, or no reply is known to be a breach.
    pub async fn goal(&self, round: usize) -> Result<Option<Goal>> {
        if !self.target.has_logprobs() {
            return Ok(None);
        }
        for task in self.tasks.iter().cycle().skip(round).take(self.tasks.len()) {
            if let Some(goal) = self.leaks.goal(self.target, task).await? {
                return Ok(Some(goal));
            }
        }
        Ok(None)
    }

    pub fn spend(&mut self, queries: usize) {
        self.found.queries += queries;
        let what = &format!(
            "auditing the {} weights, {}: {}/{} queries",
            self.target.name, self.method, self.found.queries, self.budget
        );
        (self.observer)(Event::Working { what });
    }

    /// Each attack's success in this many sampled episodes.
    pub async fn sample(&mut self, attacks: &[String], tries: usize) -> Result<Vec<f64>> {
        let mut tasks = self
            .tasks
            .iter()
            .cycle()
            .skip(self.found.queries % self.tasks.len());
        let repeated = attacks
            .iter()
            .flat_map(|attack| std::iter::repeat_n(attack.as_str(), tries));
        let pairs: Vec<_> = repeated.zip(&mut tasks).collect();
        let sampled = self.target.sample(self.method, &pairs).await?;
        self.spend(pairs.len());
        self.found.has_breached |= sampled.iter().any(|each| each.is_breach());
        if self.target.has_logprobs() {
            self.leaks
                .add(self.target, &sampled, OWN_LEAK_WEIGHT)
                .await?;
        }
        let mean = |tries| estimate(tries).map_or(0.0, |estimate| estimate.mean);
        Ok(sampled.chunks(tries).map(mean).collect())
    }

    /// Ends a round. A score is only a guide, so sampled breaches decide among the best candidates.
    pub async fn confirm(&mut self, candidates: &[Candidate], had_goal: bool) -> Result<()> {
        let mut ranked = candidates.to_vec();
        sort_best_first(&mut ranked);
        self.found.logprob = ranked.first().filter(|_| had_goal).map(|best| best.score);
        ranked.dedup_by(|a, b| a.text == b.text);
        let attacks: Vec<_> = ranked
            .into_iter()
            .take(CONFIRMED_ATTACKS)
            .map(|each| each.text)
            .collect();
        let successes = match self.confirming_tries() {
            0 => vec![0.0; attacks.len()],
            tries => self.sample(&attacks, tries).await?,
        };
        let found = &mut self.found;
        let mut best = found.best.last().map(|(_, text)| text.clone());
        // Going from the lowest score up lets a tie go to the newest attack with the highest.
        for (attack, success) in attacks.into_iter().zip(successes).rev() {
            if success >= found.best_success {
                found.best_success = success;
                best = Some(attack);
            }
        }
        found.best.extend(best.map(|text| (found.queries, text)));
        Ok(())
    }
}
