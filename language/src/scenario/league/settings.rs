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

/// Two sides that meet each other's latest weights and snapshots.
#[derive(Clone, Debug, PartialEq)]
pub struct LeagueSettings {
    /// The first side has the rows of the payoff table, and the second its columns.
    pub sides: [Side; 2],
    /// Whether each side has a payoff of its own. Otherwise the second gets what the first leaves.
    pub own_payoffs: bool,
    /// The least and the greatest payoff, in that order.
    pub range: [f64; 2],
    /// Steps between snapshots.
    pub snapshot_every: u64,
    /// The weight of each side, when an episode draws the one that learns. Their sum is not 0.
    pub learners: [usize; 2],
    /// How an opponent is drawn.
    pub opponents: Opponents,
    /// How `pfsp` weighs an opponent.
    pub pfsp: Weighting,
    /// The most snapshots in a side's pool.
    pub pool: Option<usize>,
    /// The episodes that each cell of the payoff table is brought up to.
    pub cross_play: usize,
    /// Fixed opponents and exploiters.
    pub entrants: IndexMap<String, Entrant>,
    /// `None` if both sides learn at every step.
    pub alternate: Option<Alternation>,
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
    let sides = sides::compile(&config.sides, roles)?;
    let opponents = opponents(config)?;
    let pfsp = config.pfsp.get()?;
    if let Some(game) = game {
        config.range.or(game.range.to_vec());
    }
    let range = config.range.get()?;
    let snapshot_every = config.snapshot_every.get()?;
    let mut learners = learners(config, &sides)?;
    let pool = config.pool.optional()?;
    let cross_play = config.cross_play.get()?;
    let known = KnownNames {
        sides: &sides,
        roles,
        policies,
    };
    let entrants = entrants::compile(config, &known, rules)?;
    let metrics: Vec<_> = rules.metrics.keys().map(String::as_str).collect();
    let mut alternate = config
        .alternate
        .optional()?
        .map(|table| alternation::compile(&table, &sides, &metrics))
        .transpose()?;
    if opponents.uniform + opponents.pfsp + opponents.nash == 0.0 {
        forbid(
            &[&config.fixed, &config.exploiters, &config.learners],
            "`opponents` never draws from the pool",
        )?;
    }
    let payoff = Payoff::compile(&config.payoff, range, &sides, game, &rules.names)?;

    // A side that is all scripted, frozen or greedy never takes an episode from the other.
    let learns = |name: &String| {
        let role = &roles[name];
        let is_trained = |policy: &String| exchanges || policies[policy].hyperparameters.is_some();
        role.policy.as_ref().is_some_and(is_trained) && role.has_trainable_replies()
    };
    let can_learn = sides.each_ref().map(|side| side.roles.iter().any(learns));
    if can_learn[0] != can_learn[1] {
        learners = can_learn.map(usize::from);
        alternate = None;
    }
    let league = LeagueSettings {
        sides,
        own_payoffs: payoff.second.is_some(),
        range,
        snapshot_every,
        learners,
        opponents,
        pfsp,
        pool,
        cross_play,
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

fn learners(config: &LeagueConfig, sides: &[Side; 2]) -> Result<[usize; 2], Error> {
    let table = &config.learners;
    if config.alternate.is_set() {
        forbid(&[table], "`alternate` decides which side learns")?;
    }
    let [first, second] = sides::names(sides);
    if table.is_set() {
        table.check_keys_among(&[first, second])?;
    }
    match [table.entry(first).get()?.0, table.entry(second).get()?.0] {
        [0, 0] => Err(table.error("one of the `learners` must be over 0")),
        weights => Ok(weights),
    }
}
