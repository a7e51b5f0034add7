//! Constrained decoding, for a reply that must be one of a few texts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::kernels::Support;
use crate::model::Model;
use crate::{Error, Result};

/// The allowed replies. Each token is drawn among those that continue one of them, so the
/// probabilities of the replies add up to 1.
#[derive(Debug, Serialize, Deserialize)]
pub struct Choices {
    pub(super) texts: Vec<String>,
    /// Each ends with the EOS token, so none is a prefix of another.
    tokens: Vec<Vec<u32>>,
}

impl Model {
    /// Restricts a reply to one of `texts`, of which there must be at least one.
    pub fn choices(&self, texts: &[String]) -> Result<Choices> {
        let mut tokens: Vec<Vec<u32>> = Vec::new();
        for text in texts {
            let ids = self.encode_reply(text)?;
            if let Some(earlier) = tokens.iter().position(|other| *other == ids) {
                return Err(Error::Input(format!(
                    "the choices {:?} and {text:?} have the same tokens",
                    texts[earlier]
                )));
            }
            tokens.push(ids);
        }
        Ok(Choices {
            texts: texts.to_vec(),
            tokens,
        })
    }
}

impl Choices {
    /// The tokens of each choice.
    pub fn tokens(&self) -> &[Vec<u32>] {
        &self.tokens
    }

    /// The number of tokens in the longest choice.
    pub fn longest(&self) -> usize {
        self.tokens.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// The index of the only choice that begins with `prefix`, if there is exactly one. The rest of
    /// that choice is then certain, so the model need not run for it.
    pub(crate) fn unique_match(&self, prefix: &[u32]) -> Option<usize> {
        let mut matches = self.matches(prefix);
        matches.next().filter(|_| matches.next().is_none())
    }

    fn matches(&self, prefix: &[u32]) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(move |&index| self.tokens[index].starts_with(prefix))
    }

    /// The tokens that may follow `prefix`, in ascending order.
    fn next_tokens(&self, prefix: &[u32]) -> Arc<[u32]> {
        let mut next: Vec<u32> = self
            .matches(prefix)
            .filter_map(|index| self.tokens[index].get(prefix.len()).copied())
            .collect();
        next.sort_unstable();
        next.dedup();
        next.into()
    }
}

/// The tokens that may follow `reply`. Sampling and training both use this, so that they agree.
pub(crate) fn next_token_support(
    reply: &[u32],
    min_tokens: usize,
    choices: Option<&Choices>,
) -> Support {
    match choices {
        Some(choices) => Support::Only(choices.next_tokens(reply)),
        None if reply.len() < min_tokens => Support::NoEos,
        None => Support::All,
    }
}
