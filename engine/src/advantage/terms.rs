//! An advantage is a weighted sum of terms, and each term compares a turn with the others in its group.

use std::collections::BTreeMap;

use coevo_language::{AdvantageInput, AdvantageTerm, Baseline};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::players::Player;
use crate::rollout::Trajectory;

/// Added to the standard deviation before dividing by it.
pub(super) const EPS: f64 = 1e-6;

/// By episode and then by turn. A turn that is not trainable has no advantage.
pub(crate) type TurnAdvantages = Vec<Vec<Option<f64>>>;

/// The moving baselines, by term and group.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baselines(BTreeMap<String, f64>);

/// The turns that share a key are compared with each other.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct GroupKey<'a> {
    term: usize,
    /// An exploiter's turns are never compared with those of the side that it plays for.
    entrant: Option<&'a str>,
    group: &'a str,
}

impl<'a> GroupKey<'a> {
    pub fn new(input: &'a AdvantageInput, player: &'a Player) -> Self {
        Self {
            term: input.term,
            entrant: player.member.entrant.as_deref(),
            group: &input.group,
        }
    }
}

/// With `dry`, a turn counts as trainable whoever played it.
pub(super) fn advantages(
    terms: &[AdvantageTerm],
    trajectories: &[Trajectory],
    baselines: &mut Baselines,
    dry: bool,
) -> TurnAdvantages {
    let mut advantages = TurnAdvantages::new();
    let mut groups: IndexMap<GroupKey, Vec<(usize, usize, &AdvantageInput)>> = IndexMap::new();
    for (episode, trajectory) in trajectories.iter().enumerate() {
        let mut row = Vec::new();
        for (node, turn) in trajectory.outcome.turns.iter().enumerate() {
            let player = trajectory.player(turn);
            let trainable = turn.learn && (trajectory.is_trainable(turn) || dry);
            row.push(trainable.then_some(0.0));
            for input in turn
                .advantage_inputs
                .iter()
                .filter(|input| trainable && input.critic.is_none())
            {
                groups
                    .entry(GroupKey::new(input, player))
                    .or_default()
                    .push((episode, node, input));
            }
        }
        advantages.push(row);
    }
    for (key, turns) in groups {
        let term = &terms[key.term];
        let moving = match term.baseline {
            Baseline::Moving(_) => {
                let name = format!("{} {:?} {}", key.term, key.entrant, key.group);
                baselines.0.entry(name).or_default()
            }
            _ => &mut 0.0,
        };
        let values: Vec<_> = turns
            .iter()
            .map(|(.., input)| (input.value, input.among))
            .collect();
        for ((episode, node, input), value) in turns.into_iter().zip(compare(term, &values, moving))
        {
            // Another role's turn can be in the group just to be compared with.
            if trajectories[episode].outcome.turns[node].role == term.role
                && let Some(advantage) = &mut advantages[episode][node]
            {
                *advantage += input.weight * value;
            }
        }
    }
    advantages
}

/// The term's value for each turn of one group. A turn is its value, and whether it counts toward the
/// group's mean and sample standard deviation. The `moving` baseline is first used and then updated.
fn compare(term: &AdvantageTerm, turns: &[(f64, bool)], moving: &mut f64) -> Vec<f64> {
    let counted = || {
        turns
            .iter()
            .filter(|(_, counts)| *counts)
            .map(|(value, _)| *value)
    };
    let Some(first) = counted().next() else {
        return vec![0.0; turns.len()];
    };
    // The arithmetic is in units of the largest value, so that no finite reward overflows a square.
    let unit = turns
        .iter()
        .fold(1.0, |unit, (value, _)| value.abs().max(unit));
    let count = counted().count() as f64;
    // In floating point, the mean of equal numbers need not equal them.
    let all_equal = counted().all(|value| value == first);
    let mean = if all_equal {
        first / unit
    } else {
        counted().map(|value| value / unit).sum::<f64>() / count
    };
    let squares: f64 = counted().map(|value| (value / unit - mean).powi(2)).sum();
    let deviation = (!all_equal).then(|| (squares / (count - 1.0)).sqrt());

    let previous = *moving / unit;
    if let Baseline::Moving(decay) = term.baseline {
        *moving = decay * *moving + (1.0 - decay) * mean * unit;
    }
    let is_relative = matches!(term.baseline, Baseline::Mean | Baseline::LeaveOneOut);
    let compare = |&(value, counts): &(f64, bool)| {
        let value = value / unit;
        let difference = match term.baseline {
            Baseline::LeaveOneOut if counts => (value - mean) * count / (count - 1.0).max(1.0),
            Baseline::LeaveOneOut | Baseline::Mean => value - mean,
            Baseline::Moving(_) => value - previous,
            Baseline::None => value,
        };
        match (term.scaled, deviation) {
            (true, Some(deviation)) => difference / (deviation + EPS / unit),
            (true, None) if is_relative => 0.0,
            // Dividing by the epsilon alone would turn any difference into a huge advantage.
            _ => difference * unit,
        }
    };
    turns.iter().map(compare).collect()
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
            &AdvantageTerm {
                critic: None,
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
        let mean = Baseline::Mean;
        let loo = Baseline::LeaveOneOut;
        let half = 0.5f64.sqrt();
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
            let term = AdvantageTerm {
                critic: None,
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
        let baseline = Baseline::Moving(0.9);
        let moving = &mut 0.0;
        check(baseline, false, &all(&[4.0, 2.0]), moving, &[4.0, 2.0]);
        check(baseline, true, &all(&[1.0]), moving, &[0.7]);
        check(baseline, false, &all(&[0.0]), moving, &[-0.37]);
    }
}
