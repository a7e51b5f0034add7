//! Fixed opponents and exploiters, who can play a side's roles in place of the side itself.

use indexmap::IndexMap;

use super::sides::{self, Side};
use crate::config::{
    Against, ExploiterConfig, FixedPlayerConfig, LeagueConfig, Named, Setting, require_one,
};
use crate::error::{Error, list};
use crate::scenario::names::{Moment, require_label};
use crate::scenario::policies::Policy;
use crate::scenario::roles::RoleSettings;
use crate::scenario::rules::Rules;

/// A fixed opponent or an exploiter.
#[derive(Clone, Debug, PartialEq)]
pub struct Entrant {
    /// The side whose roles it plays, by its index.
    pub side: usize,
    /// The policy that plays each of the side's roles; the others are scripted.
    pub policies: IndexMap<String, String>,
    /// `None` for a fixed opponent.
    pub exploiter: Option<Exploiter>,
}

/// A policy that trains only to beat the other teams, joins the pool, and may start afresh.
#[derive(Clone, Debug, PartialEq)]
pub struct Exploiter {
    /// The policy that it trains.
    pub policy: String,
    /// Whether it meets its rivals' whole pools, and not their latest weights.
    pub against_pool: bool,
    /// Its share of the episodes in which all sides play.
    pub share: f64,
    /// The most steps before it joins the pool. It can join early after half as many.
    pub every: u64,
    /// It joins early once its win rate is above this against all whom it meets.
    pub win: f64,
    /// The chance that it goes back to its first weights when it joins.
    pub reset: f64,
}

/// What an entrant's names can refer to.
pub(super) struct KnownNames<'a> {
    pub(super) sides: &'a [Side],
    pub(super) roles: &'a IndexMap<String, RoleSettings>,
    pub(super) policies: &'a IndexMap<String, Policy>,
}

/// Also gives each turn the scripts that fixed opponents have for it.
pub(super) fn compile(
    config: &LeagueConfig,
    known: &KnownNames,
    rules: &mut Rules,
) -> Result<IndexMap<String, Entrant>, Error> {
    let mut entrants = config
        .fixed
        .try_map(|name, table| fixed(name, table, known, rules))?;
    let roles = known.roles.values();
    let mut used_policies = roles.filter_map(|role| role.policy.clone()).collect();
    let exploiters = config.exploiters.try_map(|name, table| {
        let place = table.key_place();
        if entrants.contains_key(name) {
            return Err(place.error(format!("`{name}` already names a fixed opponent")));
        }
        require_label("an exploiter", name, &place)?;
        let table = table.labeled(&format!("league.exploiters.{name}"));
        exploiter(&table.get()?, known, &mut used_policies)
    })?;
    let all = exploiters.values().flat_map(|entrant| &entrant.exploiter);
    if all.map(|exploiter| exploiter.share).sum::<f64>() > 1.0 {
        let cause = "the exploiters' shares add up to more than 1";
        return Err(config.exploiters.error(cause));
    }
    entrants.extend(exploiters);
    Ok(entrants)
}

fn fixed(
    name: &str,
    table: &Setting<Named<FixedPlayerConfig>>,
    known: &KnownNames,
    rules: &mut Rules,
) -> Result<Entrant, Error> {
    require_label("a fixed opponent", name, &table.key_place())?;
    let roles = table.labeled(name).written_keys()?;
    let is_covered = |side: &Side| {
        side.roles.len() == roles.len() && side.roles.iter().all(|role| roles.contains(role))
    };
    let Some(side) = known.sides.iter().position(is_covered) else {
        let sides = Vec::from_iter(known.sides.iter().map(|side| list(&side.roles))).join(", or ");
        let cause = format!("`{name}` must give a player for each role of one side: {sides}");
        return Err(table.key_place().error(cause));
    };
    let mut policies = IndexMap::new();
    for role in roles {
        let entry = table
            .entry(&role)
            .labeled(&format!("league.fixed.{name}.{role}"));
        let player = entry.get()?;
        require_one(&entry, &player.policy, &player.script)?;
        let Some(script) = player.script.optional()? else {
            let policy = frozen_policy(&player.policy, &role, known)?;
            policies.insert(role, policy);
            continue;
        };
        for (index, turn) in rules.turns.iter_mut().enumerate() {
            if turn.is_played_by(&role) {
                let bound = rules.names.bind(&script, Moment::Script(index))?;
                turn.opponent_scripts.insert(name.to_owned(), bound);
            }
        }
    }
    Ok(Entrant {
        side,
        policies,
        exploiter: None,
    })
}

/// The policy with which a fixed opponent plays `role`.
fn frozen_policy(
    setting: &Setting<String>,
    role: &str,
    known: &KnownNames,
) -> Result<String, Error> {
    let policy = setting.reference("policy", known.policies)?;
    let settings = &known.policies[&policy];
    if settings.hyperparameters.is_some() || settings.average_of.is_some() {
        return Err(setting.error(format!("a fixed opponent is frozen, and `{policy}` is not")));
    }
    if known.roles[role].policy.is_none() {
        let cause = format!("`{role}` is scripted, so it has no sampling settings");
        return Err(setting.error(cause));
    }
    Ok(policy)
}

fn exploiter(
    config: &ExploiterConfig,
    known: &KnownNames,
    used_policies: &mut Vec<String>,
) -> Result<Entrant, Error> {
    let side = config.side.choice("side", &sides::names(known.sides))?;
    let policy = config.policy.reference("policy", known.policies)?;
    if known.policies[&policy].hyperparameters.is_none()
        || known.policies[&policy].is_critic
        || used_policies.contains(&policy)
    {
        let cause =
            format!("an exploiter needs a trained policy of its own, and `{policy}` is not one");
        return Err(config.policy.error(cause));
    }
    used_policies.push(policy.clone());
    let roles = known.sides[side]
        .roles
        .iter()
        .filter(|&role| known.roles[role].policy.is_some());
    let policies: IndexMap<_, _> = roles.map(|role| (role.clone(), policy.clone())).collect();
    if policies.is_empty() {
        return Err(config.side.error("all of this side's roles are scripted"));
    }
    let exploiter = Exploiter {
        policy,
        against_pool: config.against.get()? == Against::Pool,
        share: config.share.get()?,
        every: config.every.get()?,
        win: config.win.get()?,
        reset: config
            .reset
            .with_default_for(&config.against.text()?)
            .get()?,
    };
    Ok(Entrant {
        side,
        policies,
        exploiter: Some(exploiter),
    })
}
