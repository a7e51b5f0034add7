//! Warnings about signs that training has gone wrong. Each is given once for each role.

use std::collections::BTreeMap;

use coevo_language::Scenario;
use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;

/// A sign must show for this many steps in a row. A step that lacks its metric is skipped.
const STREAK: u64 = 10;
/// In nats a token. Below this, only about one reply in a hundred differs from the rest.
const COLLAPSED_ENTROPY: f64 = 0.01;
/// A role's replies count as constant if this share of them are the same.
const CONSTANT_SHARE: f64 = 0.95;
/// A role dominates if its gradient's norm is this many times the sum of the other roles'.
const DOMINANT_RATIO: f64 = 10.0;

/// For how many steps each sign has shown, by `ROLE/SIGN`. After the warning the count stays at `STREAK`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Health(BTreeMap<String, u64>);

struct HealthCheck {
    name: &'static str,
    /// `None` if the step has no metric to tell by.
    shows: Option<bool>,
    warning: &'static str,
}

impl Health {
    /// Returns the warnings that are due after this step.
    pub fn check(&mut self, scenario: &Scenario, step: u64, metrics: &Metrics) -> Vec<String> {
        let mut warnings = Vec::new();
        for role in scenario.roles.keys() {
            for HealthCheck {
                name,
                shows,
                warning,
            } in health_checks(scenario, role, step, metrics)
            {
                let streak = self.0.entry(format!("{role}/{name}")).or_default();
                let Some(shows) = shows.filter(|_| *streak < STREAK) else {
                    continue;
                };
                *streak = if shows { *streak + 1 } else { 0 };
                if *streak == STREAK {
                    warnings.push(format!("for {STREAK} steps, `{role}` {warning}"));
                }
            }
        }
        warnings
    }
}

fn health_checks(
    scenario: &Scenario,
    role: &str,
    step: u64,
    metrics: &Metrics,
) -> [HealthCheck; 5] {
    let metric = |role: &str, name: &str| metrics.get(&format!("{role}/{name}")).copied();
    let settings = &scenario.roles[role];
    let policy = scenario.policy_at(role, step);
    // Only a role that is being trained has this metric.
    let no_signal = metric(role, "no_signal");
    let other_norms = scenario
        .roles
        .keys()
        .filter(|other| *other != role && scenario.policy_at(other, step) == policy)
        .filter_map(|other| metric(other, "role_grad_norm"))
        .reduce(|a, b| a + b);
    [
        HealthCheck {
            name: "no_signal",
            shows: no_signal.map(|share| share == 1.0 && metric(role, "example_loss").is_none()),
            warning: "has had no learning signal: its rewards were equal within every group. See with `coevo play` that the reward is right: it shows each value, each call and what a program prints. If it is, make the task easier or harder, or raise `samples`",
        },
        HealthCheck {
            name: "entropy",
            shows: no_signal
                .and(metric(role, "entropy"))
                .map(|entropy| entropy < COLLAPSED_ENTROPY),
            warning: "has had almost no entropy, so it no longer explores. If it has more to learn, lower `lr` or add an `entropy` bonus",
        },
        HealthCheck {
            name: "same_reply",
            shows: metric(role, "same_reply").map(|share| share >= CONSTANT_SHARE),
            warning: "has given nearly every prompt the same reply. If that is not what you want, see whether one reply earns most of the reward, as a constant verdict does when most answers are right",
        },
        HealthCheck {
            name: "cut_off",
            shows: metric(role, "cut_off")
                .map(|share| share > 0.5 && settings.min_tokens < settings.max_tokens),
            warning: "has had most of its replies cut off by `max_tokens`. Rewards see only the start of what it would say",
        },
        HealthCheck {
            name: "dominant",
            shows: metric(role, "role_grad_norm")
                .zip(other_norms)
                .map(|(own, others)| own > DOMINANT_RATIO * others),
            warning: "has dominated the gradient of the policy that it shares. Scale its advantages down with `weight`, or give it a policy of its own",
        },
    ]
}
