//! The interface through which a caller drives an episode.

use super::eval::unless_pending;
use super::play::{self, Job, game};
use super::reply::Reply;
use super::request::{Request, RequestId};
use super::score::{self, Outcome};
use super::state::{EpisodeOptions, EpisodeState, TreePosition};
use crate::address::Address;
use crate::data::Task;
use crate::error::Error;
use crate::expr::Call;
use crate::scenario::Scenario;

/// The tree of turns played on one task.
///
/// An episode does no I/O. It lists what it waits for, and moves on when the caller supplies it:
///
/// | It waits for | Take it with | Supply it with |
/// |---|---|---|
/// | a role's replies | [`Self::take_requests`] | [`Self::add_replies`] |
/// | a function's result | [`Self::take_calls`] | [`Self::resolve_call`] |
/// | an outside game's position | [`Self::take_game_request`] | [`Self::add_game_response`] |
///
/// When all that was taken has been supplied and nothing new is listed, the tree is complete, and
/// [`Self::score`] scores it. The order in which things are supplied changes nothing but the
/// ids of the requests.
pub struct Episode<'s> {
    pub(super) state: EpisodeState<'s>,
    /// The jobs that wait for a function's result.
    pending_jobs: Vec<Job>,
}

impl<'s> Episode<'s> {
    /// Starts an episode with the pools' initial contents and no fixed opponents.
    pub fn new(
        scenario: &'s Scenario,
        task: Task,
        step: u64,
        address: Address,
    ) -> Result<Self, Error> {
        Self::start(scenario, task, EpisodeOptions::new(scenario, step, address))
    }

    /// Starts an episode, and plays it up to the first thing that it must wait for.
    pub fn start(
        scenario: &'s Scenario,
        task: Task,
        options: EpisodeOptions,
    ) -> Result<Self, Error> {
        let mut episode = Episode {
            state: EpisodeState::new(scenario, task, options),
            pending_jobs: Vec::new(),
        };
        episode.play(vec![Job::Advance(TreePosition::START)])?;
        Ok(episode)
    }

    /// Takes the requests that were made since the last time, in depth-first order.
    pub fn take_requests(&mut self) -> Vec<Request> {
        let state = &mut self.state;
        let mut requests = std::mem::take(&mut state.new_requests);
        requests.sort_by_cached_key(|request| {
            state
                .tree
                .sort_key(state.requests[request.request_id.0].at.parent)
        });
        requests
    }

    /// Gives a request its replies, one for each seed, and plays on. An endpoint's reply may not be
    /// exactly one of the request's choices. It is then read as the choice that it gives, or else is
    /// missing.
    pub fn add_replies(
        &mut self,
        request_id: RequestId,
        replies: Vec<impl Into<Reply>>,
    ) -> Result<(), Error> {
        let job = play::add_replies(&mut self.state, request_id, replies)?;
        self.play(vec![job])
    }

    /// The error for a request that its role's player cannot take.
    pub fn prompt_error(&self, request: &Request, cause: String) -> Error {
        let state = &self.state;
        state
            .scenario
            .prompt_error(&state.task, state.step, request, cause)
    }

    /// Takes the function calls that were made since the last time.
    pub fn take_calls(&mut self) -> Vec<Call> {
        self.state.calls.take_new()
    }

    /// Gives a call its result. Play goes on once every call has one.
    pub fn resolve_call(&mut self, call: &Call, result: serde_json::Value) -> Result<(), Error> {
        self.state.calls.resolve(call, result);
        if !self.state.calls.all_resolved() {
            return Ok(());
        }
        let jobs = std::mem::take(&mut self.pending_jobs);
        self.play(jobs)
    }

    /// Takes the line that the game's outside program must be sent now, if there is one.
    pub fn take_game_request(&mut self) -> Option<String> {
        game::take_program_request(&mut self.state)
    }

    /// Gives the line that the program sent back for the last [`Episode::take_game_request`], and plays on.
    pub fn add_game_response(&mut self, line: &str) -> Result<(), Error> {
        let job = game::add_program_response(&mut self.state, line)?;
        self.play(Vec::from_iter(job))
    }

    /// Scores the episodes of one step, which must be complete and of one scenario. Returns `None` if
    /// they wait for function calls; resolve those, and call this again.
    pub fn score(episodes: &mut [Self]) -> Result<Option<Vec<Outcome>>, Error> {
        if episodes
            .iter()
            .any(|episode| !episode.pending_jobs.is_empty())
        {
            return Ok(None);
        }
        let mut states: Vec<_> = episodes
            .iter_mut()
            .map(|episode| &mut episode.state)
            .collect();
        unless_pending(score::score(&mut states, true))
    }

    /// Makes the function calls that scoring this complete episode will need, so that they can run while
    /// the rest of the step is played. Calls that depend on `batch`, and any error, are left for
    /// [`Episode::score`].
    pub fn prefetch_score_calls(&mut self) {
        if self.pending_jobs.is_empty() {
            let _ = score::score(&mut [&mut self.state], false);
        }
    }

    fn play(&mut self, jobs: Vec<Job>) -> Result<(), Error> {
        let pending = play::run(&mut self.state, jobs)?;
        self.pending_jobs.extend(pending);
        Ok(())
    }
}
