//! From rewards to advantages.

use std::collections::BTreeMap;

use coevo_language::{AdvantageInput, Baseline, Term};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::rollout::Trajectory;

const EPS: f64 = 1e-6;

/// For each episode and each of its turns, the advantage if the turn is trainable.
pub(crate) type TurnAdvantages = Vec<Vec<Option<f64>>>;

/// The moving baselines, by term and group.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baselines(BTreeMap<String, f64>);

/// A trainable turn's advantage is the weighted sum of its role's terms. With `dry`, a turn counts as
/// trainable whoever played it.
pub(crate) fn advantages(
    terms: &[Term],
    played: &[Trajectory],
    baselines: &mut Baselines,
    dry: bool,
) -> TurnAdvantages {
    let mut all = TurnAdvantages::new();
    let mut groups: IndexMap<_, Vec<(usize, usize, &AdvantageInput)>> = IndexMap::new();
    for (episode, played) in played.iter().enumerate() {
        let turns = played.outcome.turns.iter().enumerate();
        let advantages = turns.map(|(node, turn)| {
            let part = played.player(turn);
            (turn.learn && (part.learns || dry)).then(|| {
                for claim in &turn.claims {
                    // An exploiter's turns are never compared with those of the side it plays for.
                    let key = (claim.term, part.member.entrant.as_deref(), &claim.group);
                    groups.entry(key).or_default().push((episode, node, claim));
                }
                0.0
            })
        });
        all.push(advantages.collect());
    }
    for ((index, entrant, group), members) in groups {
        let (term, mut unused) = (&terms[index], 0.0);
        let moving = match term.baseline {
            Baseline::Moving(_) => baselines
                .0
                .entry(format!("{index} {entrant:?} {group}"))
                .or_default(),
            _ => &mut unused,
        };
        let values: Vec<_> = members
            .iter()
            .map(|(.., claim)| (claim.value, claim.among))
            .collect();
        for ((episode, node, claim), value) in
            members.into_iter().zip(compare(term, &values, moving))
        {
            if played[episode].outcome.turns[node].role == term.role {
                all[episode][node] = all[episode][node].map(|sum| sum + claim.weight * value);
            }
        }
    }
    all
}

/// A term for each member of one group, given each one's value and whether it is among those that
/// supply the mean and the n - 1 deviation. `moving` is used, and then updated.
fn compare(term: &Term, members: &[(f64, bool)], moving: &mut f64) -> Vec<f64> {
    let suppliers = || {
        members
            .iter()
            .filter(|(_, among)| *among)
            .map(|(value, _)| *value)
    };
    let Some(first) = suppliers().next() else {
        return vec![0.0; members.len()];
    };
    // In units of the largest value, so that no finite reward overflows a square.
    let unit = members
        .iter()
        .fold(1.0, |unit, (value, _)| value.abs().max(unit));
    let count = suppliers().count() as f64;
    // The mean of equal numbers need not equal them in floating point.
    let equal = suppliers().all(|value| value == first);
    let mean = if equal {
        first / unit
    } else {
        suppliers().map(|value| value / unit).sum::<f64>() / count
    };
    let squares: f64 = suppliers().map(|value| (value / unit - mean).powi(2)).sum();
    let deviation = (!equal).then(|| (squares / (count - 1.0)).sqrt());

    let old = *moving / unit;
    if let Baseline::Moving(decay) = term.baseline {
        *moving = decay * *moving + (1.0 - decay) * mean * unit;
    }
    let compare = |&(value, among): &(f64, bool)| {
        let (difference, relative) = match (term.baseline, value / unit) {
            (Baseline::LeaveOneOut, value) if among => {
                ((value - mean) * count / (count - 1.0).max(1.0), true)
            }
            (Baseline::LeaveOneOut | Baseline::Mean, value) => (value - mean, true),
            (Baseline::Moving(_), value) => (value - old, false),
            (Baseline::None, value) => (value, false),
        };
        match (term.scaled, deviation) {
            (true, Some(deviation)) => difference / (deviation + EPS / unit),
            (true, None) if relative => 0.0,
            // Dividing by the bare epsilon would make a huge advantage of any difference.
            _ => difference * unit,
        }
    };
    members.iter().map(compare).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(
        baseline: Baseline,
        scaled: bool,
        members: &[(f64, bool)],
        moving: &mut f64,
        expected: &[f64],
    ) {
        let actual = compare(
            &Term {
                role: String::new(),
                discount: 0.0,
                baseline,
                scaled,
            },
            members,
            moving,
        );
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(expected) {
            let tolerance = if *expected == 0.0 && scaled {
                0.0
            } else {
                1e-12
            };
            assert!(
                (actual - expected).abs() <= tolerance,
                "{baseline:?} {members:?}: {actual} for {expected}"
            );
        }
    }

    fn all(values: &[f64]) -> Vec<(f64, bool)> {
        values.iter().map(|&value| (value, true)).collect()
    }

    #[test]
    fn terms_by_hand() {
        let (mean, loo, half) = (Baseline::Mean, Baseline::LeaveOneOut, 0.5f64.sqrt());
        // Mean 0.25 and deviation 0.5.
        let one_win = all(&[1.0, 0.0, 0.0, 0.0]);
        let scaled = [0.75, -0.25, -0.25, -0.25].map(|difference| difference / 0.500001);
        check(mean, true, &one_win, &mut 0.0, &scaled);
        check(
            mean,
            false,
            &all(&[10.0, 30.0, 20.0]),
            &mut 0.0,
            &[-10.0, 10.0, 0.0],
        );
        check(
            loo,
            false,
            &all(&[10.0, 30.0, 20.0]),
            &mut 0.0,
            &[-15.0, 15.0, 0.0],
        );
        check(Baseline::None, false, &all(&[-3.0]), &mut 0.0, &[-3.0]);
        for baseline in [mean, loo] {
            check(baseline, true, &all(&[7.0]), &mut 0.0, &[0.0]);
            check(baseline, true, &all(&[0.1; 3]), &mut 0.0, &[0.0; 3]);
            check(
                baseline,
                false,
                &[(1.0, true), (3.0, true), (9.0, false)],
                &mut 0.0,
                &if baseline == mean {
                    [-1.0, 1.0, 7.0]
                } else {
                    [-2.0, 2.0, 7.0]
                },
            );
            check(baseline, false, &[(5.0, false)], &mut 0.0, &[0.0]);
        }
        check(mean, true, &all(&[1e308, -1e308]), &mut 0.0, &[half, -half]);
    }

    #[test]
    fn advantages_are_finite_whatever_the_order_of_a_group() {
        use rand::RngExt;
        use rand::seq::{IndexedRandom, SliceRandom};
        let random = &mut coevo_language::Address {
            seed: 0,
            purpose: "test",
            step: 0,
            episode: 0,
        }
        .stream(&[]);
        for _ in 0..5000 {
            let baseline = *[
                Baseline::Mean,
                Baseline::LeaveOneOut,
                Baseline::Moving(0.9),
                Baseline::None,
            ]
            .choose(random)
            .unwrap();
            let term = Term {
                role: String::new(),
                baseline,
                scaled: random.random(),
                discount: 0.0,
            };
            let unit = *[1e-300, 1e-7, 1.0, 1e9, 1e300].choose(random).unwrap();
            let members: Vec<_> = (0..random.random_range(1..9))
                .map(|_| {
                    (
                        f64::from(random.random_range(-3..4)) * unit,
                        random.random_bool(0.8),
                    )
                })
                .collect();
            let mut order = Vec::from_iter(0..members.len());
            order.shuffle(random);
            let shuffled: Vec<_> = order.iter().map(|&index| members[index]).collect();
            let [plain, moved] =
                [&members, &shuffled].map(|members| compare(&term, members, &mut { unit }));
            let tolerance = 1e-9
                * plain
                    .iter()
                    .fold(0.0, |most: f64, value| most.max(value.abs()));
            for (moved, index) in moved.into_iter().zip(order) {
                assert!(
                    moved.is_finite() && (moved - plain[index]).abs() <= tolerance,
                    "{term:?} {members:?}"
                );
            }
        }
    }

    #[test]
    fn a_moving_baseline_is_used_and_then_updated() {
        let (baseline, moving) = (Baseline::Moving(0.9), &mut 0.0);
        check(baseline, false, &all(&[4.0, 2.0]), moving, &[4.0, 2.0]);
        check(baseline, true, &all(&[1.0]), moving, &[0.7]);
        check(baseline, false, &all(&[0.0]), moving, &[-0.37]);
    }
}
