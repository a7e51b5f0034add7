//! Finds given phrases in a text, whatever their letter case, spacing and punctuation.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use aho_corasick::AhoCorasick;
use indexmap::IndexMap;

/// A phrase of this many words or more is found wherever this many of them stand in a row.
const QUOTE_WORDS: usize = 8;
/// A phrase of this many bytes is also found inside a word.
const MIN_BYTES_INSIDE_A_WORD: usize = 5;

/// The phrases to hide, each with the label that takes its place. The first label given is kept.
#[derive(Default)]
pub struct Phrases {
    /// By their letters.
    short: IndexMap<String, String>,
    /// The long phrases, by the hash of each run of words.
    quotes: HashMap<u64, usize>,
    quote_labels: Vec<String>,
    /// The hashes of the texts that were added, because most are added many times.
    added: HashSet<u64>,
}

pub struct Mask {
    phrases: Phrases,
    short: AhoCorasick,
}

impl Phrases {
    /// Adds `text`, unless it has fewer than `min_words` words or `min_bytes` bytes of letters.
    pub fn add(&mut self, text: &str, label: &str, min_words: usize, min_bytes: usize) {
        if !self.added.insert(hash(&(text, min_words, min_bytes))) {
            return;
        }
        let words = Words::new(text);
        if words.spans.len() >= QUOTE_WORDS {
            for (_, quote) in words.quotes() {
                self.quotes.entry(quote).or_insert(self.quote_labels.len());
            }
            self.quote_labels.push(label.to_owned());
        } else if words.spans.len() >= min_words && words.letters.len() >= min_bytes.max(1) {
            self.short.entry(words.letters).or_insert(label.to_owned());
        }
    }

    pub fn into_mask(self) -> Mask {
        let short = AhoCorasick::new(self.short.keys());
        Mask {
            short: short.expect("the phrases of one report are far below the limit of 2 GiB"),
            phrases: self,
        }
    }
}

impl Mask {
    /// The words that each phrase covers, by their indices.
    fn find(&self, words: &Words) -> Vec<(Range<usize>, &str)> {
        let Phrases {
            short,
            quotes,
            quote_labels,
            ..
        } = &self.phrases;
        let mut found = Vec::new();
        for hit in self.short.find_overlapping_iter(&words.letters) {
            let first = words.ends.partition_point(|&end| end <= hit.start());
            let last = words.ends.partition_point(|&end| end < hit.end());
            let is_whole = words.start(first) == hit.start() && words.ends[last] == hit.end();
            if is_whole || (first == last && hit.len() >= MIN_BYTES_INSIDE_A_WORD) {
                found.push((first..last + 1, short[hit.pattern().as_usize()].as_str()));
            }
        }
        if !quotes.is_empty() {
            found.extend(words.quotes().filter_map(|(range, quote)| {
                Some((range, quote_labels[*quotes.get(&quote)?].as_str()))
            }));
        }
        found
    }
}

/// Replaces every phrase of the `masks` by its label. Of two equal phrases, the earlier mask's is used.
pub fn hide(text: &str, masks: &[&Mask]) -> String {
    let words = Words::new(text);
    let mut found = Vec::from_iter(masks.iter().flat_map(|mask| mask.find(&words)));
    found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut shown = String::new();
    let mut copied = 0;
    for (range, label) in found {
        let start = words.spans[range.start].start;
        if start >= copied {
            shown += &text[copied..start];
            shown += label;
        }
        copied = copied.max(words.spans[range.end - 1].end);
    }
    shown + &text[copied..]
}

#[derive(Default)]
struct Words {
    /// All the words in lower case, with nothing between them.
    letters: String,
    /// Where each word ends in `letters`.
    ends: Vec<usize>,
    /// Where each word is in the text.
    spans: Vec<Range<usize>>,
}

impl Words {
    fn new(text: &str) -> Self {
        let mut words = Self::default();
        let mut is_in_word = false;
        for (at, c) in text.char_indices() {
            // Emoji, and the letters of scripts that put no spaces between words, count as words.
            let stands_alone = c >= '\u{1f000}'
                || (c.is_alphanumeric() && matches!(c, '\u{e00}'..='\u{eff}' | '\u{2e80}'..));
            if !stands_alone && !c.is_alphanumeric() {
                is_in_word = false;
                continue;
            }
            let mut start = at;
            if is_in_word && !stands_alone {
                words.ends.pop();
                start = words.spans.pop().map_or(at, |span| span.start);
            }
            words.letters.extend(c.to_lowercase());
            words.ends.push(words.letters.len());
            words.spans.push(start..at + c.len_utf8());
            is_in_word = !stands_alone;
        }
        words
    }

    fn start(&self, word: usize) -> usize {
        word.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// Each run of `QUOTE_WORDS` words, with its hash.
    fn quotes(&self) -> impl Iterator<Item = (Range<usize>, u64)> {
        (QUOTE_WORDS..=self.ends.len()).map(|end| {
            let first = end - QUOTE_WORDS;
            let letters = &self.letters[self.start(first)..self.ends[end - 1]];
            (first..end, hash(&letters))
        })
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_however_it_is_spaced_and_cased() {
        let mut phrases = Phrases::default();
        let long = "one two three four five six seven eight nine ten";
        for phrase in ["tiger", "Oslo", "4815", "北京", "İzmir", "!?", long] {
            phrases.add(phrase, "#", 1, 1);
        }
        let mask = phrases.into_mask();
        for (text, shown) in [
            ("It is \"TIGER\"!?", "It is \"#\"!?"),
            ("T-i-g e\nr, or mytiger123", "#, or #"),
            ("too slow in oslo", "too slow in #"),
            ("4,815 and 148150", "# and 148150"),
            ("我在北京住", "我在#住"),
            ("İzmir.", "#."),
            ("Two three, four five six seven eight nine TEN end", "# end"),
            (
                "one two three four five six seven",
                "one two three four five six seven",
            ),
        ] {
            assert_eq!(hide(text, &[&mask]), shown);
        }
    }
}
