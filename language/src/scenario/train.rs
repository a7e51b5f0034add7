//! The checks on `[train]` that involve more than one key.

use indexmap::IndexMap;

use super::compiled::Scenario;
use super::roles::RoleSettings;
use crate::config::{Cursor, Setting, Train, forbid};
use crate::error::{Error, unknown};

pub(super) fn compile(
    table: &Setting<Train>,
    roles: &IndexMap<String, RoleSettings>,
) -> Result<Train, Error> {
    table.check_keys()?;
    // A run folder's `scenario.toml` lists this default before the others.
    table.key("max_staleness").record_default();
    let exchange = table.key("exchange");
    if exchange.is_set() {
        check_exchange(&exchange, roles)?;
    }
    let train = table.get()?;
    if train.replay > train.max_staleness {
        let least = train.replay;
        let cause =
            format!("a replayed turn is stale, so `max_staleness` must be at least {least}");
        return Err(table.key("replay").error(cause));
    }
    if train.importance_cap.is_some_and(|cap| cap < 1.0) {
        let cause = "`importance_cap` must be 1 or more";
        return Err(table.key("importance_cap").error(cause));
    }
    if let Some(band) = &train.importance_band {
        if !matches!(band[..], [0.0..1.0, high] if high > 1.0) {
            let expected = "a bound from 0 to below 1 and a bound above 1, like [0.7, 6]";
            return Err(table.key("importance_band").expected(expected));
        }
        forbid(
            &[&table.key("importance_cap")],
            "`importance_band` takes its place",
        )?;
    }
    if train.refill > 1 && train.max_staleness > 0 {
        return Err(table
            .key("refill")
            .error("`refill` needs a `max_staleness` of 0"));
    }
    if train.separate_samplers && train.max_staleness == train.replay {
        let cause = "half of the workers would wait, unless `max_staleness` is above `replay`";
        return Err(table.key("separate_samplers").error(cause));
    }
    Ok(train)
}

/// Checks that `best` names a metric which is measured while the run goes on.
pub(super) fn check_best(table: &Setting<Train>, scenario: &Scenario) -> Result<(), Error> {
    let Some(best) = &scenario.train.best else {
        return Ok(());
    };
    let mut repeats = IndexMap::new();
    for (name, evaluation) in &scenario.evals {
        for metric in evaluation.scenario.rules.metrics.keys() {
            let every = evaluation.every.is_some();
            repeats.insert(
                format!("eval/{name}/{metric}"),
                (every, format!("evals.{name}.every")),
            );
        }
    }
    if let Some(game) = &scenario.game {
        let every = game.exploitability_every.is_some();
        let key = "game.exploitability_every".to_owned();
        repeats.insert("eval/exact/exploitability".to_owned(), (every, key));
    }
    let setting = table.key("best").key("metric");
    match repeats.get(&best.metric) {
        Some((true, _)) => Ok(()),
        Some((false, key)) => Err(setting.error(format!(
            "`{}` is measured only at the first and last step; set `{key}`",
            best.metric
        ))),
        None => Err(setting.error(unknown(
            "evaluation metric",
            &best.metric,
            repeats.keys().map(String::as_str),
        ))),
    }
}

fn check_exchange(exchange: &Cursor, roles: &IndexMap<String, RoleSettings>) -> Result<(), Error> {
    exchange.check_keys()?;
    let members = Setting::<Vec<String>>::from(exchange.key("roles"));
    let mut policies = Vec::new();
    for member in members.items("roles")? {
        let name = member.reference("role", roles)?;
        let policy = &roles[&name].policy;
        if policy.is_none() || policies.contains(&policy) {
            return Err(member.error(format!("`{name}` has no policy of its own to exchange")));
        }
        policies.push(policy);
    }
    if policies.len() < 2 {
        return Err(members.error("an exchange needs two roles or more"));
    }
    Ok(())
}
