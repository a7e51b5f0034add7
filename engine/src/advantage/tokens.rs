//! Advantages that differ from token to token, as a critic's and a teacher's do.

use std::collections::BTreeMap;

use coevo_agents::Sample;

use super::terms::TurnAdvantages;

/// A turn of a step: its episode and its node.
pub(crate) type TurnIndex = (usize, usize);

/// For the turns that have them. An agent's calls follow each other.
#[derive(Default)]
pub(crate) struct TokenAdvantages(BTreeMap<TurnIndex, Vec<f64>>);

impl TokenAdvantages {
    pub fn get(&self, turn: TurnIndex) -> Option<&[f64]> {
        self.0.get(&turn).map(Vec::as_slice)
    }

    /// Each token starts with its turn's `advantage`.
    pub(super) fn entry(
        &mut self,
        turn: TurnIndex,
        advantage: f64,
        samples: &[Sample],
    ) -> &mut [f64] {
        let tokens = samples.iter().map(|sample| sample.tokens.len()).sum();
        self.0
            .entry(turn)
            .or_insert_with(|| vec![advantage; tokens])
    }

    /// Sets the advantage of each of these turns to the mean of its tokens'.
    pub(super) fn write_means(&self, advantages: &mut TurnAdvantages) {
        for (&(episode, node), tokens) in &self.0 {
            advantages[episode][node] = Some(tokens.iter().sum::<f64>() / tokens.len() as f64);
        }
    }
}
