//! Drives a batch of episodes to their ends.
//!
//! The scheduler collects what each episode is waiting for and sends it off. Function calls and
//! requests to endpoints start at once. Prompts for local weights are queued with the samplers, and are
//! sampled as one batch when the scheduler flushes them.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use coevo_agents::{
    CallerId, Generate, Generation, GenerationRequest, GivenReply, McpSession, Pending,
    PinnedVersions, Sample, ask, try_join_in_order,
};
use coevo_language::{
    Call, Episode, Given, MAX_TURNS_PER_STEP, Reply, Request, RequestId, Scenario,
};
use futures_util::future::{BoxFuture, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::participants::Participants;
use super::trajectory::{Response, Trajectory};
use crate::players::{Match, Player};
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
    EndpointReplies(Sent, Generation),
    SampledBatch(Vec<(Sent, Generation)>),
}

/// What is kept beside each episode while it is played.
struct Progress {
    matchup: Match,
    responses: HashMap<RequestId, Response>,
    /// How many replies, results and positions it is waiting for.
    outstanding: usize,
    /// Its sessions with tools that keep state, by function and by branch of the episode's tree.
    sessions: HashMap<(usize, Vec<usize>), Rc<McpSession>>,
}

/// One role's share of a round of requests.
#[derive(Default)]
struct RoleRequests {
    requests: Vec<GenerationRequest>,
    /// Each request as its episode made it, which an error message needs.
    origins: Vec<(Sent, Request)>,
}

type Queued = (Sent, BoxFuture<'static, coevo_agents::Result<Generation>>);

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
    /// By role, the requests that wait for the next flush.
    queued: Vec<Vec<Queued>>,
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
            sessions: HashMap::new(),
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
            waits_for_calls: synchronous && !participants.runtime.on_gpus.is_empty(),
            queued: participants.roles.iter().map(|_| Vec::new()).collect(),
            sampling: false,
            batch_due: None,
            in_flight: FuturesUnordered::new(),
            turns: 0,
            text_bytes: 0,
        }
    }

    pub async fn run(mut self) -> Result<Vec<Trajectory>> {
        if self.waits_for_calls {
            // Rounding depends on what is cached too, and a resumed run starts with nothing.
            for workers in &self.participants.runtime.on_gpus {
                workers.empty_caches().await?;
            }
        }
        let outcomes = loop {
            while !self.ready.is_empty() {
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
        let finished = outcomes.into_iter().zip(self.progress);
        Ok(finished
            .map(|(outcome, progress)| Trajectory {
                outcome,
                matchup: progress.matchup,
                responses: progress.responses,
            })
            .collect())
    }

    /// Waits for something to arrive, and meanwhile starts the next batch when it is due.
    async fn next_arrival(&mut self) -> Option<Result<Arrival>> {
        let has_prompts = self.queued.iter().any(|queue| !queue.is_empty());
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
        let mut by_role: Vec<RoleRequests> =
            self.queued.iter().map(|_| Default::default()).collect();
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
        let Participants {
            assignment, roles, ..
        } = self.participants;
        let sent = Sent {
            episode,
            request_id: request.request_id,
            player: assignment.player(&request.role, &self.progress[episode].matchup, self.step),
        };
        let given = self.given_replies(&sent, &mut request);
        let scripted = self.scripted_replies(&mut request)?;
        let (None, Some(policy)) = (&scripted, &sent.player.policy) else {
            let replies = scripted.into_iter().flatten().map(Reply::from);
            return self.answer(sent, replies.collect(), Vec::new());
        };
        let role = roles
            .get_index_of(request.role.as_str())
            .expect("a turn's role is checked when the scenario loads");
        by_role[role].requests.push(GenerationRequest {
            chat: to_chat(&request),
            policy: policy.clone(),
            seeds: std::mem::take(&mut request.seeds),
            given,
            is_trained: self.is_trained && sent.player.learns,
        });
        by_role[role].origins.push((sent, request));
        Ok(())
    }

    /// Takes the request's given replies, if local weights are there to score them. Otherwise they
    /// stay, and count as a script's.
    fn given_replies(&self, sent: &Sent, request: &mut Request) -> Vec<GivenReply> {
        let endpoints = &self.participants.runtime.endpoints;
        let policy = sent.player.policy.as_ref();
        let is_local = policy.is_some_and(|policy| !endpoints.contains_key(&*policy.name));
        let Some(given) = request.given.filter(|_| is_local) else {
            return Vec::new();
        };
        let responses = &self.progress[sent.episode].responses;
        let to_given = |text| match given {
            Given::ReplyOf {
                request_id,
                sample,
                cut_off,
            } => match responses[&request_id].samples.get(sample) {
                Some(sample) => GivenReply::tokens_of(sample, text, cut_off),
                None => GivenReply::text(text, true),
            },
            Given::Text { end_token } => GivenReply::text(text, end_token),
        };
        request
            .script
            .take()
            .into_iter()
            .flatten()
            .map(to_given)
            .collect()
    }

    /// The replies of a script or of the person, if either plays the role.
    fn scripted_replies(&self, request: &mut Request) -> Result<Option<Vec<String>>> {
        let Participants {
            person,
            persons_role,
            ..
        } = self.participants;
        let is_asked = *persons_role == Some(&request.role) && request.given.is_none();
        let Some(person) = person.filter(|_| is_asked) else {
            return Ok(request.script.take());
        };
        match person.reply(&request.messages, request.choices.as_deref()) {
            Some(reply) => Ok(Some(vec![reply])),
            None => Err(Error::Interrupted("the player left".to_owned())),
        }
    }

    async fn ask_roles(&mut self, by_role: Vec<RoleRequests>) -> Result<()> {
        let mut messages = Vec::new();
        for (role, RoleRequests { requests, origins }) in by_role.into_iter().enumerate() {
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
                messages.push(async move { message.await.map(|pending| (role, origins, pending)) });
            }
        }
        for (role, origins, pending) in try_join_in_order(messages).await? {
            for ((sent, request), pending) in origins.into_iter().zip(pending) {
                match pending {
                    Pending::Queued(generation) => self.queued[role].push((sent, generation)),
                    Pending::Remote(generation) => self.in_flight.push(Box::pin(async {
                        Ok(Arrival::EndpointReplies(sent, generation.await?))
                    })),
                    Pending::Rejected(cause) => {
                        return Err(self.episodes[sent.episode]
                            .prompt_error(&request, cause)
                            .into());
                    }
                }
            }
        }
        Ok(())
    }

    /// Has the queued prompts of all the roles sampled together.
    fn flush(&mut self) {
        let queued: Vec<_> = self.queued.iter_mut().flat_map(std::mem::take).collect();
        if queued.is_empty() {
            return;
        }
        self.participants
            .runtime
            .registry
            .flush_samplers(self.caller);
        self.sampling = true;
        self.batch_due = None;
        self.in_flight.push(Box::pin(async move {
            // They all complete together, so waiting for each in turn costs nothing. Polling them as a
            // set would take quadratic time, because tokio lets only 128 channels finish in one poll.
            let mut generations = Vec::new();
            for (sent, generation) in queued {
                generations.push((sent, generation.await?));
            }
            Ok(Arrival::SampledBatch(generations))
        }));
    }

    fn call_functions(&mut self, episode: usize) {
        let Participants {
            runtime, person, ..
        } = self.participants;
        let scenario = self.scenario;
        for call in self.episodes[episode].take_calls() {
            let session = self.progress[episode].session(&call);
            self.progress[episode].outstanding += 1;
            self.in_flight.push(Box::pin(async move {
                let result = runtime.functions.call(scenario, &call, &session).await?;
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
            Arrival::EndpointReplies(sent, generation) => self.answer_with(sent, generation)?,
            Arrival::SampledBatch(generations) => {
                self.sampling = false;
                for (sent, generation) in generations {
                    self.answer_with(sent, generation)?;
                }
            }
        }
        Ok(())
    }

    fn answer_with(&mut self, sent: Sent, generation: Generation) -> Result<()> {
        let mut samples = generation.samples.iter();
        let completions = generation.completions.into_iter();
        let replies = completions.map(|completion| to_reply(completion, samples.next()));
        self.answer(sent, replies.collect(), generation.samples)
    }

    fn answer(&mut self, sent: Sent, replies: Vec<Reply>, samples: Vec<Sample>) -> Result<()> {
        let Sent {
            episode,
            request_id,
            player,
        } = sent;
        self.check_limits(0, replies.iter().map(|reply| reply.text.len()).sum())?;
        self.progress[episode]
            .responses
            .insert(request_id, Response { player, samples });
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

impl Progress {
    /// The session of the call's branch. A new branch forks the session of its nearest ancestor.
    fn session(&mut self, call: &Call) -> Rc<McpSession> {
        let key = |depth: usize| (call.function, call.branch[..depth].to_vec());
        let nearest = (0..=call.branch.len())
            .rev()
            .find_map(|depth| self.sessions.get(&key(depth)));
        let nearest = nearest.cloned().unwrap_or_default();
        let session = self.sessions.entry(key(call.branch.len()));
        session.or_insert_with(|| Rc::new(nearest.fork())).clone()
    }
}
