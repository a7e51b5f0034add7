//! Published methods with scripted replies, against values worked out from their formulas.
//!
//! Variances divide by n - 1.

mod estimators;
mod scenarios;

use serde_json::Value;

use crate::support::*;

/// Stands for a reward or an advantage that the turn does not have.
const NONE: f64 = f64::NAN;
/// The standard score of the better of two.
const BETTER: f64 = std::f64::consts::FRAC_1_SQRT_2;

/// The turns of one step. Its episodes are in the order of their first messages, not as shuffled.
struct Step(Vec<Value>);

impl Step {
    fn of(run: &RunLogs, step: u64) -> Self {
        let turns = || run.turns_at(step);
        let mut sorted: Vec<_> = turns().cloned().collect();
        sorted.sort_by_cached_key(|turn| {
            let first = turns().find(|first| first["episode"] == turn["episode"]);
            first.unwrap()["messages"].to_string()
        });
        Self(sorted)
    }

    fn turns(&self, id: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |turn| turn["id"] == id)
    }

    /// The last message that each of these turns saw.
    fn prompts(&self, id: &str) -> Vec<&str> {
        self.turns(id)
            .map(|turn| &turn["messages"].as_array().unwrap().last().unwrap()["content"])
            .map(|content| content.as_str().unwrap())
            .collect()
    }

    #[track_caller]
    fn assert_field(&self, id: &str, field: &str, expected: &[f64]) {
        let value = |turn: &Value| turn[field].as_f64().unwrap_or(NONE);
        let actual: Vec<_> = self.turns(id).map(value).collect();
        // Wide enough for the 1e-6 that is added to a deviation.
        let close = |(a, b): (&f64, &f64)| (a - b).abs() < 2e-5 || (a.is_nan() && b.is_nan());
        assert!(
            actual.len() == expected.len() && actual.iter().zip(expected).all(close),
            "{field} of {id}: {actual:?}, expected {expected:?}"
        );
    }

    /// Checks the rewards and the advantages of the turns with this `id`.
    #[track_caller]
    fn assert_advantages(&self, id: &str, rewards: &[f64], advantages: &[f64]) {
        self.assert_field(id, "reward", rewards);
        self.assert_field(id, "dry_advantage", advantages);
    }

    /// Checks turns whose advantages are z-scores against one shared mean and variance.
    #[track_caller]
    fn assert_z_scores(&self, id: &str, rewards: &[f64], mean: f64, variance: f64) {
        self.assert_advantages(id, rewards, &z_scores(rewards, mean, variance));
    }
}

fn z_scores(values: &[f64], mean: f64, variance: f64) -> Vec<f64> {
    let score = |value| (value - mean) / variance.sqrt();
    values.iter().map(score).collect()
}
