//! Turns whose reply takes several calls of the role's model: a loop over tools, or an outside agent.

use super::program::ProgramSettings;
use super::tools::{self, OfferedFunction, Offers};
use crate::config::{TurnConfig, forbid};
use crate::error::Error;
use crate::source::Source;

/// What drives the role's model through a turn.
#[derive(Debug)]
pub struct Agent {
    /// The most calls of the model.
    pub calls: usize,
    /// What decides each call.
    pub driver: Driver,
}

/// What decides each call of the model.
#[derive(Debug)]
pub enum Driver {
    /// The model is offered these functions, and is called again with their results.
    Tools(Vec<OfferedFunction>),
    /// The user's own program.
    Program(AgentProgram),
}

/// An outside agent.
#[derive(Clone, Debug)]
pub struct AgentProgram {
    /// The name of its log, and of the folder that records its code.
    pub name: String,
    /// What to start. The time limit is for one whole run of it.
    pub program: ProgramSettings,
    /// The most copies that run at once for one step.
    pub processes: usize,
    /// Whether each copy starts in an empty folder.
    pub fresh_folder: bool,
}

impl Agent {
    /// The outside agent, if it is one.
    pub fn program(&self) -> Option<&AgentProgram> {
        match &self.driver {
            Driver::Program(program) => Some(program),
            Driver::Tools(_) => None,
        }
    }
}

/// `name` is what an outside agent is to be called.
pub(crate) fn compile(
    turn: &TurnConfig,
    name: String,
    offers: &Offers,
    source: &Source,
) -> Result<Option<Agent>, Error> {
    if let Some(agent) = turn.agent.optional()? {
        forbid(&[&turn.tools], "an `agent` brings its own tools")?;
        forbid(&[&turn.calls], "an agent's limit is `agent.calls`")?;
        forbid(
            &[
                &turn.messages,
                &turn.history,
                &turn.choices,
                &turn.reply,
                &turn.reply_of,
            ],
            "an `agent` is given the `prompt`, and prints its reply",
        )?;
        let program = AgentProgram {
            name,
            program: ProgramSettings::compile(
                &agent.command,
                &agent.env,
                &agent.folder,
                &agent.timeout,
                source,
            )?,
            processes: agent.processes.get()?,
            fresh_folder: agent.fresh_folder.get()?,
        };
        return Ok(Some(Agent {
            calls: agent.calls.get()?,
            driver: Driver::Program(program),
        }));
    }
    if !turn.tools.is_set() {
        forbid(&[&turn.calls], "the turn has no `tools`")?;
        return Ok(None);
    }
    forbid(&[&turn.choices], "a turn with `tools` replies freely")?;
    if turn.reply.is_set() || turn.reply_of.is_set() {
        forbid(&[&turn.calls], "a given reply's tool calls are not made")?;
    }
    Ok(Some(Agent {
        calls: turn.calls.get()?,
        driver: Driver::Tools(tools::offered(&turn.tools, offers)?),
    }))
}
