//! Everyone who can answer an episode: the role actors, an outside game and a person.

use actix::{Actor, Addr};
use coevo_agents::{Program, Role};
use coevo_language::{Message, Outcome, Scenario};
use indexmap::IndexMap;

use super::agent::Programs;
use crate::Result;
use crate::players::RoleAssignment;
use crate::runtime::Runtime;
use crate::setup::to_sampling;

/// Whoever is at the terminal.
pub trait Person {
    /// The reply to these messages, or `None` to stop playing.
    fn reply(&self, messages: &[Message], choices: Option<&[String]>) -> Option<String>;
    /// A function has answered. Its arguments and its result are JSON.
    fn called(&self, function: &str, arguments: &str, result: &str);
    /// An episode is over. Returns whether to play another.
    fn ended(&self, outcome: &Outcome, scenario: &Scenario) -> bool;
}

pub(super) struct Participants<'s> {
    pub assignment: RoleAssignment<'s>,
    pub runtime: &'s Runtime,
    /// In the scenario's order.
    pub roles: IndexMap<&'s str, Addr<Role>>,
    pub agent_programs: Programs,
    /// The game, if it is an outside program.
    pub game: Option<Program>,
    /// Someone who watches the episodes. Every turn then has only one sample.
    pub person: Option<&'s dyn Person>,
    /// The role that the person plays, if they do more than watch.
    pub persons_role: Option<&'s str>,
}

impl<'s> Participants<'s> {
    pub fn start(assignment: RoleAssignment<'s>, runtime: &'s Runtime) -> Result<Self> {
        let scenario = assignment.scenario;
        let roles = scenario.roles.iter();
        Ok(Self {
            game: runtime.start_game(scenario)?,
            roles: roles
                .map(|(name, role)| (name.as_str(), start_role(role, runtime)))
                .collect(),
            agent_programs: Programs::default(),
            assignment,
            runtime,
            person: None,
            persons_role: None,
        })
    }
}

fn start_role(role: &coevo_language::RoleSettings, runtime: &Runtime) -> Addr<Role> {
    Role::new(
        to_sampling(role),
        role.request.clone(),
        runtime.registry.clone(),
        runtime.endpoints.clone(),
    )
    .start()
}
