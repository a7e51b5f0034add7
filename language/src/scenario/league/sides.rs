//! The two sides of a league.

use indexmap::IndexMap;

use crate::config::{Named, Setting};
use crate::error::Error;
use crate::scenario::names::require_label;
use crate::scenario::roles::RoleSettings;

/// A team of roles.
#[derive(Clone, Debug, PartialEq)]
pub struct Side {
    /// Its name.
    pub name: String,
    /// At least one role. No role is on both sides.
    pub roles: Vec<String>,
}

pub(super) fn names(sides: &[Side; 2]) -> [&str; 2] {
    sides.each_ref().map(|side| side.name.as_str())
}

pub(super) fn compile(
    table: &Setting<Named<Vec<String>>>,
    roles: &IndexMap<String, RoleSettings>,
) -> Result<[Side; 2], Error> {
    table.require()?;
    let mut side_of = IndexMap::new();
    let mut sides = Vec::new();
    for (name, members) in table.entries()? {
        require_label("a side", &name, &members.key_place())?;
        let mut own = Vec::new();
        for member in members.items("roles")? {
            let role = member.reference("role", roles)?;
            if let Some(side) = side_of.insert(role.clone(), name.clone()) {
                return Err(member.error(format!("role `{role}` is already on side `{side}`")));
            }
            own.push(role);
        }
        sides.push(Side { name, roles: own });
    }
    sides.try_into().map_err(|all: Vec<_>| {
        table.error(format!("a league has exactly two sides, not {}", all.len()))
    })
}
