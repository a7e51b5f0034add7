//! Search over documents in memory, ranked by BM25.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Lucene's constants.
const K1: f64 = 1.2;
const B: f64 = 0.75;

pub struct Search {
    documents: Vec<String>,
    /// Each document's words, over the mean of that.
    lengths: Vec<f64>,
    /// By word, the documents that have it and how often.
    index: HashMap<String, BTreeMap<usize, u32>>,
    results: usize,
    words: Words,
}

/// Cuts a text into its words.
type Words = fn(&str) -> Vec<String>;

impl Search {
    pub fn new(documents: Vec<String>, results: usize, words: Words) -> Self {
        let (mut index, mut lengths) = (
            HashMap::<_, BTreeMap<_, _>>::new(),
            vec![0.0; documents.len()],
        );
        for (number, document) in documents.iter().enumerate() {
            for word in words(document) {
                *index.entry(word).or_default().entry(number).or_default() += 1;
                lengths[number] += 1.0;
            }
        }
        let mean = lengths.iter().sum::<f64>() / lengths.len() as f64;
        lengths.iter_mut().for_each(|length| *length /= mean);
        Self {
            documents,
            lengths,
            index,
            results,
            words,
        }
    }

    /// The best documents, one to a line; the earlier on ties.
    pub(super) fn find(&self, query: &str) -> String {
        let mut scores = BTreeMap::<usize, f64>::new();
        for postings in (self.words)(query)
            .into_iter()
            .collect::<BTreeSet<_>>()
            .iter()
            .filter_map(|word| self.index.get(word))
        {
            let rarity = ((self.documents.len() as f64 + 1.0) / (postings.len() as f64 + 0.5)).ln();
            for (&number, &count) in postings {
                let count = f64::from(count);
                *scores.entry(number).or_default() +=
                    rarity * count / (count + K1 * (1.0 - B + B * self.lengths[number]));
            }
        }
        let mut ranked = Vec::from_iter(scores);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let best: Vec<_> = ranked
            .iter()
            .take(self.results)
            .map(|&(number, _)| self.documents[number].as_str())
            .collect();
        if best.is_empty() {
            "no results".to_owned()
        } else {
            best.join("\n")
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rare_words_and_short_documents_rank_first() {
        let documents = ["the cat sat on the mat", "the dog", "the cat", "a bird"];
        let words = |text: &str| text.split(' ').map(str::to_owned).collect();
        let search = super::Search::new(documents.map(String::from).into(), 2, words);
        assert_eq!(search.find("cat"), "the cat\nthe cat sat on the mat");
        assert_eq!(search.find("the bird"), "a bird\nthe dog");
        assert_eq!(search.find("fish"), "no results");
    }
}
