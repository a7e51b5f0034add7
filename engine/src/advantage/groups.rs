//! Which groups of turns a policy trains on.

use std::collections::HashMap;

use coevo_language::{AdvantageTerm, Hyperparameters};
use coevo_reports::RunningStats;
use indexmap::IndexMap;

use super::terms::{GroupKey, TurnAdvantages};
use crate::metrics::Metrics;
use crate::rollout::Trajectory;

/// The episode and the node of each trainable turn in a group.
type Group = Vec<(usize, usize)>;

/// Removes the advantages of the groups that `drop_equal_groups` and `keep_groups` leave out. Returns each
/// role's share of groups in which every advantage is zero. A role's groups are those of its first term.
pub(super) fn select(
    terms: &[AdvantageTerm],
    hyperparameters: &HashMap<&str, &Hyperparameters>,
    trajectories: &[Trajectory],
    advantages: &mut TurnAdvantages,
) -> Metrics {
    let mut by_player: IndexMap<_, IndexMap<GroupKey, Group>> = IndexMap::new();
    // A group's variance is that of all its turns, whatever their roles.
    let mut values: HashMap<GroupKey, Vec<f64>> = HashMap::new();
    for (episode, trajectory) in trajectories.iter().enumerate() {
        for (node, turn) in trajectory.outcome.turns.iter().enumerate() {
            if advantages[episode][node].is_none() {
                continue;
            }
            let player = trajectory.player(turn);
            for input in &turn.advantage_inputs {
                values
                    .entry(GroupKey::new(input, player))
                    .or_default()
                    .push(input.value);
            }
            let first_term = terms.iter().position(|term| term.role == turn.role);
            if let Some(input) = turn
                .advantage_inputs
                .iter()
                .find(|input| Some(input.term) == first_term)
                && let Some(policy) = &player.policy
            {
                let is_entrant = player.member.entrant.is_some();
                let groups = by_player
                    .entry((&turn.role, &*policy.name, is_entrant))
                    .or_default();
                groups
                    .entry(GroupKey::new(input, player))
                    .or_default()
                    .push((episode, node));
            }
        }
    }

    let mut metrics = Metrics::new();
    for ((role, policy, is_entrant), groups) in by_player {
        let has_no_signal = |group: &Group| {
            group
                .iter()
                .all(|&(episode, node)| advantages[episode][node] == Some(0.0))
        };
        let no_signal: RunningStats = groups.values().map(has_no_signal).map(f64::from).collect();
        if let Some(share) = no_signal.mean().filter(|_| !is_entrant) {
            metrics.insert(format!("{role}/no_signal"), share);
        }
        if let Some(hyperparameters) = hyperparameters.get(policy)
            && (hyperparameters.drop_equal_groups || hyperparameters.keep_groups < 1.0)
        {
            let groups = groups
                .into_iter()
                .map(|(key, group)| (variance(&values[&key]), group));
            drop_low_variance(groups.collect(), hyperparameters, advantages);
        }
    }
    metrics
}

fn drop_low_variance(
    mut groups: Vec<(f64, Group)>,
    hyperparameters: &Hyperparameters,
    advantages: &mut TurnAdvantages,
) {
    groups.sort_by(|a, b| b.0.total_cmp(&a.0));
    // The 1e-9 keeps 0.1 of 30 from rounding up to 4.
    let kept = (hyperparameters.keep_groups * groups.len() as f64 - 1e-9).ceil() as usize;
    for (rank, (variance, group)) in groups.into_iter().enumerate() {
        if rank >= kept || (hyperparameters.drop_equal_groups && variance == 0.0) {
            for (episode, node) in group {
                advantages[episode][node] = None;
            }
        }
    }
}

/// The values are measured from the first, so that equal values give exactly 0.
pub(super) fn variance(values: &[f64]) -> f64 {
    let gaps = || values.iter().map(|value| value - values[0]);
    let mean = gaps().sum::<f64>() / values.len() as f64;
    gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64
}
