//! The scheduler's part in turns that an agent or a tool loop plays.

use coevo_agents::GenerationRequest;
use coevo_language::{Request, RequestId};

use super::{Arrival, Asker, RoleRequests, RolloutScheduler, Sent};
use crate::Result;
use crate::rollout::agent::{AgentRun, Context, Finished, ModelCall, Next};
use crate::runtime::OfferedTools;

impl<'a> RolloutScheduler<'a, '_> {
    /// Adds the agents' calls of their models to their roles' requests.
    pub(super) fn route_agent_calls(&mut self, by_role: &mut [RoleRequests]) {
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
    }

    /// Starts a run of the agent for each of the turn's samples.
    pub(super) fn start_agent(
        &mut self,
        sent: &Sent,
        request: Request,
        offered: Option<OfferedTools>,
    ) {
        let sessions = &mut self.progress[sent.episode].sessions;
        for run in AgentRun::of_turn(sent.episode, request, &sent.player, offered, sessions) {
            if let Some(run) = self.agent_turns.add(Box::new(run)) {
                self.wait_for_agent(run.start(self.agent_context()));
            }
        }
    }

    pub(super) fn finish_agent(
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
}
