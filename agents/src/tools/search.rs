//! Search over documents in memory, ranked by BM25.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// BM25's two constants have the values that Lucene uses.
const K1: f64 = 1.2;
const B: f64 = 0.75;

/// Splits a text into words.
type Tokenizer = fn(&str) -> Vec<String>;

pub struct Search {
    documents: Vec<String>,
    /// Each document's number of words, divided by the mean over all documents.
    relative_lengths: Vec<f64>,
    /// For each word, the documents that contain it and how often they do.
    postings: HashMap<String, BTreeMap<usize, u32>>,
    max_results: usize,
    tokenize: Tokenizer,
}

impl Search {
    pub fn new(documents: Vec<String>, max_results: usize, tokenize: Tokenizer) -> Self {
        let mut postings: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        let mut lengths = vec![0.0; documents.len()];
        for (index, document) in documents.iter().enumerate() {
            for word in tokenize(document) {
                *postings.entry(word).or_default().entry(index).or_default() += 1;
                lengths[index] += 1.0;
            }
        }
        let mean = lengths.iter().sum::<f64>() / lengths.len() as f64;
        Self {
            documents,
            relative_lengths: lengths.iter().map(|length| length / mean).collect(),
            postings,
            max_results,
            tokenize,
        }
    }

    /// Returns the best documents, one on each line. Of two that tie, the earlier comes first.
    pub(super) fn find(&self, query: &str) -> String {
        let mut ranked = Vec::from_iter(self.scores(query));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let best: Vec<_> = ranked
            .iter()
            .take(self.max_results)
            .map(|&(index, _)| self.documents[index].as_str())
            .collect();
        if best.is_empty() {
            "no results".to_owned()
        } else {
            best.join("\n")
        }
    }

    /// The score of each document that shares a word with the query.
    fn scores(&self, query: &str) -> BTreeMap<usize, f64> {
        let mut scores = BTreeMap::new();
        for word in BTreeSet::from_iter((self.tokenize)(query)) {
            let Some(postings) = self.postings.get(&word) else {
                continue;
            };
            let idf = ((self.documents.len() as f64 + 1.0) / (postings.len() as f64 + 0.5)).ln();
            for (&index, &count) in postings {
                let count = f64::from(count);
                let length_penalty = K1 * (1.0 - B + B * self.relative_lengths[index]);
                *scores.entry(index).or_insert(0.0) += idf * count / (count + length_penalty);
            }
        }
        scores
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
