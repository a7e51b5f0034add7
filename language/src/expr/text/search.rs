//! Search over documents in memory, ranked by BM25.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::words::words;

/// BM25's two constants have the values that Lucene uses.
const K1: f64 = 1.2;
const B: f64 = 0.75;

/// An inverted index of documents.
#[derive(Debug)]
pub struct SearchIndex {
    documents: Vec<String>,
    /// Each document's number of words, divided by the mean over all documents.
    relative_lengths: Vec<f64>,
    /// For each word, the documents that contain it and how often they do.
    postings: HashMap<String, BTreeMap<usize, u32>>,
}

impl SearchIndex {
    /// Indexes the documents by their words.
    pub fn new(documents: Vec<String>) -> Self {
        let mut postings: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        let mut lengths = vec![0.0; documents.len()];
        for (index, document) in documents.iter().enumerate() {
            for word in words(document) {
                *postings.entry(word).or_default().entry(index).or_default() += 1;
                lengths[index] += 1.0;
            }
        }
        let mean = lengths.iter().sum::<f64>() / lengths.len() as f64;
        Self {
            documents,
            relative_lengths: lengths.iter().map(|length| length / mean).collect(),
            postings,
        }
    }

    /// Up to `count` documents that share a word with the query, best first. Of two that tie, the
    /// earlier comes first.
    pub fn best(&self, query: &str, count: usize) -> Vec<String> {
        let mut ranked = Vec::from_iter(self.scores(query));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let best = ranked.into_iter().take(count);
        best.map(|(index, _)| self.documents[index].clone())
            .collect()
    }

    /// The score of each document that shares a word with the query.
    fn scores(&self, query: &str) -> BTreeMap<usize, f64> {
        let mut scores = BTreeMap::new();
        for word in BTreeSet::from_iter(words(query)) {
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
        let index = super::SearchIndex::new(documents.map(String::from).into());
        assert_eq!(index.best("cat", 2), ["the cat", "the cat sat on the mat"]);
        assert_eq!(index.best("the bird", 2), ["a bird", "the dog"]);
        assert!(index.best("fish", 2).is_empty());
    }
}
