//! Growing an episode's tree.
//!
//! Play is a stack of small [`Job`]s, and [`run`] does them until every branch has ended or waits for
//! something. `turns` decides which turn is next in a scenario with `[[turns]]`, and `game` does so in
//! one with a `[game]`. Both use `prompt` to ask a role for its replies.

pub(super) mod game;
mod prompt;
mod samples;
mod turns;

use super::eval::unless_pending;
use super::state::EpisodeState;
use crate::error::Error;

pub(super) use samples::{Job, add_replies};

/// Does the jobs and those that they lead to, and returns the ones that wait for a function call. It is
/// a loop and not a recursion, because paths can be long.
pub(super) fn run(state: &mut EpisodeState, mut jobs: Vec<Job>) -> Result<Vec<Job>, Error> {
    let scenario = state.scenario;
    let mut pending = Vec::new();
    while let Some(job) = jobs.pop() {
        let attempt = match (job.clone(), &scenario.game) {
            (Job::Advance(at), None) => turns::advance(state, at),
            (Job::Advance(at), Some(seating)) => {
                game::advance(state, seating, at.parent).map(|()| Vec::new())
            }
            (Job::BindValues(nodes), _) => samples::bind_values(state, nodes),
        };
        match unless_pending(attempt)? {
            Some(next) => jobs.extend(next.into_iter().rev()),
            None => pending.push(job),
        }
    }
    Ok(pending)
}
