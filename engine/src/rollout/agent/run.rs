//! One sample of an agent's turn, from its prompt to its reply.

use std::rc::Rc;
use std::sync::Arc;

use coevo_agents::Generation;
use coevo_language::{Agent, Ending, Request, RequestId, Scenario, child_key};

use super::program::{ProgramRun, Programs};
use super::recorder::{Finished, ModelCall, Recorder, Step};
use super::tool_loop::ToolLoop;
use crate::players::Player;
use crate::rollout::sessions::Sessions;
use crate::runtime::{OfferedTools, Runtime};
use crate::{Error, Result};

/// What a run needs from outside its turn.
#[derive(Clone, Copy)]
pub(in crate::rollout) struct Context<'a> {
    pub scenario: &'a Scenario,
    pub runtime: &'a Runtime,
    pub programs: &'a Programs,
}

pub(in crate::rollout) struct AgentRun {
    pub episode: usize,
    pub request: Rc<Request>,
    pub sample: usize,
    pub player: Player,
    pub(super) agent: Arc<Agent>,
    progress: Progress,
    recorder: Recorder,
}

enum Progress {
    Tools(ToolLoop),
    Program(Box<ProgramRun>),
}

pub(in crate::rollout) enum Next {
    Call(Box<AgentRun>, ModelCall),
    Done {
        episode: usize,
        request_id: RequestId,
        sample: usize,
        finished: Finished,
    },
}

impl AgentRun {
    /// One run for each of the turn's samples. `offered` is for a turn that has tools.
    pub fn of_turn(
        episode: usize,
        request: Request,
        player: &Player,
        offered: Option<OfferedTools>,
        sessions: &mut Sessions,
    ) -> Vec<Self> {
        let request = Rc::new(request);
        let offered = offered.map(Rc::new);
        let system = request
            .messages
            .first()
            .filter(|first| first.role == "system");
        let agent = request.agent.clone().expect("the turn has an agent");
        let mut progress = |sample| match agent.program() {
            Some(settings) => {
                let system = system.map(|first| first.content.clone());
                Progress::Program(Box::new(ProgramRun::new(
                    settings.clone(),
                    agent.calls,
                    system,
                )))
            }
            None => {
                let offered = offered.clone().expect("it has tools");
                Progress::Tools(ToolLoop::new(&request, sample, offered, sessions))
            }
        };
        let run = |sample| Self {
            episode,
            request: request.clone(),
            sample,
            player: player.clone(),
            agent: agent.clone(),
            progress: progress(sample),
            recorder: Recorder::default(),
        };
        (0..request.seeds.len()).map(run).collect()
    }

    /// The seeds of its next `n` replies. The first is the turn's own, so an agent that makes one call
    /// gets the reply that a plain turn would.
    pub fn seeds(&self, n: usize) -> Vec<[u8; 32]> {
        let own = self.request.seeds[self.sample];
        let seed = |call| match call {
            0 => own,
            _ => child_key(&own, "$call", call as u64),
        };
        (self.recorder.transcript.calls..)
            .take(n)
            .map(seed)
            .collect()
    }

    /// Whether a chat that the model cannot take is the scenario's own prompt, and so a mistake in it.
    pub fn is_at_its_prompt(&self) -> bool {
        matches!(self.progress, Progress::Tools(_)) && self.recorder.transcript.calls == 0
    }

    pub async fn start(mut self: Box<Self>, context: Context<'_>) -> Result<Next> {
        let Context {
            runtime, programs, ..
        } = context;
        let step = match &mut self.progress {
            Progress::Program(run) => {
                let prompt = self
                    .request
                    .messages
                    .last()
                    .map(|last| last.content.clone());
                let turn = (&*self.request.role, prompt.unwrap_or_default());
                let event = run.start(turn, programs, &runtime.logs).await;
                let key = ["turns", &self.request.id, "agent"];
                let event = event.map_err(|error| Error::at(context.scenario, &key, error))?;
                run.step(event, programs, &mut self.recorder).await
            }
            Progress::Tools(tools) => tools.call(),
        };
        Ok(self.next(step))
    }

    /// Goes on with the model's answer to the last call, or with why the model cannot take that.
    pub async fn resume(
        mut self: Box<Self>,
        answer: std::result::Result<Generation, String>,
        context: Context<'_>,
    ) -> Result<Next> {
        let Context {
            scenario,
            runtime,
            programs,
        } = context;
        let recorder = &mut self.recorder;
        recorder.transcript.calls += answer.as_ref().map_or(0, |answer| answer.completions.len());
        let step = match (&mut self.progress, answer) {
            (Progress::Program(run), answer) => {
                let policy = self.player.policy.as_ref();
                let model = policy.and_then(|policy| runtime.registry.model(&policy.name).ok());
                let event = run.answer(answer, model.as_deref(), recorder).await;
                run.step(event, programs, recorder).await
            }
            (Progress::Tools(tools), Ok(mut generation)) => {
                recorder.samples.extend(generation.samples);
                let completion = generation.completions.remove(0);
                let is_last = recorder.transcript.calls >= self.agent.calls;
                tools
                    .after(completion, is_last, recorder, &runtime.functions, scenario)
                    .await?
            }
            // The results have outgrown the context.
            (Progress::Tools(_), Err(cause)) => {
                recorder.transcript.error = Some(cause);
                Step::Finish(String::new(), Ending::CutOff)
            }
        };
        Ok(self.next(step))
    }

    fn next(self: Box<Self>, step: Step) -> Next {
        match step {
            Step::Call(call) => Next::Call(self, call),
            Step::Finish(text, ending) => Next::Done {
                episode: self.episode,
                request_id: self.request.request_id,
                sample: self.sample,
                finished: self.recorder.finish(text, ending),
            },
        }
    }
}
