//! The league's settings.

use std::sync::Arc;

use indexmap::IndexMap;

use super::entrants::{self, Entrant, Players};
use super::scalar_expr::ScalarExpr;
use super::train::MOST_EPISODES;
use super::{Policy, Role, Seating, check_label};
use crate::document::{Data, Entries, Node, Section};
use crate::error::Error;
use crate::expr::Formula;
use crate::names::{Bound, Moment, Names};
use crate::rules::Rules;

/// Two sides that meet each other's latest weights and snapshots.
#[derive(Clone, Debug, PartialEq)]
pub struct League {
    /// The first is that of a payoff table's rows.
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

/// An opponent's weight, given the learner's win rate `w` against it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weighting {
    /// `(1 - w)^2`
    Squared,
    /// `w (1 - w)`
    Variance,
    /// `1 - w`
    Linear,
    /// `min(0.5, 1 - w)`
    Capped,
}

/// One side learns at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternation {
    /// The side that starts.
    pub first: usize,
    /// The most steps that a side learns for.
    pub every: Option<u64>,
    /// For each side, a test of the metrics that ends its spell.
    pub until: [Option<ScalarExpr>; 2],
    /// The steps of the spell that those metrics are averaged over.
    pub window: usize,
}

/// The sides' results, and their range.
pub(crate) struct Payoff {
    pub(crate) first: Bound,
    /// `None` if it is what the first leaves of the range.
    pub(crate) second: Option<Bound>,
    pub(crate) range: [f64; 2],
}

impl Payoff {
    /// The same for other turns, if they still give it a meaning.
    pub(super) fn rebound(&self, names: &Names) -> Option<Payoff> {
        let bind = |bound: &Bound| names.bind(&bound.formula, Moment::Root);
        Some(Payoff {
            first: bind(&self.first).ok()?,
            second: self.second.as_ref().map(bind).transpose().ok()?,
            range: self.range,
        })
    }
}

/// A team of roles.
#[derive(Clone, Debug, PartialEq)]
pub struct Side {
    /// Its name.
    pub name: String,
    /// At least one role. No role is on both sides.
    pub roles: Vec<String>,
}

/// Weights of the ways to draw an opponent: not negative, with a positive sum that need not be 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opponents {
    /// The other side's latest weights.
    pub latest: f64,
    /// Any of its snapshots, with equal chances.
    pub uniform: f64,
    /// A snapshot, more often one that the learner loses to.
    pub pfsp: f64,
    /// A snapshot from the Nash mixture of the payoff table.
    pub nash: f64,
}

/// The league and its payoff.
pub(super) fn read(
    root: &mut Section,
    roles: &IndexMap<String, Role>,
    policies: &IndexMap<String, Policy>,
    game: Option<&Seating>,
    rules: &mut Rules,
) -> Result<Option<(League, Payoff)>, Error> {
    let exchanges = root
        .get("train")
        .is_some_and(|train| train.get("exchange").is_some());
    let Some(node) = root.get_mut("league") else {
        return Ok(None);
    };
    let keys = [
        "sides",
        "payoff",
        "range",
        "snapshot_every",
        "learners",
        "opponents",
        "pfsp",
        "pool",
        "cross_play",
        "fixed",
        "exploiters",
        "alternate",
    ];
    let section = &mut node.section("league", &keys)?;
    let sides = read_sides(section, roles)?;

    let learns = |name: &String| {
        let role = &roles[name];
        let trained = role
            .policy
            .as_ref()
            .is_some_and(|policy| exchanges || policies[policy].tuning.is_some());
        trained && role.temperature > 0.0
    };
    let can_learn = sides.each_ref().map(|side| side.roles.iter().any(learns));
    let opponents = read_opponents(section)?;
    if opponents.pfsp == 0.0 {
        section.forbid(&["pfsp"], "`opponents` gives `pfsp` no weight")?;
    }
    let weighting = section
        .get("pfsp")
        .map(|node| node.choice("weighting", &["squared", "variance", "linear", "capped"]));
    let weighting = weighting.transpose()?.unwrap_or(0);
    let mut league = League {
        own_payoffs: false,
        range: read_range(section, game.map_or([0.0, 1.0], |game| game.range))?,
        snapshot_every: section.count("snapshot_every", 10, 1..=u64::MAX)?,
        learners: read_learners(section, &sides)?,
        opponents,
        pfsp: [
            Weighting::Squared,
            Weighting::Variance,
            Weighting::Linear,
            Weighting::Capped,
        ][weighting],
        pool: section.optional_count("pool", 2..=u64::MAX)?,
        cross_play: section.count("cross_play", 16, 1..=MOST_EPISODES)?,
        entrants: entrants::read(
            section,
            &Players {
                sides: &sides,
                roles,
                policies,
            },
            rules,
        )?,
        alternate: read_alternation(section, &sides, rules)?,
        sides,
    };
    let Opponents {
        uniform,
        pfsp,
        nash,
        ..
    } = league.opponents;
    if uniform + pfsp + nash == 0.0 {
        section.forbid(
            &["fixed", "exploiters", "learners"],
            "`opponents` never draws from the pool",
        )?;
    }
    let (first, second) = read_payoffs(section, &league.sides, game, &rules.names)?;
    league.own_payoffs = second.is_some();
    // A side that is all scripted, frozen or greedy never takes an episode from the other.
    if can_learn[0] != can_learn[1] {
        league.learners = can_learn.map(usize::from);
        league.alternate = None;
    }
    let range = league.range;
    Ok(Some((
        league,
        Payoff {
            first,
            second,
            range,
        },
    )))
}

/// `payoff` is the first side's, or a table with one for each side. A game gives each its return.
fn read_payoffs(
    league: &mut Section,
    sides: &[Side; 2],
    game: Option<&Seating>,
    names: &Names,
) -> Result<(Bound, Option<Bound>), Error> {
    let bind = |node: &Node| {
        names.bind(
            &Arc::new(Formula::expression("payoff", node)?),
            Moment::Root,
        )
    };
    let [first_return, second_return] = sides.each_ref().map(|side| {
        let seat = game?
            .seats
            .iter()
            .position(|role| side.roles.contains(role))?;
        Some(format!("returns[{seat}]"))
    });
    if let Some(first) = &first_return {
        league.or("payoff", Data::Text(first.clone()));
    }
    let node = league.require("payoff")?;
    if matches!(node.data, Data::Table { .. }) {
        let [first, second] = sides.each_ref().map(|side| side.name.as_str());
        let mut own = node.section("payoff", &[first, second])?;
        return Ok((
            bind(own.require(first)?)?,
            Some(bind(own.require(second)?)?),
        ));
    }
    let first = bind(node)?;
    let zero_sum = game
        .and_then(|game| game.built_in)
        .is_some_and(|game| game.zero_sum());
    let second = second_return
        .filter(|_| !zero_sum && Some(first.formula.source.trim()) == first_return.as_deref())
        .map(|source| bind(&Node::new(Data::Text(source), &node.place)));
    Ok((first, second.transpose()?))
}

fn read_learners(league: &mut Section, sides: &[Side; 2]) -> Result<[usize; 2], Error> {
    if league.get("alternate").is_some() {
        league.forbid(&["learners"], "`alternate` decides which side learns")?;
    }
    let Some(node) = league.get_mut("learners") else {
        return Ok([1, 1]);
    };
    let names = sides.each_ref().map(|side| side.name.as_str());
    let mut weights = node.section("learners", &names)?;
    let [first, second] = names.map(|name| weights.count(name, 1, 0..=1_000_000));
    match [first?, second?] {
        [0, 0] => Err(league.error("learners", "one of the `learners` must be over 0")),
        weights => Ok(weights),
    }
}

fn read_alternation(
    league: &mut Section,
    sides: &[Side; 2],
    rules: &Rules,
) -> Result<Option<Alternation>, Error> {
    let Some(node) = league.get_mut("alternate") else {
        return Ok(None);
    };
    let mut section = node.section("alternate", &["first", "every", "until", "window"])?;
    let names = sides.each_ref().map(|side| side.name.as_str());
    let first = section
        .or("first", Data::Text(names[0].to_owned()))
        .choice("side", &names)?;
    let every = section.optional_count("every", 1..=u64::MAX)?;
    let metrics: Vec<_> = rules.metrics.keys().map(String::as_str).collect();
    let tests = section.section("until", &names)?;
    let [a, b] = names.map(|name| {
        tests
            .get(name)
            .map(|node| ScalarExpr::read("until", node, &metrics))
            .transpose()
    });
    let until = [a?, b?];
    if every.is_none() && until[first].is_none() {
        let cause = format!(
            "side `{}` would learn for ever: give `every` or `until`",
            names[first]
        );
        return Err(section.error("first", cause));
    }
    let window = if until.iter().any(Option::is_some) {
        // A spell that `every` ends must have room for the window.
        let most = every.unwrap_or(u64::MAX).min(1_000_000);
        section.count("window", most.min(3), 1..=most)?
    } else {
        section.forbid(&["window"], "there is no `until`")?;
        1
    };
    Ok(Some(Alternation {
        first,
        every,
        until,
        window,
    }))
}

fn read_sides(league: &mut Section, roles: &IndexMap<String, Role>) -> Result<[Side; 2], Error> {
    league.require("sides")?;
    let mut seats = IndexMap::new();
    let sides = league.each("sides", |name, node| {
        check_label("a side", name, node)?;
        let seat = |item: &Node| {
            let role = item.reference("role", roles)?;
            match seats.insert(role.clone(), name.to_owned()) {
                None => Ok(role),
                Some(side) => {
                    let cause = format!("role `{role}` is already on side `{side}`");
                    Err(item.place.error(cause))
                }
            }
        };
        let members = node.filled_list(&format!("sides.{name}"), "roles")?;
        members.iter().map(seat).collect()
    })?;
    let sides = sides.into_iter().map(|(name, roles)| Side { name, roles });
    sides.collect::<Vec<_>>().try_into().map_err(|all: Vec<_>| {
        let cause = format!("a league has exactly two sides, not {}", all.len());
        league.error("sides", cause)
    })
}

pub(super) fn read_range(section: &mut Section, default: [f64; 2]) -> Result<[f64; 2], Error> {
    let place = section.place().clone();
    let ends = default.map(|end| Node::new(Data::Float(end), &place));
    let node = section.or("range", Data::List(ends.into()));
    if let Data::List(ends) = &node.data
        && let [least, greatest] = &ends[..]
        && let [least, greatest] = [least.number("range")?, greatest.number("range")?]
        && least < greatest
        && (greatest - least).is_finite()
    {
        return Ok([least, greatest]);
    }
    Err(node.expected("range", "two numbers, the smaller first"))
}

fn read_opponents(league: &mut Section) -> Result<Opponents, Error> {
    // A table that names some ways to draw means only those.
    let half = league.get("opponents").map_or(0.5, |_| 0.0);
    let node = league.or("opponents", Data::table(Entries::new()));
    let mut weights = node.section("opponents", &["latest", "uniform", "pfsp", "nash"])?;
    let opponents = Opponents {
        latest: weights.non_negative("latest", half)?,
        uniform: weights.non_negative("uniform", 0.0)?,
        pfsp: weights.non_negative("pfsp", half)?,
        nash: weights.non_negative("nash", 0.0)?,
    };
    if !(opponents.latest + opponents.uniform + opponents.pfsp + opponents.nash).is_normal() {
        let cause = "the weights in `opponents` must have a positive, finite sum";
        return Err(league.error("opponents", cause));
    }
    Ok(opponents)
}
