//! A turn with an `agent`: the user's own program decides what the model is asked.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use coevo_agents::{
    AgentEnd, AgentEvent, Chat, ChatMessage, FinishReason, Generation, Model, OutsideAgent,
};
use coevo_language::{AgentProgram, Ending};
use tokio::sync::Semaphore;

use super::recorder::{ModelCall, Recorder, Step};
use crate::runtime::{ProgramLogs, process_config};
use crate::{Error, Result};

/// A program that has made no call by now is taken to be waiting, and lets the next one start.
const START_TIME: Duration = Duration::from_secs(10);

/// What all the runs of a scenario's outside agents share.
pub(in crate::rollout) struct Programs {
    /// Starting is mostly imports. If all started at once, that would use up their time limits.
    start_permits: Semaphore,
    /// By the agent's name.
    records: RefCell<BTreeMap<String, TrackRecord>>,
}

#[derive(Default)]
struct TrackRecord {
    has_called: bool,
    first_failure: Option<String>,
    is_reported: bool,
}

impl Default for Programs {
    fn default() -> Self {
        Self {
            start_permits: Semaphore::new(
                std::thread::available_parallelism().map_or(1, usize::from),
            ),
            records: RefCell::default(),
        }
    }
}

impl Programs {
    /// Is called after each batch. A failure costs one episode, unless no run has got as far as calling its
    /// policy by the first step: the agent is then simply broken. Later steps cannot tell, since a run may
    /// have been resumed.
    pub fn check(&self, step: u64, logs: &ProgramLogs) -> Result<()> {
        for (name, record) in self.records.borrow_mut().iter_mut() {
            let warning = match (record.has_called, &record.first_failure) {
                (true, None) => continue,
                (false, Some(failure)) if step <= 1 => {
                    return Err(Error::Failure(format!(
                        "no run of {name} has called its policy: {failure}"
                    )));
                }
                (_, Some(failure)) => format!(
                    "a run of {name} failed. `ROLE/failed` counts such runs. The first: {failure}"
                ),
                (false, None) => {
                    format!("no run of {name} has called its policy; it must read OPENAI_BASE_URL")
                }
            };
            if !std::mem::replace(&mut record.is_reported, true) {
                logs.warn(&warning);
            }
        }
        Ok(())
    }

    fn note(&self, name: &str, change: impl FnOnce(&mut TrackRecord)) {
        change(
            self.records
                .borrow_mut()
                .entry(name.to_owned())
                .or_default(),
        );
    }
}

/// One run of the program.
pub(super) struct ProgramRun {
    settings: AgentProgram,
    max_calls: usize,
    /// This is `None` before it starts.
    process: Option<OutsideAgent>,
    /// The role's system prompt, which goes before the program's own.
    system: Option<String>,
    /// The messages of the last call, which the next one usually repeats.
    last_messages: Vec<ChatMessage>,
    /// Whether a call has been refused, for the limit on calls or on the context.
    was_refused: bool,
    /// Whether the model's latest reply reached its limit on tokens.
    was_cut_short: bool,
    last_reply: String,
}

impl ProgramRun {
    pub fn new(settings: AgentProgram, max_calls: usize, system: Option<String>) -> Self {
        Self {
            settings,
            max_calls,
            process: None,
            system,
            last_messages: Vec::new(),
            was_refused: false,
            was_cut_short: false,
            last_reply: String::new(),
        }
    }

    /// Returns the program's first call, or its end.
    pub async fn start(
        &mut self,
        (role, prompt): (&str, String),
        programs: &Programs,
        logs: &ProgramLogs,
    ) -> coevo_agents::Result<AgentEvent> {
        let permit = programs.start_permits.acquire().await;
        let settings = &self.settings;
        let config = process_config(&settings.program, logs.sink(&settings.name));
        let process = OutsideAgent::start(&config, settings.fresh_folder, role, prompt).await?;
        let mut first = pin!(self.process.insert(process).next());
        let in_time = tokio::time::timeout(START_TIME, &mut first).await;
        drop(permit);
        Ok(match in_time {
            Ok(event) => event,
            Err(_) => first.await,
        })
    }

    /// Gives the program the model's answer, or why there is none, and waits for what it does next.
    pub async fn answer(
        &mut self,
        generation: std::result::Result<Generation, String>,
        model: Option<&Model>,
        recorder: &mut Recorder,
    ) -> AgentEvent {
        let process = self.process.as_mut().expect("it has made a call");
        match generation {
            // It will never see this reply, which must then not be trained.
            Ok(_) if process.has_given_up() => {}
            Ok(generation) => {
                let mut ids = Vec::new();
                for completion in &generation.completions {
                    let (message, own_ids) = recorder.add_calls(completion);
                    recorder.add_message(&message);
                    ids.push(own_ids);
                    self.was_cut_short = completion.finish_reason == FinishReason::Length;
                    self.last_reply.clone_from(&completion.text);
                }
                process.answer(&generation, &ids, model);
                recorder.samples.extend(generation.samples);
            }
            Err(cause) => {
                self.was_refused = true;
                process.reject(cause);
            }
        }
        process.next().await
    }

    /// Goes on from `event` to a call that is within the limit, or to the program's end.
    pub async fn step(
        &mut self,
        mut event: AgentEvent,
        programs: &Programs,
        recorder: &mut Recorder,
    ) -> Step {
        let mut process = self.process.take().expect("it has started");
        let end = loop {
            programs.note(&self.settings.name, |record| {
                record.has_called |= matches!(event, AgentEvent::Call { .. })
            });
            match event {
                AgentEvent::End(end) => break end,
                AgentEvent::Call {
                    mut chat,
                    n,
                    limits,
                } if recorder.transcript.calls + n <= self.max_calls => {
                    self.process = Some(process);
                    self.record_prompt(&mut chat, recorder);
                    return Step::Call(ModelCall { chat, n, limits });
                }
                AgentEvent::Call { .. } => {
                    self.was_refused = true;
                    process.refuse_more_than(self.max_calls);
                    event = process.next().await;
                }
            }
        };
        let is_cut_off = self.was_refused || self.was_cut_short;
        let (cause, text, ending) = match end {
            AgentEnd::Printed(text) if is_cut_off => return Step::Finish(text, Ending::CutOff),
            AgentEnd::Printed(text) => return Step::Finish(text, Ending::Complete),
            // Many programs crash on a refusal, and the Agents SDK on a reply that was cut short. A model
            // that goes on too long must still be scored for what it wrote.
            AgentEnd::Crashed(cause) if is_cut_off && recorder.transcript.calls > 0 => {
                (cause, std::mem::take(&mut self.last_reply), Ending::CutOff)
            }
            AgentEnd::Crashed(cause) | AgentEnd::Killed(cause) => {
                (cause, String::new(), Ending::Failed)
            }
        };
        let failure = process.into_error(&cause).await;
        programs.note(&self.settings.name, |record| {
            record.first_failure.get_or_insert(failure);
        });
        recorder.transcript.error = Some(cause);
        Step::Finish(text, ending)
    }

    /// Adds the role's system prompt to the chat, and records the messages that are new.
    fn record_prompt(&mut self, chat: &mut Chat, recorder: &mut Recorder) {
        let messages = &mut chat.messages;
        match (&self.system, &mut messages[0]) {
            (Some(own), first) if first.role == "system" => {
                first.content = format!("{own}\n\n{}", first.content)
            }
            (Some(own), _) => messages.insert(0, ChatMessage::new("system", own.clone())),
            (None, _) => {}
        }
        let is_same =
            |(a, b): &(&ChatMessage, &ChatMessage)| (a.role, &a.content) == (b.role, &b.content);
        let known = self
            .last_messages
            .iter()
            .zip(&*messages)
            .take_while(is_same)
            .count();
        let new = match &messages[known..] {
            // The conversation goes on, and the model's own reply has been recorded.
            [reply, new @ ..]
                if known == self.last_messages.len() && known > 0 && reply.role == "assistant" =>
            {
                new
            }
            _ => messages,
        };
        for message in new {
            recorder.add_message(message);
            if let Some(id) = message
                .extra
                .as_ref()
                .and_then(|extra| extra.get("tool_call_id")?.as_str())
            {
                recorder.add_result(id, message.content.clone().into());
            }
        }
        self.last_messages.clone_from(messages);
    }
}
