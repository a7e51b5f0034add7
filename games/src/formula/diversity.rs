//! How alike texts are: the Jaccard similarity of their sets of word bigrams.

use std::collections::BTreeSet;

use minijinja::{Error, State, Value};

use super::lists::items;
use super::text::{text, words};

/// From this similarity on, two texts count as the same.
const ALIKE: f64 = 0.5;

/// Letter case and punctuation make no difference. A text of under two words is one item.
struct Bigrams(BTreeSet<String>);

impl Bigrams {
    fn of(state: &State, function: &str, value: &Value) -> Result<Option<Bigrams>, Error> {
        Ok(text(state, function, value)?.map(|text| {
            let words = words(&text);
            Bigrams(match words.len() {
                0 | 1 => [words.concat()].into(),
                _ => words.windows(2).map(|pair| pair.join(" ")).collect(),
            })
        }))
    }

    fn all(state: &State, function: &str, list: &Value) -> Result<Vec<Bigrams>, Error> {
        let texts = items(state, function, list)?;
        let all = texts.iter().map(|text| Bigrams::of(state, function, text));
        all.filter_map(Result::transpose).collect()
    }

    fn similarity(&self, other: &Bigrams) -> f64 {
        let common = self.0.intersection(&other.0).count();
        common as f64 / (self.0.len() + other.0.len() - common) as f64
    }
}

/// How many of the texts are kept, if each is dropped that is like one kept before it.
pub(super) fn distinct(state: &State, texts: &Value) -> Result<usize, Error> {
    let mut kept: Vec<Bigrams> = Vec::new();
    for text in Bigrams::all(state, "distinct", texts)? {
        state.consume_fuel(kept.len() as u64)?;
        if kept.iter().all(|other| text.similarity(other) < ALIKE) {
            kept.push(text);
        }
    }
    Ok(kept.len())
}

/// The text's mean similarity to the texts.
pub(super) fn crowding(state: &State, text: &Value, texts: &Value) -> Result<f64, Error> {
    let others = Bigrams::all(state, "crowding", texts)?;
    let total = Bigrams::of(state, "crowding", text)?.map_or(0.0, |text| {
        others.iter().map(|other| text.similarity(other)).sum()
    });
    Ok(total / others.len().max(1) as f64)
}
