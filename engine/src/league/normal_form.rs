//! A game in which each side picks one member, and what mixtures of members earn in it.

/// For each side, the probability of each of its members. The sides draw independently.
pub(crate) type Mixtures = Vec<Vec<f64>>;

pub(super) struct NormalForm {
    /// How many members each side has.
    pub shape: Vec<usize>,
    /// For each side, its payoff in each cell. The last side's member changes fastest.
    pub payoffs: Vec<Vec<f64>>,
}

impl NormalForm {
    /// What each member of `side` earns against the other sides' mixtures.
    pub fn member_payoffs(&self, side: usize, mixtures: &[Vec<f64>]) -> Vec<f64> {
        // Each pass averages one axis away: first those before the side's own, then those after it.
        let mut payoffs = self.payoffs[side].clone();
        for mixture in &mixtures[..side] {
            let mut sums = vec![0.0; payoffs.len() / mixture.len()];
            for (block, weight) in payoffs.chunks(sums.len()).zip(mixture) {
                for (sum, payoff) in sums.iter_mut().zip(block) {
                    *sum += weight * payoff;
                }
            }
            payoffs = sums;
        }
        for mixture in mixtures[side + 1..].iter().rev() {
            let rows = payoffs.chunks(mixture.len());
            payoffs = rows.map(|row| dot(row, mixture)).collect();
        }
        payoffs
    }

    /// What a side gains by switching alone to its best member, averaged over the sides. That is
    /// NashConv over the number of sides, and it is 0 at an equilibrium.
    pub fn exploitability(&self, mixtures: &[Vec<f64>]) -> f64 {
        let gains = mixtures.iter().enumerate().map(|(side, own)| {
            let payoffs = self.member_payoffs(side, mixtures);
            let current = dot(&payoffs, own);
            payoffs.into_iter().fold(current, f64::max) - current
        });
        gains.sum::<f64>() / mixtures.len() as f64
    }
}

pub(super) fn dot(values: &[f64], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(a, b)| a * b).sum()
}
