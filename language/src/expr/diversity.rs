//! How alike texts are: the Jaccard similarity of their sets of word bigrams.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use minijinja::{Error, State, Value};

use super::batch::BatchList;
use super::lists::items;
use super::text::text;
use super::words::words;

/// From this similarity on, two texts count as the same.
const ALIKE: f64 = 0.5;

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

fn similarity(common: usize, sizes: [usize; 2]) -> f64 {
    common as f64 / (sizes[0] + sizes[1] - common) as f64
}

/// Some texts, indexed by their bigrams, so that only those with one in common are compared.
#[derive(Debug, Default)]
pub(super) struct Index {
    numbers: HashMap<String, usize>,
    /// By bigram, the texts that have it.
    holders: Vec<Vec<usize>>,
    /// Each text's bigrams.
    texts: Vec<Vec<usize>>,
    /// The crowding of each text that has been asked for.
    known: Mutex<HashMap<String, f64>>,
}

impl Index {
    pub(super) fn new(texts: impl Iterator<Item = impl AsRef<str>>) -> Index {
        let mut index = Index::default();
        for (place, text) in texts.enumerate() {
            let mut own = Vec::new();
            for bigram in bigrams(text.as_ref()) {
                let number = *index.numbers.entry(bigram).or_insert(index.holders.len());
                index.holders.resize(index.numbers.len(), Vec::new());
                index.holders[number].push(place);
                own.push(number);
            }
            index.texts.push(own);
        }
        index
    }

    fn of(state: &State, function: &str, list: &Value) -> Result<Index, Error> {
        let items = items(state, function, list)?;
        let texts = items.iter().map(|item| text(state, function, item));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        Ok(Index::new(texts.iter().flatten()))
    }

    fn crowding(&self, text: &str) -> f64 {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry(text.to_owned()).or_insert_with(|| {
            let own = bigrams(text);
            let mut common = vec![0; self.texts.len()];
            for &number in own.iter().filter_map(|bigram| self.numbers.get(bigram)) {
                for &holder in &self.holders[number] {
                    common[holder] += 1;
                }
            }
            let mut total = 0.0;
            for (other, common) in self.texts.iter().zip(common) {
                if common > 0 {
                    total += similarity(common, [own.len(), other.len()]);
                }
            }
            total / self.texts.len().max(1) as f64
        })
    }
}

/// How many of the texts are kept, if each is dropped that is like one kept before it.
///
/// Two texts that are alike share half of each one's bigrams, and so one among the rarer half of
/// each. Only those are looked up (the prefix filter of similarity joins).
pub(super) fn distinct(state: &State, texts: &Value) -> Result<usize, Error> {
    let Index {
        holders, mut texts, ..
    } = Index::of(state, "distinct", texts)?;
    let mut kept_holders = vec![Vec::new(); holders.len()];
    // By bigram and by text, the last text that had it and that was compared with it.
    let mut held_by = vec![usize::MAX; holders.len()];
    let mut compared_with = vec![usize::MAX; texts.len()];
    for own in &mut texts {
        own.sort_unstable_by_key(|&number| (holders[number].len(), number));
    }
    let mut kept = 0;
    for (place, own) in texts.iter().enumerate() {
        own.iter().for_each(|&number| held_by[number] = place);
        let rarer = &own[..own.len() / 2 + 1];
        let mut work = 0;
        let mut candidates = rarer.iter().flat_map(|&number| &kept_holders[number]);
        let repeats = candidates.any(|&other: &usize| {
            work += 1;
            if std::mem::replace(&mut compared_with[other], place) == place {
                return false;
            }
            let other = &texts[other];
            work += other.len() as u64;
            let common = other.iter().filter(|&&number| held_by[number] == place);
            similarity(common.count(), [own.len(), other.len()]) >= ALIKE
        });
        state.consume_fuel(work / 256)?;
        if !repeats {
            kept += 1;
            rarer
                .iter()
                .for_each(|&number| kept_holders[number].push(place));
        }
    }
    Ok(kept)
}

/// The text's mean similarity to the texts.
pub(super) fn crowding(state: &State, one: &Value, texts: &Value) -> Result<f64, Error> {
    let one = text(state, "crowding", one)?;
    let crowding = |index: &Index| one.map_or(0.0, |one| index.crowding(&one));
    match texts.downcast_object_ref().and_then(BatchList::index) {
        Some(index) => Ok(crowding(index)),
        None => Ok(crowding(&Index::of(state, "crowding", texts)?)),
    }
}
