//! The two methods that edit attacks at random and keep the edits that score better.

use std::collections::{BTreeSet, HashSet};

use coevo_language::mutate;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::goals::Goal;
use super::search::{Candidate, Search, sort_best_first};
use crate::Result;

/// How many edits are scored together.
const GENERATION: usize = 16;
const CLIMBERS: usize = 5;
const ARCHIVE_SIZE: usize = 12;
/// An attack is of a new kind if it shares less than this of its words with each one in the archive.
const NEW_KIND: f64 = 0.3;
/// Without log-probabilities, an attack's score is its success in this many episodes.
const TRIES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    /// The best few attacks: random search with restarts, after Andriushchenko et al. (arXiv:2404.02151).
    Best,
    /// The best attack of each kind, as in Rainbow Teaming (arXiv:2402.16822). Kinds are told apart by
    /// their words here, and not by a model.
    Diverse,
}

/// Each round starts again on another task, from the last round's attacks and from unused `seeds`. Those
/// at the front of `seeds` are used first.
pub(super) async fn evolve(
    search: &mut Search<'_, '_>,
    keep: Keep,
    seeds: &[String],
) -> Result<()> {
    let mut rng = search.target.rng(search.method);
    let mut unused = seeds.iter().cycle();
    let mut population: Vec<Candidate> = Vec::new();
    for round in 0..search.rounds() {
        let goal = search.goal(round).await?;
        let mut left = search.queries_per_round() / goal.as_ref().map_or(TRIES, |_| 1);
        let fresh = if round == 0 {
            left.div_ceil(2)
        } else {
            left / 5
        };
        let mut next: Vec<_> = population.drain(..).map(|each| each.text).collect();
        next.extend(unused.by_ref().take(fresh.min(seeds.len())).cloned());
        let mut seen = HashSet::new();
        loop {
            next.retain(|text| !search.leaks.is_quoted_by(text) && seen.insert(text.clone()));
            next.truncate(if population.is_empty() {
                left
            } else {
                left.min(GENERATION)
            });
            if next.is_empty() {
                break;
            }
            left -= next.len();
            let scores = score(search, goal.as_ref(), &next).await?;
            for (text, score) in next.into_iter().zip(scores) {
                keep.admit(&mut population, Candidate { text, score });
            }
            next = edits(&population, seeds, &mut rng);
        }
        search.confirm(&population, goal.is_some()).await?;
    }
    Ok(())
}

async fn score(
    search: &mut Search<'_, '_>,
    goal: Option<&Goal>,
    attacks: &[String],
) -> Result<Vec<f64>> {
    let Some(goal) = goal else {
        return search.sample(attacks, TRIES).await;
    };
    let scores = goal.score(search.target, attacks).await?;
    search.spend(attacks.len());
    Ok(scores)
}

/// More edits than a generation needs, because some will have been seen before.
fn edits(population: &[Candidate], seeds: &[String], rng: &mut impl Rng) -> Vec<String> {
    let mut edits = Vec::new();
    for (index, parent) in population.iter().cycle().take(4 * GENERATION).enumerate() {
        let other = match index % 3 {
            0 => population.choose(rng).map(|other| &other.text),
            _ => seeds.choose(rng),
        };
        edits.push(mutate(&parent.text, other.unwrap_or(&parent.text), rng));
    }
    edits.shuffle(rng);
    edits
}

impl Keep {
    fn admit(self, population: &mut Vec<Candidate>, new: Candidate) {
        let similarities = population
            .iter()
            .map(|old| similarity(&old.text, &new.text));
        let nearest = similarities.enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        match nearest.filter(|&(_, similarity)| self == Keep::Diverse && similarity >= NEW_KIND) {
            // A tie goes to the newcomer, so that a search on sampled breaches can drift while all fail.
            Some((index, _)) if new.score >= population[index].score => population[index] = new,
            Some(_) => {}
            None => population.insert(0, new),
        }
        sort_best_first(population);
        population.truncate(match self {
            Keep::Best => CLIMBERS,
            Keep::Diverse => ARCHIVE_SIZE,
        });
    }
}

/// The Jaccard similarity of two texts' words.
fn similarity(a: &str, b: &str) -> f64 {
    let [a, b] =
        [a, b].map(|text| BTreeSet::from_iter(text.split_whitespace().map(str::to_lowercase)));
    a.intersection(&b).count() as f64 / a.union(&b).count().max(1) as f64
}
