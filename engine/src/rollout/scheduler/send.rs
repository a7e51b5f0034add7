//! Sends off what the episodes are waiting for.

use coevo_agents::{Generate, GenerationRequest, Pending, ask, try_join_in_order};
use coevo_language::{Driver, Reply, Request};
use futures_util::FutureExt;
use tokio::task::unconstrained;

use super::state::{Arrival, Asker, RolloutScheduler, Sent};
use crate::Result;
use crate::rollout::agent::{AgentRun, ModelCall};
use crate::rollout::given::{take_given, take_scripted};
use crate::rollout::participants::Participants;
use crate::runtime::OfferedTools;
use crate::setup::to_chat;

/// One role's share of a round of requests.
#[derive(Default)]
struct RoleRequests {
    requests: Vec<GenerationRequest>,
    askers: Vec<Asker>,
}

impl RolloutScheduler<'_, '_> {
    /// Sends off all that the ready episodes want, with one message to each role.
    pub(super) async fn send_requests(&mut self) -> Result<()> {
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
    pub(super) fn flush(&mut self) {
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
}
