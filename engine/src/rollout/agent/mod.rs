//! Turns whose reply takes several calls of the role's model.
//!
//! An [`AgentRun`] plays one sample of such a turn. It stops whenever it needs the model, so that the
//! scheduler can batch its call with all the others. What decides the calls is either a loop over the
//! scenario's tools or the user's own program, and a `Recorder` keeps what they said and sampled.

mod program;
mod recorder;
mod run;
mod tool_loop;
mod turns;

pub(super) use program::Programs;
pub(super) use recorder::{Finished, ModelCall};
pub(super) use run::{AgentRun, Context, Next};
pub(super) use turns::AgentTurns;
