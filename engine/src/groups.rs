//! Which groups have something to teach, and which a policy trains on.

use coevo_games::Tuning;
use indexmap::IndexMap;

use crate::cast::Played;
use crate::credit::Advantages;
use crate::metrics::Figures;
use crate::statistics::Tally;

/// A trainable turn's episode, its node, and its value.
type Member = (usize, usize, f64);

/// Takes the advantages from the groups that a policy's tuning leaves out, and returns each role's
/// share of groups without signal. The groups are those of the role's first term.
pub(crate) fn select<'t>(
    terms: &[coevo_games::Term],
    tuning: impl Fn(&str) -> Option<&'t Tuning>,
    played: &[Played],
    advantages: &mut Advantages,
) -> Figures {
    let mut all: IndexMap<_, IndexMap<&str, Vec<Member>>> = IndexMap::new();
    for (episode, played) in played.iter().enumerate() {
        for (node, turn) in played
            .outcome
            .turns
            .iter()
            .enumerate()
            .filter(|(node, _)| advantages[episode][*node].is_some())
        {
            let (part, first) = (
                played.part(turn),
                terms.iter().position(|term| term.role == turn.role),
            );
            if let Some((claim, seat)) = turn
                .claims
                .iter()
                .find(|claim| Some(claim.term) == first)
                .zip(part.seat.as_ref())
            {
                let groups = all
                    .entry((&turn.role, &seat.policy, part.member.entrant.is_some()))
                    .or_default();
                groups
                    .entry(&claim.group)
                    .or_default()
                    .push((episode, node, claim.value));
            }
        }
    }
    let mut figures = Figures::new();
    for ((role, policy, entrant), groups) in all {
        let silent = |group: &Vec<Member>| {
            f64::from(
                group
                    .iter()
                    .all(|&(episode, node, _)| advantages[episode][node] == Some(0.0)),
            )
        };
        let silent = groups
            .values()
            .map(silent)
            .collect::<Tally>()
            .mean()
            .filter(|_| !entrant);
        figures.extend(silent.map(|share| (format!("{role}/no_signal"), share)));
        let Some(tuning) =
            tuning(policy).filter(|tuning| tuning.drop_equal_groups || tuning.keep_groups < 1.0)
        else {
            continue;
        };
        let mut groups: Vec<_> = groups
            .into_values()
            .map(|group| (variance(&group), group))
            .collect();
        groups.sort_by(|a, b| b.0.total_cmp(&a.0));
        // The 1e-9 keeps 0.1 of 30 from rounding up to 4.
        let kept = (tuning.keep_groups * groups.len() as f64 - 1e-9).ceil() as usize;
        for (rank, (variance, group)) in groups.into_iter().enumerate() {
            if rank >= kept || (tuning.drop_equal_groups && variance == 0.0) {
                group
                    .into_iter()
                    .for_each(|(episode, node, _)| advantages[episode][node] = None);
            }
        }
    }
    figures
}

/// Measured from the first value, so that equal values give exactly 0.
fn variance(group: &[Member]) -> f64 {
    let gaps = || group.iter().map(|member| member.2 - group[0].2);
    let mean = gaps().sum::<f64>() / group.len() as f64;
    gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / (group.len() - 1).max(1) as f64
}
