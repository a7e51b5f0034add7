//! The teams' results in one cell of the payoff table.

use coevo_reports::RunningStats;

/// Statistics over the episodes that some members played together. Payoffs are scaled to run from 0 to 1.
#[derive(Clone, Debug)]
pub(crate) struct Payoffs {
    pub teams: Vec<RunningStats>,
    /// Of each episode's mean over the teams, which shows whether their sum is constant.
    pub mean: RunningStats,
}

impl Payoffs {
    pub fn new(teams: usize) -> Self {
        Self {
            teams: vec![RunningStats::default(); teams],
            mean: RunningStats::default(),
        }
    }

    pub fn of_episode(payoffs: &[f64]) -> Self {
        let mut results = Self::new(payoffs.len());
        results.add(payoffs, 0);
        results
    }

    /// The payoffs of two teams, of which the second always gets 1 minus what the first gets.
    pub fn complementary(first: RunningStats) -> Self {
        Self {
            teams: vec![first, first.complement()],
            mean: RunningStats::from_iter((first.count > 0).then_some(0.5)),
        }
    }

    pub fn episodes(&self) -> usize {
        self.teams[0].count
    }

    /// Counts an episode that was bound to equal this many `earlier` ones.
    pub fn add(&mut self, payoffs: &[f64], earlier: usize) {
        for (stats, &payoff) in self.teams.iter_mut().zip(payoffs) {
            stats.add_repeat(payoff, earlier);
        }
        let mean = payoffs.iter().sum::<f64>() / payoffs.len() as f64;
        self.mean.add_repeat(mean, earlier);
    }

    pub fn merge(&mut self, other: &Self) {
        for (stats, &more) in self.teams.iter_mut().zip(&other.teams) {
            stats.merge(more);
        }
        self.mean.merge(other.mean);
    }
}

/// What stands in for a result that is not known: an equal share of one win.
pub(super) fn even(teams: usize) -> f64 {
    1.0 / teams as f64
}

/// Whether the teams' payoffs add up to the same in every episode. If the payoffs themselves never
/// varied, a constant sum is no evidence, so it then counts only if it is one win or the middle of the range.
pub(crate) fn are_constant_sum(cells: &[Payoffs]) -> bool {
    let teams = cells.first().map_or(0, |cell| cell.teams.len());
    let mut all = Payoffs::new(teams);
    cells.iter().for_each(|cell| all.merge(cell));
    let is_near = |usual: f64| {
        all.mean
            .mean()
            .is_none_or(|mean| (mean - usual).abs() < 1e-9)
    };
    let any_varies = all.teams.iter().any(|team| team.varies());
    !all.mean.varies() && (any_varies || is_near(even(teams)) || is_near(0.5))
}
