//! The checks on teachers, critics and clipping that involve several tables.

use indexmap::IndexMap;

use super::advantage::AdvantageTerm;
use super::policies::{BAND_REPLACES_CLIP, Policy};
use super::roles::RoleSettings;
use super::rules::{Rules, TurnRule};
use crate::config::{ScenarioConfig, Train, forbid};
use crate::error::{Error, unknown};

pub(super) fn check(
    config: &ScenarioConfig,
    policies: &IndexMap<String, Policy>,
    roles: &IndexMap<String, RoleSettings>,
    rules: &Rules,
    terms: &[AdvantageTerm],
    train: &Train,
) -> Result<(), Error> {
    let critics = || terms.iter().flat_map(|term| &term.critic);
    for (name, policy) in policies {
        let written = config.policies.entry(name).get()?;
        if policy.is_critic && !critics().any(|critic| critic.policy == *name) {
            return Err(written.head.error(format!(
                "no role's `advantage` has `{name}` as its `critic`"
            )));
        }
    }
    for turn in &rules.turns {
        let policy = turn
            .role
            .as_ref()
            .and_then(|role| roles[role].policy.as_ref());
        check_turn(turn, policy.map(|name| &policies[name]), policies, train)?;
    }
    if train.refill > 1 && (critics().next().is_some() || rules.turns.iter().any(TurnRule::distils))
    {
        let cause = "with a critic or `distil`, equal rewards teach something too";
        forbid(&[&config.train.key("refill")], cause)?;
    }
    Ok(())
}

/// `policy` is that of the turn's role.
fn check_turn(
    turn: &TurnRule,
    policy: Option<&Policy>,
    policies: &IndexMap<String, Policy>,
    train: &Train,
) -> Result<(), Error> {
    let hyperparameters = policy.and_then(|policy| policy.hyperparameters.as_ref());
    if let Some(clip) = &turn.clip {
        if train.importance_band.is_some() {
            return Err(clip.formula.error(BAND_REPLACES_CLIP.to_owned().into()));
        }
        if hyperparameters.is_some_and(|own| own.epochs * own.minibatches == 1) {
            let cause =
                "with one update a step the ratio is always 1; raise `epochs` or `minibatches`";
            return Err(clip.formula.error(cause.to_owned().into()));
        }
    }
    let named = turn
        .teacher
        .as_ref()
        .and_then(|teacher| teacher.policy.as_ref());
    if let Some(bound) = named
        && let Some(name) = bound.formula.constant()
    {
        check_teacher(&name.to_string(), policies)
            .map_err(|cause| bound.formula.error(cause.into()))?;
    }
    Ok(())
}

pub(crate) fn check_teacher(name: &str, policies: &IndexMap<String, Policy>) -> Result<(), String> {
    match policies.get(name) {
        None => Err(unknown("policy", name, policies.keys())),
        Some(policy) if policy.local && !policy.is_critic => Ok(()),
        Some(_) => Err(format!(
            "`{name}` cannot teach: a critic or a server gives no probabilities of tokens"
        )),
    }
}
