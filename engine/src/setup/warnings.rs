//! Warnings about roles that cannot learn and settings that have no effect in this run. They are not
//! errors, because a resumed run could not remove the settings.

use coevo_agents::Devices;
use coevo_language::Scenario;

use super::placement::WorkerLayout;
use crate::players::can_learn;

pub(super) fn of(scenario: &Scenario, layout: &WorkerLayout) -> Vec<String> {
    let mut warnings = Vec::new();
    for role in scenario
        .roles
        .keys()
        .filter(|role| can_learn(scenario, role))
    {
        if let Some(cause) = scenario.why_no_advantage(role) {
            warnings.push(format!("`{role}` can never get an advantage: {cause}"));
        }
    }
    for (name, policy) in &scenario.policies {
        if policy.hyperparameters.is_some()
            && scenario.train.exchange.is_none()
            && has_nothing_to_learn(scenario, name)
        {
            warnings.push(format!(
                "policy `{name}` trains on nothing, since none of its turns has a `reward`; give one a reward, \
                 or the policy train = \"frozen\""
            ));
        }
    }
    warnings.extend(layout.warnings(scenario));
    let has_reply_of = scenario
        .turns()
        .iter()
        .any(|turn| turn.get("reply_of").is_some());
    if scenario.train.importance_cap.is_some() && scenario.train.max_staleness == 0 && !has_reply_of
    {
        warnings
            .push("`train.importance_cap` counts only when `max_staleness` is above 0, or a turn has `reply_of`".to_owned());
    }
    if scenario.train.separate_samplers && !layout.has_several_workers() {
        warnings.push(
            "`train.separate_samplers` counts only if a model has several workers".to_owned(),
        );
    }
    let has_no_cpu = matches!(layout, WorkerLayout::Local(models)
        if !models.values().flatten().any(Devices::is_cpu));
    let keeps_activations = scenario.train.activation_cache_mb.is_some_and(|mb| mb > 0);
    if keeps_activations && (has_no_cpu || scenario.train.max_staleness > 0) {
        let text =
            "`train.activation_cache_mb` counts only on a CPU, and when `max_staleness` is 0";
        warnings.push(text.to_owned());
    }
    warnings
}

/// Whether the policy plays some roles, and none of them has a reward or examples.
fn has_nothing_to_learn(scenario: &Scenario, policy: &str) -> bool {
    let roles = scenario
        .roles
        .keys()
        .filter(|role| scenario.policy_at(role, 1) == Some(policy));
    let mut roles = roles.peekable();
    roles.peek().is_some()
        && !roles.any(|role| scenario.examples.contains_key(role) || has_signal(scenario, role))
}

/// Whether some turn of the role has a reward, or is distilled.
pub(super) fn has_signal(scenario: &Scenario, role: &str) -> bool {
    let turns = scenario.turns();
    scenario.distils(role)
        || turns
            .iter()
            .any(|turn| turn.role.as_deref() == Some(role) && turn.get("reward").is_some())
}
