//! Which groups have something to teach, and which a policy trains on.

use std::collections::HashMap;

use coevo_language::{AdvantageInput, Term, Tuning};
use indexmap::IndexMap;

use super::terms::TurnAdvantages;
use crate::metrics::Metrics;
use crate::rollout::Trajectory;
use coevo_reports::Tally;

/// A trainable turn's episode and node.
type Member = (usize, usize);

/// Takes the advantages from the groups that a policy's tuning leaves out, and returns each role's
/// share of groups without signal. The groups are those of the role's first term.
pub(crate) fn select<'p>(
    terms: &[Term],
    tunings: &HashMap<&str, &Tuning>,
    played: &'p [Trajectory],
    advantages: &mut TurnAdvantages,
) -> Metrics {
    let mut all: IndexMap<_, IndexMap<_, Vec<Member>>> = IndexMap::new();
    // A group varies by all of its turns, whatever their roles.
    let mut values: HashMap<_, Vec<f64>> = HashMap::new();
    for (episode, played) in played.iter().enumerate() {
        for (node, turn) in played
            .outcome
            .turns
            .iter()
            .enumerate()
            .filter(|(node, _)| advantages[episode][*node].is_some())
        {
            let (part, first) = (
                played.player(turn),
                terms.iter().position(|term| term.role == turn.role),
            );
            let key = |claim: &'p AdvantageInput| {
                (claim.term, part.member.entrant.as_deref(), &claim.group)
            };
            turn.claims
                .iter()
                .for_each(|claim| values.entry(key(claim)).or_default().push(claim.value));
            if let Some((claim, seat)) = turn
                .claims
                .iter()
                .find(|claim| Some(claim.term) == first)
                .zip(part.policy.as_ref())
            {
                let groups = all
                    .entry((&turn.role, &seat.name, part.member.entrant.is_some()))
                    .or_default();
                groups.entry(key(claim)).or_default().push((episode, node));
            }
        }
    }
    let mut figures = Metrics::new();
    for ((role, policy, entrant), groups) in all {
        let silent = |group: &Vec<Member>| {
            f64::from(
                group
                    .iter()
                    .all(|&(episode, node)| advantages[episode][node] == Some(0.0)),
            )
        };
        let silent = groups
            .values()
            .map(silent)
            .collect::<Tally>()
            .mean()
            .filter(|_| !entrant);
        figures.extend(silent.map(|share| (format!("{role}/no_signal"), share)));
        let Some(tuning) = tunings
            .get(&**policy)
            .filter(|tuning| tuning.drop_equal_groups || tuning.keep_groups < 1.0)
        else {
            continue;
        };
        let mut groups: Vec<_> = groups
            .into_iter()
            .map(|(key, group)| (variance(&values[&key]), group))
            .collect();
        groups.sort_by(|a, b| b.0.total_cmp(&a.0));
        // The 1e-9 keeps 0.1 of 30 from rounding up to 4.
        let kept = (tuning.keep_groups * groups.len() as f64 - 1e-9).ceil() as usize;
        for (rank, (variance, group)) in groups.into_iter().enumerate() {
            if rank >= kept || (tuning.drop_equal_groups && variance == 0.0) {
                group
                    .into_iter()
                    .for_each(|(episode, node)| advantages[episode][node] = None);
            }
        }
    }
    figures
}

/// Measured from the first value, so that equal values give exactly 0.
fn variance(group: &[f64]) -> f64 {
    let gaps = || group.iter().map(|value| value - group[0]);
    let mean = gaps().sum::<f64>() / group.len() as f64;
    gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / (group.len() - 1).max(1) as f64
}
