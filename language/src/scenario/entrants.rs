//! Those who take a side's seats besides the side itself: fixed opponents and exploiters.

use std::sync::Arc;

use indexmap::IndexMap;

use super::league::Side;
use super::{Policy, Role, check_label};
use crate::document::{Data, Node, Section};
use crate::error::{Error, list};
use crate::expr::Formula;
use crate::names::Moment;
use crate::rules::Rules;

/// Another player of one side.
#[derive(Clone, Debug, PartialEq)]
pub struct Entrant {
    /// 0 or 1.
    pub side: usize,
    /// The policy that plays each of the side's roles; the others are scripted.
    pub policies: IndexMap<String, String>,
    /// `None` for a fixed opponent.
    pub exploiter: Option<Exploiter>,
}

/// A policy that trains only to beat the other side, joins the pool, and may start afresh.
#[derive(Clone, Debug, PartialEq)]
pub struct Exploiter {
    /// The policy that it trains.
    pub policy: String,
    /// Whether it meets the other side's whole pool, and not its latest weights.
    pub against_pool: bool,
    /// Its share of the episodes in which both sides play.
    pub share: f64,
    /// The most steps before it joins the pool, and twice the fewest.
    pub every: u64,
    /// It joins early once its win rate is above this against all whom it meets.
    pub win: f64,
    /// The chance that it goes back to its first weights when it joins.
    pub reset: f64,
}

pub(super) struct Players<'a> {
    pub(super) sides: &'a [Side; 2],
    pub(super) roles: &'a IndexMap<String, Role>,
    pub(super) policies: &'a IndexMap<String, Policy>,
}

/// Also gives each turn the scripts that fixed opponents have for it.
pub(super) fn read(
    league: &mut Section,
    players: &Players,
    rules: &mut Rules,
) -> Result<IndexMap<String, Entrant>, Error> {
    let mut all = league.each("fixed", |name, node| read_fixed(name, node, players, rules))?;
    let mut taken: Vec<String> = players
        .roles
        .values()
        .filter_map(|r| r.policy.clone())
        .collect();
    let exploiters = league.each("exploiters", |name, node| {
        if all.contains_key(name) {
            return Err(node
                .key
                .error(format!("`{name}` already names a fixed opponent")));
        }
        read_exploiter(name, node, players, &mut taken)
    })?;
    let shares = exploiters.values().filter_map(|e| e.exploiter.as_ref());
    if shares.map(|exploiter| exploiter.share).sum::<f64>() > 1.0 {
        return Err(league.error("exploiters", "the exploiters' shares add up to more than 1"));
    }
    all.extend(exploiters);
    Ok(all)
}

fn read_fixed(
    name: &str,
    node: &mut Node,
    players: &Players,
    rules: &mut Rules,
) -> Result<Entrant, Error> {
    check_label("a fixed opponent", name, node)?;
    let place = node.key.clone();
    let table = node.table(name)?;
    let covers = |side: &Side| {
        side.roles.len() == table.len() && side.roles.iter().all(|r| table.contains_key(r))
    };
    let Some(side) = players.sides.iter().position(covers) else {
        let [first, second] = players.sides.each_ref().map(|side| list(&side.roles));
        let cause =
            format!("`{name}` must give a player for each role of one side: {first}, or {second}");
        return Err(place.error(cause));
    };
    let mut policies = IndexMap::new();
    for (role, node) in table {
        let mut player = node.section(
            &format!("league.fixed.{name}.{role}"),
            &["policy", "script"],
        )?;
        player.either("policy", "script")?;
        if let Some(script) = player.get("script") {
            let script = Arc::new(Formula::template("script", script)?);
            for (index, turn) in rules
                .turns
                .iter_mut()
                .enumerate()
                .filter(|(_, t)| t.is_played_by(role))
            {
                turn.stand_ins.insert(
                    name.to_owned(),
                    rules.names.bind(&script, Moment::Script(index))?,
                );
            }
            continue;
        }
        let policy = player
            .require("policy")?
            .reference("policy", players.policies)?;
        if players.policies[&policy].tuning.is_some() {
            return Err(player.error(
                "policy",
                format!("a fixed opponent is frozen, and `{policy}` is not"),
            ));
        }
        if players.roles[role].policy.is_none() {
            return Err(player.error(
                "policy",
                format!("`{role}` is scripted, so it has no sampling settings"),
            ));
        }
        policies.insert(role.clone(), policy);
    }
    Ok(Entrant {
        side,
        policies,
        exploiter: None,
    })
}

fn read_exploiter(
    name: &str,
    node: &mut Node,
    players: &Players,
    taken: &mut Vec<String>,
) -> Result<Entrant, Error> {
    check_label("an exploiter", name, node)?;
    let keys = [
        "side", "policy", "against", "share", "every", "win", "reset",
    ];
    let mut section = node.section(&format!("league.exploiters.{name}"), &keys)?;
    let side = section
        .require("side")?
        .choice("side", &players.sides.each_ref().map(|s| &s.name))?;
    let policy = section
        .require("policy")?
        .reference("policy", players.policies)?;
    if players.policies[&policy].tuning.is_none() || taken.contains(&policy) {
        let cause =
            format!("an exploiter needs a trained policy of its own, and `{policy}` is not one");
        return Err(section.error("policy", cause));
    }
    taken.push(policy.clone());
    let roles = players.sides[side]
        .roles
        .iter()
        .filter(|&role| players.roles[role].policy.is_some());
    let policies: IndexMap<_, _> = roles.map(|role| (role.clone(), policy.clone())).collect();
    if policies.is_empty() {
        return Err(section.error("side", "all of this side's roles are scripted"));
    }
    let against = section.or("against", Data::Text("latest".to_owned()));
    let against_pool = against.choice("opponent", &["latest", "pool"])? == 1;
    let exploiter = Exploiter {
        policy,
        against_pool,
        share: section.fraction("share", 0.25)?,
        every: section.count("every", 20, 1..=u64::MAX)?,
        win: section.fraction("win", 0.7)?,
        // AlphaStar's main exploiters always reset, and its league exploiters one time in four.
        reset: section.fraction("reset", if against_pool { 0.25 } else { 1.0 })?,
    };
    Ok(Entrant {
        side,
        policies,
        exploiter: Some(exploiter),
    })
}
