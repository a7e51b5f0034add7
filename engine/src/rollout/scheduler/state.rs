//! What the scheduler holds while its episodes are played.

use std::collections::HashMap;

use coevo_agents::{CallerId, Generation, PinnedVersions};
use coevo_language::{Call, Episode, MAX_TURNS_PER_STEP, Request, RequestId, Scenario};
use futures_util::future::{BoxFuture, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::time::Instant;

use crate::Result;
use crate::players::{Match, Player};
use crate::rollout::agent::{AgentRun, AgentTurns, Context, ModelCall, Next};
use crate::rollout::participants::Participants;
use crate::rollout::sessions::Sessions;
use crate::rollout::trajectory::Response;

/// The limit on a step's prompts and replies, in bytes. The step holds them all until it ends.
const MAX_STEP_TEXT: usize = 4 << 30;

/// A request that has been sent off.
pub(super) struct Sent {
    pub episode: usize,
    pub request_id: RequestId,
    pub player: Player,
}

/// Who waits for a role's replies.
pub(super) enum Asker {
    /// The request is kept for an error message.
    Episode(Sent, Box<Request>),
    Agent(Box<AgentRun>),
}

/// Something that an episode was waiting for.
pub(super) enum Arrival {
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
pub(super) struct Progress {
    pub matchup: Match,
    pub responses: HashMap<RequestId, Response>,
    /// How many replies, results and positions it is waiting for.
    pub outstanding: usize,
    pub sessions: Sessions,
}

pub(super) type Queued = (Asker, BoxFuture<'static, coevo_agents::Result<Generation>>);

pub(in crate::rollout) struct RolloutScheduler<'a, 's> {
    pub(super) participants: &'a Participants<'s>,
    pub(super) scenario: &'s Scenario,
    pub(super) caller: CallerId,
    pub(super) versions: PinnedVersions,
    pub(super) step: u64,
    pub(super) episodes: Vec<Episode<'s>>,
    pub(super) progress: Vec<Progress>,
    /// The episodes that have received something, and so may want something new.
    pub(super) ready: Vec<usize>,
    /// Whether the weights that play will be updated on these episodes.
    pub(super) is_trained: bool,
    /// Whether sampling waits for every call, and scoring for every episode. On a GPU a reply's rounding
    /// depends on its batch, so this is what keeps a synchronous run there independent of timing.
    pub(super) waits_for_calls: bool,
    pub(super) agent_turns: AgentTurns,
    /// The agents' calls that have not been sent to their roles yet.
    pub(super) agent_calls: Vec<(Box<AgentRun>, ModelCall)>,
    /// Whether a batch may be paused to take in new prompts. Steps that are played side by side would
    /// evict each other's paused replies from the KV cache.
    pub(super) may_pause: bool,
    /// The requests that wait for the next flush.
    pub(super) queued: Vec<Queued>,
    /// Whether a batch is being sampled.
    pub(super) sampling: bool,
    /// When the queued prompts stop waiting for the calls of other episodes.
    pub(super) batch_due: Option<Instant>,
    pub(super) in_flight: FuturesUnordered<LocalBoxFuture<'a, Result<Arrival>>>,
    pub(super) turns: usize,
    pub(super) text_bytes: usize,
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

    pub(super) fn agent_context(&self) -> Context<'a> {
        Context {
            scenario: self.scenario,
            runtime: self.participants.runtime,
            programs: &self.participants.agent_programs,
        }
    }

    pub(super) fn wait_for_agent(&mut self, next: impl Future<Output = Result<Next>> + 'a) {
        self.in_flight
            .push(Box::pin(async { next.await.map(Arrival::Agent) }));
    }

    pub(super) fn is_remote(&self, player: &Player) -> bool {
        let endpoints = &self.participants.runtime.endpoints;
        let policy = player.policy.as_ref();
        policy.is_some_and(|policy| endpoints.contains_key(&*policy.name))
    }

    /// Counts more turns and text. A step whose `samples` depend on play can outgrow the limits even
    /// though its scenario passed the checks at load.
    pub(super) fn check_limits(&mut self, turns: usize, text_bytes: usize) -> Result<()> {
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
