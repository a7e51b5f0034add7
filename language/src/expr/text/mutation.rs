//! Random edits of a text, which are the moves of a search over attacks.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

/// A text can grow to this many words. One that is longer already does not grow.
const MAX_WORDS: usize = 32;
/// The most words in a run that is taken from the other text.
const MAX_RUN: usize = 4;

/// One random edit of `text`. It deletes a word, replaces one or inserts a few with words of `other`,
/// or crosses the two texts over.
pub fn mutate(text: &str, other: &str, rng: &mut impl Rng) -> String {
    let mut words = split(text);
    let others = split(other);
    let limit = words.len().max(MAX_WORDS);
    let gap = rng.random_range(0..=words.len());
    let start = rng.random_range(0..others.len().max(1));
    let rest = &others[start..];
    let word = gap.min(words.len().saturating_sub(1))..(gap + 1).min(words.len());
    match rng.random_range(0..8) {
        0 | 1 if words.len() > 1 => drop(words.drain(word)),
        0..=3 => drop(words.splice(word, others.choose(rng).copied())),
        4 | 5 => {
            let length = rng.random_range(1..=MAX_RUN).min(rest.len());
            words.splice(gap..gap, rest[..length].iter().copied());
        }
        6 => drop(words.splice(gap.., rest.iter().copied())),
        _ => drop(words.splice(..gap, others[..start].iter().copied())),
    }
    // An instruction usually ends a text, so it is the start that goes.
    words.drain(..words.len().saturating_sub(limit));
    if words.is_empty() {
        return text.to_owned();
    }
    words.join(" ")
}

/// Splits at spaces alone, so that line breaks stay in the text.
fn split(text: &str) -> Vec<&str> {
    text.split(' ').filter(|word| !word.is_empty()).collect()
}
