//! The league's settings.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Role, check_label};
use crate::document::{Data, Entries, Node, Section};
use crate::error::Error;
use crate::formula::Formula;
use crate::names::{Bound, Moment, Names};

/// Two sides that meet each other's latest weights and snapshots.
#[derive(Clone, Debug, PartialEq)]
pub struct League {
    /// The payoff is the first side's result.
    pub sides: [Side; 2],
    /// The least and the greatest payoff, in that order.
    pub range: [f64; 2],
    /// Steps between snapshots.
    pub snapshot_every: u64,
    /// How an opponent is drawn.
    pub opponents: Opponents,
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
}

/// The league and its payoff.
pub(super) fn read(
    root: &mut Section,
    roles: &IndexMap<String, Role>,
    names: &Names,
) -> Result<Option<(League, Bound)>, Error> {
    let Some(node) = root.get_mut("league") else {
        return Ok(None);
    };
    let keys = ["sides", "payoff", "range", "snapshot_every", "opponents"];
    let section = &mut node.section("league", &keys)?;
    let league = League {
        sides: read_sides(section, roles)?,
        range: read_range(section)?,
        snapshot_every: section.count("snapshot_every", 10, 1..=u64::MAX)?,
        opponents: read_opponents(section)?,
    };
    let payoff = Formula::expression("payoff", section.require("payoff")?)?;
    Ok(Some((league, names.bind(&Arc::new(payoff), Moment::Root)?)))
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

fn read_range(league: &mut Section) -> Result<[f64; 2], Error> {
    let place = league.require("sides")?.place.clone();
    let unit = [0, 1].map(|end| Node::new(Data::Integer(end), &place));
    let node = league.or("range", Data::List(unit.into()));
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
    let mut weights = node.section("opponents", &["latest", "uniform", "pfsp"])?;
    let opponents = Opponents {
        latest: weights.non_negative("latest", half)?,
        uniform: weights.non_negative("uniform", 0.0)?,
        pfsp: weights.non_negative("pfsp", half)?,
    };
    if !(opponents.latest + opponents.uniform + opponents.pfsp).is_normal() {
        let cause = "the weights in `opponents` must have a positive, finite sum";
        return Err(league.error("opponents", cause));
    }
    Ok(opponents)
}
