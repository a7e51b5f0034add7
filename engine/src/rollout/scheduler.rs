//! Drives a batch of episodes to their ends.
//!
//! The scheduler collects what each episode is waiting for and sends it off. Function calls and
//! requests to endpoints start at once. Prompts for local weights are queued with the samplers, and are
//! sampled as one batch when the scheduler flushes them. An agent's calls of its model join those prompts.

use std::collections::HashMap;
use std::time::Duration;

use coevo_agents::{
    CallerId, Generate, Generation, GenerationRequest, Pending, PinnedVersions, Sample, ask,
    try_join_in_order,
};
use coevo_language::{
    Call, Driver, Episode, MAX_TURNS_PER_STEP, Outcome, Reply, Request, RequestId, Scenario,
};
use futures_util::future::{BoxFuture, LocalBoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout_at};

use super::agent::{AgentRun, AgentTurns, Context, Finished, ModelCall, Next};
use super::given::{take_given, take_scripted};
use super::participants::Participants;
use super::sessions::Sessions;
use super::trajectory::{Response, Trajectory};
use crate::players::{Match, Player};
use crate::runtime::OfferedTools;
use crate::setup::{to_chat, to_reply};
use crate::{Error, Result};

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

/// One role's share of a round of requests.
#[derive(Default)]
struct RoleRequests {
    requests: Vec<GenerationRequest>,
    askers: Vec<Asker>,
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

    /// Sends off all that the ready episodes want, with one message to each role.
    async fn send_requests(&mut self) -> Result<()> {
        let mut ready = std::mem::take(&mut self.ready);
        ready.sort_unstable();
        ready.dedup();
        let mut by_role: Vec<RoleRequests> = self
            .participants
            .roles
            .iter()
            .map(|_| Default::default())
            .collect();
        for episode in ready {
            self.call_functions(episode);
            self.call_game(episode);
            let requests = self.episodes[episode].take_requests();
            self.progress[episode].outstanding += requests.len();
            let finished = self.progress[episode].outstanding == 0;
            if finished && !self.waits_for_calls && !self.scenario.functions.is_empty() {
                // The calls in its rewards need not wait for the slowest episode.
                self.episodes[episode].prefetch_score_calls();
                self.call_functions(episode);
            }
            for request in requests {
                self.route(episode, request, &mut by_role)?;
            }
        }
        for (run, ModelCall { chat, n, limits }) in std::mem::take(&mut self.agent_calls) {
            let role = &mut by_role[self.role_index(&run.request)];
            role.requests.push(GenerationRequest {
                chat,
                policy: run
                    .player
                    .policy
                    .clone()
                    .expect("only a policy's turn has an agent"),
                seeds: run.seeds(n),
                given: Vec::new(),
                is_trained: self.is_trained && run.player.learns,
                limits,
            });
            role.askers.push(Asker::Agent(run));
        }
        self.ask_roles(by_role).await
    }

    /// Answers a request from a script or a person at once, or else adds it to its role's requests.
    fn route(
        &mut self,
        episode: usize,
        mut request: Request,
        by_role: &mut [RoleRequests],
    ) -> Result<()> {
        let messages = request.messages.iter();
        let bytes = messages.map(|message| size_of_val(message) + message.content.len());
        self.check_limits(request.seeds.len(), bytes.sum())?;
        let assignment = &self.participants.assignment;
        let sent = Sent {
            episode,
            request_id: request.request_id,
            player: assignment.player(&request.role, &self.progress[episode].matchup, self.step),
        };
        // With no local weights to score them, given replies count as a script's.
        let given = match sent.player.policy.is_some() && !self.is_remote(&sent.player) {
            true => take_given(&mut request, &self.progress[episode].responses),
            false => Vec::new(),
        };
        let scripted = take_scripted(&mut request, self.participants)?;
        let (None, Some(policy)) = (&scripted, &sent.player.policy) else {
            let replies = scripted.into_iter().flatten().map(Reply::from);
            return self.answer(sent, replies.collect(), Vec::new());
        };
        let mut chat = to_chat(&request);
        if let Some(agent) = &request.agent {
            let offered = match &agent.driver {
                Driver::Tools(tools) => Some(OfferedTools::new(
                    tools,
                    &self.participants.runtime.functions,
                    self.scenario,
                )?),
                Driver::Program(_) => None,
            };
            if given.is_empty() {
                self.start_agent(&sent, request, offered);
                return Ok(());
            }
            chat.tools = offered.map(|offered| offered.tools);
        }
        let role = &mut by_role[self.role_index(&request)];
        role.requests.push(GenerationRequest {
            chat,
            policy: policy.clone(),
            seeds: std::mem::take(&mut request.seeds),
            given,
            is_trained: self.is_trained && sent.player.learns,
            limits: Default::default(),
        });
        role.askers.push(Asker::Episode(sent, Box::new(request)));
        Ok(())
    }

    fn role_index(&self, request: &Request) -> usize {
        let index = self.participants.roles.get_index_of(request.role.as_str());
        index.expect("a turn's role is checked when the scenario loads")
    }

    /// Starts a run of the agent for each of the turn's samples.
    fn start_agent(&mut self, sent: &Sent, request: Request, offered: Option<OfferedTools>) {
        let sessions = &mut self.progress[sent.episode].sessions;
        for run in AgentRun::of_turn(sent.episode, request, &sent.player, offered, sessions) {
            if let Some(run) = self.agent_turns.add(Box::new(run)) {
                self.wait_for_agent(run.start(self.agent_context()));
            }
        }
    }

    fn finish_agent(
        &mut self,
        turn: (usize, RequestId),
        sample: usize,
        finished: Finished,
    ) -> Result<()> {
        if let Some(waiting) = self.agent_turns.finish(turn, sample, finished) {
            self.wait_for_agent(waiting.start(self.agent_context()));
        }
        let Some((player, finished)) = self.agent_turns.take_if_complete(turn) else {
            return Ok(());
        };
        let (episode, request_id) = turn;
        let (replies, samples) = finished
            .into_iter()
            .map(|each| (each.reply, each.samples))
            .unzip();
        self.answer(
            Sent {
                episode,
                request_id,
                player,
            },
            replies,
            samples,
        )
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

    async fn ask_roles(&mut self, by_role: Vec<RoleRequests>) -> Result<()> {
        let mut messages = Vec::new();
        for (role, RoleRequests { requests, askers }) in by_role.into_iter().enumerate() {
            if !requests.is_empty() {
                let versions = self.versions.clone();
                let message = ask(
                    &self.participants.roles[role],
                    Generate {
                        caller: self.caller,
                        requests,
                        versions,
                    },
                );
                messages.push(async move { message.await.map(|pending| (askers, pending)) });
            }
        }
        for (askers, pending) in try_join_in_order(messages).await? {
            for (asker, pending) in askers.into_iter().zip(pending) {
                match pending {
                    Pending::Queued(generation) => self.queued.push((asker, generation)),
                    Pending::Remote(generation) => self.in_flight.push(Box::pin(async {
                        Ok(Arrival::EndpointReplies(asker, generation.await))
                    })),
                    Pending::Rejected(cause) => self.reject(asker, cause)?,
                }
            }
        }
        Ok(())
    }

    /// Has the queued prompts of all the roles sampled together.
    fn flush(&mut self) {
        let queued = std::mem::take(&mut self.queued);
        if queued.is_empty() {
            return;
        }
        self.sampling = true;
        self.batch_due = None;
        let flushed = self
            .participants
            .runtime
            .registry
            .flush_samplers(self.caller, self.may_pause);
        self.in_flight.push(Box::pin(async move {
            flushed.await;
            let mut ended = Vec::new();
            let mut paused = Vec::new();
            for (asker, mut generation) in queued {
                // tokio would let only 128 channels finish in one poll, and call the rest not ready.
                match unconstrained(&mut generation).now_or_never() {
                    Some(generation) => ended.push((asker, generation?)),
                    None => paused.push((asker, generation)),
                }
            }
            Ok(Arrival::SampledBatch { ended, paused })
        }));
    }

    fn call_functions(&mut self, episode: usize) {
        let Participants {
            runtime, person, ..
        } = self.participants;
        let scenario = self.scenario;
        for call in self.episodes[episode].take_calls() {
            let session = self.progress[episode]
                .sessions
                .get(call.function, &call.branch);
            self.progress[episode].outstanding += 1;
            self.in_flight.push(Box::pin(async move {
                let result = runtime
                    .functions
                    .call(scenario, call.function, &call.arguments, &session)
                    .await?;
                if let Some(person) = person {
                    let name = &scenario.functions.keys()[call.function];
                    person.called(name, &call.arguments, &result.to_string());
                }
                Ok(Arrival::FunctionResult {
                    episode,
                    call,
                    result,
                })
            }));
        }
    }

    /// Asks a game that is not built in for the position that the episode is waiting for.
    fn call_game(&mut self, episode: usize) {
        let Some(question) = self.episodes[episode].take_game_request() else {
            return;
        };
        let Participants { runtime, game, .. } = self.participants;
        self.progress[episode].outstanding += 1;
        self.in_flight.push(Box::pin(async move {
            let line = match (game, &runtime.native_game) {
                (Some(program), _) => program.call(&question).await?.to_string(),
                (None, Some(native)) => native(&question).unwrap_or_default(),
                (None, None) => String::new(),
            };
            Ok(Arrival::GamePosition { episode, line })
        }));
    }

    fn receive(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::FunctionResult {
                episode,
                call,
                result,
            } => self.wake(episode).resolve_call(&call, result)?,
            Arrival::GamePosition { episode, line } => {
                self.wake(episode).add_game_response(&line)?
            }
            // The context is full. An agent can go on, and for a plain turn it is the server's failure.
            Arrival::EndpointReplies(asker, Err(coevo_agents::Error::Input(cause))) => {
                match asker {
                    Asker::Agent(_) => self.reject(asker, cause)?,
                    Asker::Episode(..) => return Err(Error::Failure(cause)),
                }
            }
            Arrival::EndpointReplies(asker, generation) => self.answer_with(asker, generation?)?,
            Arrival::Agent(Next::Call(run, call)) => self.agent_calls.push((run, call)),
            Arrival::Agent(Next::Done {
                episode,
                request_id,
                sample,
                finished,
            }) => self.finish_agent((episode, request_id), sample, finished)?,
            Arrival::SampledBatch { ended, paused } => {
                self.sampling = false;
                if !paused.is_empty() {
                    // What calls bring later can join at the next pause.
                    self.batch_due = Some(Instant::now());
                    self.queued.extend(paused);
                }
                for (asker, generation) in ended {
                    self.answer_with(asker, generation)?;
                }
            }
        }
        Ok(())
    }

    fn answer_with(&mut self, asker: Asker, generation: Generation) -> Result<()> {
        let sent = match asker {
            Asker::Episode(sent, _) => sent,
            Asker::Agent(run) => {
                self.wait_for_agent(run.resume(Ok(generation), self.agent_context()));
                return Ok(());
            }
        };
        let samples = Vec::from_iter(generation.samples.into_iter().map(|sample| vec![sample]));
        let completions = generation.completions.into_iter().enumerate();
        let replies = completions.map(|(index, completion)| {
            to_reply(completion, samples.get(index).map_or(&[], Vec::as_slice))
        });
        self.answer(sent, replies.collect(), samples)
    }

    /// A prompt that a model cannot take is a mistake in the scenario, unless an agent wrote it.
    fn reject(&mut self, asker: Asker, cause: String) -> Result<()> {
        let error = match asker {
            Asker::Episode(sent, request) => {
                self.episodes[sent.episode].prompt_error(&request, cause)
            }
            Asker::Agent(run) if run.is_at_its_prompt() => {
                self.episodes[run.episode].prompt_error(&run.request, cause)
            }
            Asker::Agent(run) => {
                self.wait_for_agent(run.resume(Err(cause), self.agent_context()));
                return Ok(());
            }
        };
        Err(error.into())
    }

    fn answer(&mut self, sent: Sent, replies: Vec<Reply>, samples: Vec<Vec<Sample>>) -> Result<()> {
        let Sent {
            episode,
            request_id,
            player,
        } = sent;
        let transcripts = replies.iter().flat_map(|reply| &reply.transcript);
        let messages = transcripts.flat_map(|transcript| &transcript.messages);
        let texts = replies.iter().map(|reply| &reply.text);
        self.check_limits(
            0,
            texts
                .chain(messages.map(|message| &message.content))
                .map(String::len)
                .sum(),
        )?;
        let is_remote = self.is_remote(&player);
        self.progress[episode].responses.insert(
            request_id,
            Response {
                player,
                samples,
                is_remote,
            },
        );
        Ok(self.wake(episode).add_replies(request_id, replies)?)
    }

    /// Returns an episode that is about to be given one of the things that it is waiting for.
    fn wake(&mut self, episode: usize) -> &mut Episode<'s> {
        self.ready.push(episode);
        self.progress[episode].outstanding -= 1;
        &mut self.episodes[episode]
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
