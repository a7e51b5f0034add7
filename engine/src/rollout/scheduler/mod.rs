//! Drives a batch of episodes to their ends.
//!
//! The scheduler collects what each episode is waiting for and sends it off. Function calls and
//! requests to endpoints start at once. Prompts for local weights are queued with the samplers, and are
//! sampled as one batch when the scheduler flushes them. An agent's calls of its model join those prompts.

mod receive;
mod send;

use std::collections::HashMap;
use std::time::Duration;

use coevo_agents::{CallerId, Generation, PinnedVersions};
use coevo_language::{Call, Episode, MAX_TURNS_PER_STEP, Outcome, Request, RequestId, Scenario};
use futures_util::future::{BoxFuture, LocalBoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::agent::{AgentRun, AgentTurns, Context, ModelCall, Next};
use super::participants::Participants;
use super::sessions::Sessions;
use super::trajectory::{Response, Trajectory};
use crate::Result;
use crate::players::{Match, Player};

/// The limit on a step's prompts and replies, in bytes. The step holds them all until it ends.
const MAX_STEP_TEXT: usize = 4 << 30;

/// How long prompts wait for calls that may bring more. A small batch takes nearly as long as a large
/// one, so quick calls are worth waiting for.
const BATCH_WINDOW: Duration = Duration::from_millis(50);

/// A request that has been sent off.
struct Sent {
    episode: usize,
    request_id: RequestId,
    player: Player,
}

/// Who waits for a role's replies.
enum Asker {
    /// The request is kept for an error message.
    Episode(Sent, Box<Request>),
    Agent(Box<AgentRun>),
}

/// Something that an episode was waiting for.
enum Arrival {
    FunctionResult {
        episode: usize,
        call: Call,
        result: Value,
    },
    GamePosition {
        episode: usize,
        line: String,
    },
    EndpointReplies(Asker, coevo_agents::Result<Generation>),
    SampledBatch {
        ended: Vec<(Asker, Generation)>,
        paused: Vec<Queued>,
    },
    Agent(Next),
}

/// What is kept beside each episode while it is played.
struct Progress {
    matchup: Match,
    responses: HashMap<RequestId, Response>,
    /// How many replies, results and positions it is waiting for.
    outstanding: usize,
    sessions: Sessions,
}

type Queued = (Asker, BoxFuture<'static, coevo_agents::Result<Generation>>);

pub(super) struct RolloutScheduler<'a, 's> {
    participants: &'a Participants<'s>,
    scenario: &'s Scenario,
    caller: CallerId,
    versions: PinnedVersions,
    step: u64,
    episodes: Vec<Episode<'s>>,
    progress: Vec<Progress>,
    /// The episodes that have received something, and so may want something new.
    ready: Vec<usize>,
    /// Whether the weights that play will be updated on these episodes.
    is_trained: bool,
    /// Whether sampling waits for every call, and scoring for every episode. On a GPU a reply's rounding
    /// depends on its batch, so this is what keeps a synchronous run there independent of timing.
    waits_for_calls: bool,
    agent_turns: AgentTurns,
    /// The agents' calls that have not been sent to their roles yet.
    agent_calls: Vec<(Box<AgentRun>, ModelCall)>,
    /// Whether a batch may be paused to take in new prompts. Steps that are played side by side would
    /// evict each other's paused replies from the KV cache.
    may_pause: bool,
    /// The requests that wait for the next flush.
    queued: Vec<Queued>,
    /// Whether a batch is being sampled.
    sampling: bool,
    /// When the queued prompts stop waiting for the calls of other episodes.
    batch_due: Option<Instant>,
    in_flight: FuturesUnordered<LocalBoxFuture<'a, Result<Arrival>>>,
    turns: usize,
    text_bytes: usize,
}

impl<'a, 's> RolloutScheduler<'a, 's> {
    pub fn new(
        participants: &'a Participants<'s>,
        versions: PinnedVersions,
        step: u64,
        is_training: bool,
        episodes: Vec<(Episode<'s>, Match)>,
    ) -> Self {
        let (episodes, matchups): (Vec<_>, Vec<_>) = episodes.into_iter().unzip();
        let progress = matchups.into_iter().map(|matchup| Progress {
            matchup,
            responses: HashMap::new(),
            outstanding: 0,
            sessions: Sessions::default(),
        });
        let synchronous = participants.assignment.training.train.max_staleness == 0;
        Self {
            participants,
            scenario: participants.assignment.scenario,
            caller: CallerId::unique(),
            versions,
            step,
            progress: progress.collect(),
            ready: (0..episodes.len()).collect(),
            episodes,
            is_trained: is_training && synchronous,
            waits_for_calls: synchronous && participants.runtime.on_gpus().next().is_some(),
            agent_turns: AgentTurns::default(),
            agent_calls: Vec::new(),
            may_pause: synchronous
                && participants.runtime.on_gpus().next().is_none()
                && !participants.assignment.scenario.is_one_request(),
            queued: Vec::new(),
            sampling: false,
            batch_due: None,
            in_flight: FuturesUnordered::new(),
            turns: 0,
            text_bytes: 0,
        }
    }

    pub async fn run(mut self) -> Result<Vec<Trajectory>> {
        let outcomes = self.play().await;
        // After an error, calls that are still under way hold the sessions that are to be closed.
        self.in_flight.clear();
        let closed = self.close_sessions().await;
        let finished = outcomes?.into_iter().zip(self.progress);
        closed?;
        Ok(finished
            .map(|(outcome, progress)| Trajectory {
                outcome,
                matchup: progress.matchup,
                responses: progress.responses,
            })
            .collect())
    }

    async fn close_sessions(&self) -> Result<()> {
        let functions = &self.participants.runtime.functions;
        let sessions = self
            .progress
            .iter()
            .flat_map(|progress| progress.sessions.iter());
        let sessions =
            sessions.filter(|(function, _)| self.scenario.functions[*function].keeps_state());
        let closing =
            sessions.map(|(function, session)| functions.close(self.scenario, function, session));
        join_all(closing).await.into_iter().collect()
    }

    async fn play(&mut self) -> Result<Vec<Outcome>> {
        if self.waits_for_calls {
            // Rounding depends on what is cached too, and a resumed run starts with nothing.
            for workers in self.participants.runtime.on_gpus() {
                workers.empty_caches().await?;
            }
        }
        let outcomes = loop {
            while !self.ready.is_empty() || !self.agent_calls.is_empty() {
                self.send_requests().await?;
            }
            let mut next = self.next_arrival().await;
            if next.is_none() {
                // Every turn is played. Scoring can call functions too, and is then tried again.
                match Episode::score(&mut self.episodes)? {
                    Some(outcomes) => break outcomes,
                    None => self.ready = (0..self.episodes.len()).collect(),
                }
            }
            while let Some(arrival) = next {
                self.receive(arrival?)?;
                next = self.in_flight.next().now_or_never().flatten();
            }
        };
        let Participants { runtime, game, .. } = self.participants;
        runtime
            .functions
            .check_for_stray_lines(self.scenario)
            .await?;
        if let Some(game) = game {
            game.check_for_stray_lines().await?;
        }
        self.participants
            .agent_programs
            .check(self.step, &runtime.logs)?;
        Ok(outcomes)
    }

    /// Waits for something to arrive, and meanwhile starts the next batch when it is due.
    async fn next_arrival(&mut self) -> Option<Result<Arrival>> {
        let has_prompts = !self.queued.is_empty();
        if self.in_flight.is_empty() {
            self.flush();
        } else if has_prompts && !self.sampling && !self.waits_for_calls {
            let due = *self.batch_due.get_or_insert(Instant::now() + BATCH_WINDOW);
            match timeout_at(due, self.in_flight.next()).await {
                Ok(arrival) => return arrival,
                Err(_) => self.flush(),
            }
        }
        self.in_flight.next().await
    }

    fn agent_context(&self) -> Context<'a> {
        Context {
            scenario: self.scenario,
            runtime: self.participants.runtime,
            programs: &self.participants.agent_programs,
        }
    }

    fn wait_for_agent(&mut self, next: impl Future<Output = Result<Next>> + 'a) {
        self.in_flight
            .push(Box::pin(async { next.await.map(Arrival::Agent) }));
    }

    fn is_remote(&self, player: &Player) -> bool {
        let endpoints = &self.participants.runtime.endpoints;
        let policy = player.policy.as_ref();
        policy.is_some_and(|policy| endpoints.contains_key(&*policy.name))
    }

    /// Counts more turns and text. A step whose `samples` depend on play can outgrow the limits even
    /// though its scenario passed the checks at load.
    fn check_limits(&mut self, turns: usize, text_bytes: usize) -> Result<()> {
        self.turns += turns;
        self.text_bytes += text_bytes;
        let limit = if self.turns as u64 > MAX_TURNS_PER_STEP {
            format!("{MAX_TURNS_PER_STEP} turns")
        } else if self.text_bytes > MAX_STEP_TEXT {
            format!("{} GiB of prompts and replies", MAX_STEP_TEXT >> 30)
        } else {
            return Ok(());
        };
        let cause = format!(
            "step {} has passed the limit of {limit}; lower `tasks_per_step` or `samples`",
            self.step
        );
        Err(self
            .scenario
            .error_at(&["train", "tasks_per_step"], cause)
            .into())
    }
}
