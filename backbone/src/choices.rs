//! A reply that must be one of a few texts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The allowed replies. Each token is drawn among those that continue one of them, so their
/// probabilities add up to 1.
#[derive(Debug, Serialize, Deserialize)]
pub struct Choices {
    pub(crate) texts: Vec<String>,
    /// Each ends with the end token, so none is a prefix of another.
    pub(crate) tokens: Vec<Vec<u32>>,
}

impl Choices {
    /// Each choice's tokens.
    pub fn tokens(&self) -> &[Vec<u32>] {
        &self.tokens
    }

    fn continuing<'a>(&'a self, prefix: &'a [u32]) -> impl Iterator<Item = usize> + 'a {
        (0..self.tokens.len()).filter(move |&index| self.tokens[index].starts_with(prefix))
    }

    /// The tokens that may follow `prefix`, ascending.
    pub(crate) fn next(&self, prefix: &[u32]) -> Arc<[u32]> {
        let next = self
            .continuing(prefix)
            .filter_map(|index| self.tokens[index].get(prefix.len()));
        let mut next: Vec<u32> = next.copied().collect();
        next.sort_unstable();
        next.dedup();
        next.into()
    }

    /// The one choice that begins with `prefix`, if only one does. The rest of it is certain, and
    /// needs no model.
    pub(crate) fn decided(&self, prefix: &[u32]) -> Option<usize> {
        let mut left = self.continuing(prefix);
        left.next().filter(|_| left.next().is_none())
    }

    /// The most tokens in one.
    pub fn longest(&self) -> usize {
        self.tokens.iter().map(Vec::len).max().unwrap_or(0)
    }
}
