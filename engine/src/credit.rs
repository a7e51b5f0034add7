//! From rewards to advantages.

use std::collections::HashMap;
use std::hash::Hash;

const EPS: f64 = 1e-6;

/// Each reward's distance from its group's mean, in the group's n - 1 deviations. It is exactly 0
/// where a group has one member or equal rewards.
pub(crate) fn advantages<G: Hash + Eq>(turns: &[(G, f64)]) -> Vec<f64> {
    let mut groups: HashMap<&G, Vec<usize>> = HashMap::new();
    for (index, (group, _)) in turns.iter().enumerate() {
        groups.entry(group).or_default().push(index);
    }
    let mut advantages = vec![0.0; turns.len()];
    for members in groups.into_values() {
        let rewards = || members.iter().map(|&index| turns[index].1);
        if rewards().all(|reward| reward == turns[members[0]].1) {
            continue;
        }
        // In units of the largest reward, so that no finite reward overflows a square.
        let unit = rewards().fold(1.0, |unit, reward| reward.abs().max(unit));
        let count = members.len() as f64;
        let mean = rewards().map(|reward| reward / unit).sum::<f64>() / count;
        let squares: f64 = rewards().map(|reward| (reward / unit - mean).powi(2)).sum();
        let deviation = (squares / (count - 1.0)).sqrt();
        for (&index, reward) in members.iter().zip(rewards()) {
            advantages[index] = (reward / unit - mean) / (deviation + EPS / unit);
        }
    }
    advantages
}

#[cfg(test)]
mod tests {
    use super::advantages;

    #[test]
    fn advantages_by_hand() {
        let root_half = 0.5f64.sqrt();
        let table: [(&[(u8, f64)], &[f64]); 5] = [
            // Mean 0.25 and deviation 0.5.
            (
                &[(0, 1.0), (0, 0.0), (0, 0.0), (0, 0.0)],
                &[
                    0.75 / 0.500001,
                    -0.25 / 0.500001,
                    -0.25 / 0.500001,
                    -0.25 / 0.500001,
                ],
            ),
            // Mean 20 and deviation 10, around a group of one.
            (
                &[(0, 10.0), (1, 7.0), (0, 30.0), (0, 20.0)],
                &[-10.0 / 10.000001, 0.0, 10.0 / 10.000001, 0.0],
            ),
            // Their mean is not 0.1 in floating point.
            (&[(0, 0.1), (0, 0.1), (0, 0.1)], &[0.0; 3]),
            (&[(0, 1e308), (0, -1e308)], &[root_half, -root_half]),
            (&[], &[]),
        ];
        for (turns, expected) in table {
            let actual = advantages(turns);
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(expected) {
                assert!(
                    (actual - expected).abs() < 1e-12,
                    "{turns:?}: {actual} for {expected}"
                );
            }
        }
    }
}
