//! Signs that training has gone wrong, each told once.

use std::collections::BTreeMap;

use coevo_language::Scenario;
use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;

/// Steps in a row that a sign must show for. A step without the figure does not count either way.
const PATIENCE: u64 = 10;
/// In nats a token: about one reply in a hundred differs from the rest.
const COLLAPSED: f64 = 0.01;
/// How many times the other roles' gradient norms together a dominant one's is.
const DOMINANT: f64 = 10.0;

/// By role and sign, for how many steps it has shown. One that has been told stays at the limit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Health(BTreeMap<String, u64>);

impl Health {
    /// The warnings that this step's figures bring on.
    pub fn check(&mut self, scenario: &Scenario, step: u64, figures: &Metrics) -> Vec<String> {
        let figure = |role: &str, name: &str| figures.get(&format!("{role}/{name}")).copied();
        let mut warnings = Vec::new();
        for (role, settings) in &scenario.roles {
            let (policy, trained) = (scenario.policy_at(role, step), figure(role, "no_signal"));
            let others = scenario
                .roles
                .keys()
                .filter(|other| *other != role && scenario.policy_at(other, step) == policy);
            let others = others
                .filter_map(|other| figure(other, "role_grad_norm"))
                .reduce(|a, b| a + b);
            let signs = [
                (
                    "no_signal",
                    trained.map(|share| share == 1.0 && figure(role, "example_loss").is_none()),
                    "has had no learning signal: its rewards were equal within every group. See with `coevo play` that the reward is right: it shows each value, each call and what a program prints. If it is, make the task easier or harder, or raise `samples`",
                ),
                (
                    "entropy",
                    trained
                        .and(figure(role, "entropy"))
                        .map(|entropy| entropy < COLLAPSED),
                    "has had almost no entropy, so it no longer explores. If it has more to learn, lower `lr` or add an `entropy` bonus",
                ),
                (
                    "cut_off",
                    figure(role, "cut_off")
                        .map(|share| share > 0.5 && settings.min_tokens < settings.max_tokens),
                    "has had most of its replies cut off by `max_tokens`. Rewards see only the start of what it would say",
                ),
                (
                    "dominant",
                    figure(role, "role_grad_norm")
                        .zip(others)
                        .map(|(own, others)| own > DOMINANT * others),
                    "has dominated the gradient of the policy that it shares. Scale its advantages down with `weight`, or give it a policy of its own",
                ),
            ];
            for (sign, shows, words) in signs {
                let streak = self.0.entry(format!("{role}/{sign}")).or_default();
                if let Some(shows) = shows.filter(|_| *streak < PATIENCE) {
                    *streak = if shows { *streak + 1 } else { 0 };
                    warnings.extend(
                        (*streak == PATIENCE)
                            .then(|| format!("for {PATIENCE} steps, `{role}` {words}")),
                    );
                }
            }
        }
        warnings
    }
}
