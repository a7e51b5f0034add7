//! The sides of a league, and the teams that they form.

use indexmap::IndexMap;

use crate::config::{LeagueConfig, Named, Setting};
use crate::error::Error;
use crate::scenario::names::require_label;
use crate::scenario::roles::RoleSettings;

/// With more, not even three members a side would fit in the payoff table.
const MAX_SIDES: usize = 8;

/// Roles that play together, with the weights of one step.
#[derive(Clone, Debug, PartialEq)]
pub struct Side {
    /// Its name.
    pub name: String,
    /// At least one role. No role is on two sides.
    pub roles: Vec<String>,
    /// The index of its team. The sides of a team have the same payoff.
    pub team: usize,
}

pub(super) fn names(sides: &[Side]) -> Vec<&str> {
    sides.iter().map(|side| side.name.as_str()).collect()
}

/// The sides, and the teams' names in the order of their first sides. A side that `teams` leaves out
/// is a team of its own, with its own name.
pub(super) fn compile(
    config: &LeagueConfig,
    roles: &IndexMap<String, RoleSettings>,
) -> Result<(Vec<Side>, Vec<String>), Error> {
    let roles_by_side = roles_by_side(&config.sides, roles)?;
    let team_of = team_of_each_side(&config.teams, &roles_by_side)?;
    let mut teams: Vec<String> = Vec::new();
    let mut sides = Vec::new();
    for (name, roles) in roles_by_side {
        let team_name = team_of.get(&name).unwrap_or(&name);
        let team = teams.iter().position(|known| known == team_name);
        let team = team.unwrap_or_else(|| {
            teams.push(team_name.clone());
            teams.len() - 1
        });
        sides.push(Side { name, roles, team });
    }
    if teams.len() < 2 {
        let error = config.teams.error("all the sides are on one team");
        return Err(error
            .with_help("if they all cooperate, leave out `teams` and give each the same payoff"));
    }
    Ok((sides, teams))
}

fn roles_by_side(
    table: &Setting<Named<Vec<String>>>,
    roles: &IndexMap<String, RoleSettings>,
) -> Result<IndexMap<String, Vec<String>>, Error> {
    table.require()?;
    let mut side_of = IndexMap::new();
    let sides = table.try_map(|name, members| {
        require_label("a side", name, &members.key_place())?;
        let mut own = Vec::new();
        for member in members.items("roles")? {
            let role = member.reference("role", roles)?;
            if let Some(side) = side_of.insert(role.clone(), name.to_owned()) {
                return Err(member.error(format!("role `{role}` is already on side `{side}`")));
            }
            own.push(role);
        }
        Ok(own)
    })?;
    match sides.len() {
        count @ ..2 => Err(table.error(format!("a league needs at least two sides, not {count}"))),
        2..=MAX_SIDES => Ok(sides),
        count => {
            let cause = format!("a league can have at most {MAX_SIDES} sides, not {count}");
            Err(table
                .error(cause)
                .with_help("put roles that win and lose together on one side"))
        }
    }
}

fn team_of_each_side(
    table: &Setting<Named<Vec<String>>>,
    sides: &IndexMap<String, Vec<String>>,
) -> Result<IndexMap<String, String>, Error> {
    let mut team_of = IndexMap::new();
    for (name, members) in table.entries()? {
        require_label("a team", &name, &members.key_place())?;
        for member in members.items("sides")? {
            let side = member.reference("side", sides)?;
            if let Some(team) = team_of.insert(side.clone(), name.clone()) {
                return Err(member.error(format!("side `{side}` is already on team `{team}`")));
            }
        }
        if sides.contains_key(&name) && team_of.get(&name) != Some(&name) {
            let cause = format!("`{name}` already names a side that is not on this team");
            return Err(members.key_place().error(cause));
        }
    }
    Ok(team_of)
}
