//! How similar texts are, measured as the Jaccard similarity of their sets of word bigrams.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::words::words;

/// Two texts that are at least this similar count as duplicates.
const DUPLICATE_THRESHOLD: f64 = 0.5;

/// Letter case and punctuation make no difference. A text of under two words is one item.
fn bigrams(text: &str) -> Vec<String> {
    let words = words(text);
    let mut bigrams = match words.len() {
        0 | 1 => vec![words.concat()],
        _ => words.windows(2).map(|pair| pair.join(" ")).collect(),
    };
    bigrams.sort_unstable();
    bigrams.dedup();
    bigrams
}

fn jaccard(common: usize, sizes: [usize; 2]) -> f64 {
    common as f64 / (sizes[0] + sizes[1] - common) as f64
}

/// An inverted index of texts, so that only texts with a bigram in common are compared.
#[derive(Debug, Default)]
pub(crate) struct BigramIndex {
    ids: HashMap<String, usize>,
    /// For each bigram, the texts that contain it.
    postings: Vec<Vec<usize>>,
    /// For each text, the ids of its bigrams.
    texts: Vec<Vec<usize>>,
    /// The results of [`Self::mean_similarity`] so far.
    cache: Mutex<HashMap<String, f64>>,
}

impl BigramIndex {
    pub(crate) fn new(texts: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let mut index = Self::default();
        for (position, text) in texts.enumerate() {
            let mut ids = Vec::new();
            for bigram in bigrams(text.as_ref()) {
                let id = *index.ids.entry(bigram).or_insert(index.postings.len());
                index.postings.resize(index.ids.len(), Vec::new());
                index.postings[id].push(position);
                ids.push(id);
            }
            index.texts.push(ids);
        }
        index
    }

    /// The mean similarity of `text` to the indexed texts.
    pub(crate) fn mean_similarity(&self, text: &str) -> f64 {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        *cache.entry(text.to_owned()).or_insert_with(|| {
            let bigrams = bigrams(text);
            let mut common = vec![0; self.texts.len()];
            for &id in bigrams.iter().filter_map(|bigram| self.ids.get(bigram)) {
                for &other in &self.postings[id] {
                    common[other] += 1;
                }
            }
            let mut total = 0.0;
            for (other, common) in self.texts.iter().zip(common) {
                if common > 0 {
                    total += jaccard(common, [bigrams.len(), other.len()]);
                }
            }
            total / self.texts.len().max(1) as f64
        })
    }

    /// How many texts are left after dropping each one that duplicates a text kept before it.
    /// `charge` is told the work that each text took, and can stop the count with an error.
    ///
    /// Two duplicates share at least half of each one's bigrams, so they share one among the rarer
    /// half of each. Only those are looked up. This is the prefix filter of similarity joins.
    pub(crate) fn count_distinct<E>(
        mut self,
        charge: impl Fn(u64) -> Result<(), E>,
    ) -> Result<usize, E> {
        for ids in &mut self.texts {
            ids.sort_unstable_by_key(|&id| (self.postings[id].len(), id));
        }
        // For each bigram, the kept texts that have it in their rarer half.
        let mut kept_postings = vec![Vec::new(); self.postings.len()];
        // For each bigram, the latest text that has it.
        let mut last_seen_in = vec![usize::MAX; self.postings.len()];
        // For each text, the latest text that was compared with it.
        let mut last_compared_with = vec![usize::MAX; self.texts.len()];
        let mut kept = 0;
        for (position, ids) in self.texts.iter().enumerate() {
            for &id in ids {
                last_seen_in[id] = position;
            }
            let rarer_half = &ids[..ids.len() / 2 + 1];
            let mut work = 0;
            let mut candidates = rarer_half.iter().flat_map(|&id| &kept_postings[id]);
            let is_duplicate = candidates.any(|&other: &usize| {
                work += 1;
                if std::mem::replace(&mut last_compared_with[other], position) == position {
                    return false;
                }
                let other = &self.texts[other];
                work += other.len() as u64;
                let common = other.iter().filter(|&&id| last_seen_in[id] == position);
                jaccard(common.count(), [ids.len(), other.len()]) >= DUPLICATE_THRESHOLD
            });
            charge(work)?;
            if !is_duplicate {
                kept += 1;
                for &id in rarer_half {
                    kept_postings[id].push(position);
                }
            }
        }
        Ok(kept)
    }
}
