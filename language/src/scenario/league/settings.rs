//! The league as a whole.

use indexmap::IndexMap;

use super::alternation::{self, Alternation};
use super::entrants::{self, Entrant, KnownNames};
use super::payoff::Payoff;
use super::sides::{self, Side};
use crate::config::{LeagueConfig, Opponents, Weighting, forbid};
use crate::error::Error;
use crate::scenario::game::GameSetup;
use crate::scenario::policies::Policy;
use crate::scenario::roles::RoleSettings;
use crate::scenario::rules::Rules;

/// Sides that meet each other's latest weights and snapshots.
#[derive(Clone, Debug, PartialEq)]
pub struct LeagueSettings {
    /// Two or more. Each has an axis of the payoff table.
    pub sides: Vec<Side>,
    /// The names of the two or more teams. A side that is on no team of the scenario's is one itself.
    pub teams: Vec<String>,
    /// Whether each team has a payoff of its own. Otherwise the second of two gets what the first leaves.
    pub own_payoffs: bool,
    /// The least and the greatest payoff, in that order.
    pub range: [f64; 2],
    /// Steps between snapshots.
    pub snapshot_every: u64,
    /// The weight of each side, when an episode draws the one that learns. Their sum is not 0.
    pub learners: Vec<usize>,
    /// How an opponent is drawn.
    pub opponents: Opponents,
    /// How `pfsp` weighs an opponent.
    pub pfsp: Weighting,
    /// The most snapshots in a side's pool.
    pub pool: Option<usize>,
    /// The episodes that each cell of the payoff table is brought up to.
    pub cross_play: usize,
    /// Whether the payoff table is completed and solved at each snapshot.
    pub solve: bool,
    /// Fixed opponents and exploiters.
    pub entrants: IndexMap<String, Entrant>,
    /// `None` if all sides learn at every step.
    pub alternate: Option<Alternation>,
}

impl LeagueSettings {
    /// The sides that are not on this side's team.
    pub fn rivals(&self, side: usize) -> impl Iterator<Item = usize> {
        let team = self.sides[side].team;
        (0..self.sides.len()).filter(move |&other| self.sides[other].team != team)
    }

    /// The roles of those sides.
    pub fn rival_roles(&self, side: usize) -> impl Iterator<Item = &String> {
        self.rivals(side).flat_map(|rival| &self.sides[rival].roles)
    }
}

/// `exchanges` says whether `train.exchange` passes policies from role to role.
pub(in crate::scenario) fn compile(
    config: &LeagueConfig,
    roles: &IndexMap<String, RoleSettings>,
    policies: &IndexMap<String, Policy>,
    game: Option<&GameSetup>,
    exchanges: bool,
    rules: &mut Rules,
) -> Result<(LeagueSettings, Payoff), Error> {
    let (sides, teams) = sides::compile(config, roles)?;
    let learns = |name: &String| {
        let role = &roles[name];
        let is_trained = |policy: &String| exchanges || policies[policy].hyperparameters.is_some();
        role.policy.as_ref().is_some_and(is_trained) && role.has_trainable_replies()
    };
    let can_learn = Vec::from_iter(sides.iter().map(|side| side.roles.iter().any(learns)));
    let opponents = opponents(config)?;
    let pfsp = config.pfsp.get()?;
    if let Some(game) = game {
        config.range.or(game.range.to_vec());
    }
    let range = config.range.get()?;
    let snapshot_every = config.snapshot_every.get()?;
    let learners = learners(config, &sides, &can_learn)?;
    let pool = config.pool.optional()?;
    let cross_play = config.cross_play.get()?;
    let solve = solve(config, &opponents, game)?;
    let known = KnownNames {
        sides: &sides,
        roles,
        policies,
    };
    let entrants = entrants::compile(config, &known, rules)?;
    let metrics: Vec<_> = rules.metrics.keys().map(String::as_str).collect();
    let alternate = config
        .alternate
        .optional()?
        .map(|table| alternation::compile(&table, &sides, &can_learn, &metrics))
        .transpose()?
        .flatten();
    if opponents.uniform + opponents.pfsp + opponents.nash == 0.0 {
        forbid(
            &[&config.fixed, &config.exploiters, &config.learners],
            "`opponents` never draws from the pool",
        )?;
    }
    let payoff = Payoff::compile(&config.payoff, range, &sides, &teams, game, &rules.names)?;
    let league = LeagueSettings {
        sides,
        teams,
        own_payoffs: payoff.formulas.len() > 1,
        range,
        snapshot_every,
        learners,
        opponents,
        pfsp,
        pool,
        cross_play,
        solve,
        entrants,
        alternate,
    };
    Ok((league, payoff))
}

fn opponents(config: &LeagueConfig) -> Result<Opponents, Error> {
    let weights = config.opponents.get()?;
    if !(weights.latest + weights.uniform + weights.pfsp + weights.nash).is_normal() {
        let cause = "the weights in `opponents` must have a positive, finite sum";
        return Err(config.opponents.error(cause));
    }
    if weights.pfsp == 0.0 {
        forbid(&[&config.pfsp], "`opponents` gives `pfsp` no weight")?;
    }
    Ok(weights)
}

fn solve(
    config: &LeagueConfig,
    opponents: &Opponents,
    game: Option<&GameSetup>,
) -> Result<bool, Error> {
    let is_needed = opponents.nash > 0.0 || config.pool.is_set();
    match config.solve.optional()? {
        Some(false) if is_needed => {
            let cause = "`opponents.nash` and `pool` need the payoff table to be solved";
            Err(config.solve.error(cause))
        }
        Some(solve) => Ok(solve),
        None => Ok(is_needed || game.is_some_and(|game| game.solvable)),
    }
}

fn learners(
    config: &LeagueConfig,
    sides: &[Side],
    can_learn: &[bool],
) -> Result<Vec<usize>, Error> {
    let table = &config.learners;
    if config.alternate.is_set() {
        forbid(&[table], "`alternate` decides which side learns")?;
    }
    let names = sides::names(sides);
    if table.is_set() {
        table.check_keys_among(&names)?;
    }
    let mut weights = Vec::new();
    for name in names {
        weights.push(table.entry(name).get()?.0);
    }
    if weights.iter().all(|&weight| weight == 0) {
        return Err(table.error("one of the `learners` must be over 0"));
    }
    // A side that is all scripted, frozen or greedy never takes an episode from the others.
    let able = Vec::from_iter(can_learn.iter().map(|&can| usize::from(can)));
    match able.iter().sum() {
        0 => return Ok(weights),
        1 => return Ok(able),
        _ => {}
    }
    let weights = Vec::from_iter(weights.iter().zip(able).map(|(weight, can)| weight * can));
    if weights.iter().all(|&weight| weight == 0) {
        let cause = "`learners` gives weight only to sides that are scripted, frozen or greedy";
        return Err(table.error(cause));
    }
    Ok(weights)
}
