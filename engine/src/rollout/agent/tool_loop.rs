//! A turn with `tools`: the model is shown the results of its calls until it replies without one.
//!
//! A result only ever reaches the model as part of its next prompt, so it is never trained on.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use coevo_agents::{Chat, ChatMessage, Completion, FinishReason, Session, ToolCall};
use coevo_language::{Ending, Request, Scenario};
use serde_json::{Map, Value};

use super::recorder::{ModelCall, Recorder, Step};
use crate::Result;
use crate::rollout::sessions::Sessions;
use crate::runtime::{Functions, OfferedTools};
use crate::setup::{to_chat, to_ending};

/// Further calls in one reply get an error.
const MAX_CALLS_PER_REPLY: usize = 16;

pub(super) struct ToolLoop {
    chat: Chat,
    offered: Rc<OfferedTools>,
    /// By function.
    sessions: HashMap<usize, Rc<Session>>,
}

impl ToolLoop {
    /// For one of the request's samples, which has sessions of its own if it is one of several.
    pub fn new(
        request: &Request,
        sample: usize,
        offered: Rc<OfferedTools>,
        sessions: &mut Sessions,
    ) -> Self {
        let mut branch = request.branch.clone();
        branch.extend((request.seeds.len() > 1).then_some(request.seeds[sample]));
        let session = |function| (function, sessions.get(function, &branch));
        Self {
            chat: Chat {
                tools: Some(offered.tools.clone()),
                ..to_chat(request)
            },
            sessions: offered.functions().map(session).collect(),
            offered,
        }
    }

    pub fn call(&self) -> Step {
        Step::Call(ModelCall {
            chat: self.chat.clone(),
            n: 1,
            limits: Default::default(),
        })
    }

    /// Makes a reply's calls, one after the other. With `is_last` the model could not read their results,
    /// so they are not made.
    pub async fn after(
        &mut self,
        completion: Completion,
        is_last: bool,
        recorder: &mut Recorder,
        functions: &Functions,
        scenario: &Scenario,
    ) -> Result<Step> {
        let is_answer = completion.tool_calls.as_ref().is_ok_and(Vec::is_empty);
        if is_answer || completion.finish_reason == FinishReason::Withheld {
            return Ok(Step::Finish(
                completion.text,
                to_ending(completion.finish_reason),
            ));
        }
        let (message, ids) = recorder.add_calls(&completion);
        if is_last {
            return Ok(Step::Finish(completion.text, Ending::CutOff));
        }
        let mut messages = vec![message];
        if let Err(cause) = &completion.tool_calls {
            // A `tool` message must answer a call, and this reply has none.
            let text = format!("error: {cause}");
            let malformed = recorder.transcript.tool_calls.last_mut();
            malformed
                .into_iter()
                .for_each(|call| call.result = text.clone().into());
            messages.push(ChatMessage::new("user", text));
        }
        for (index, (call, id)) in completion.tool_calls.iter().flatten().zip(ids).enumerate() {
            let result = match index {
                ..MAX_CALLS_PER_REPLY => self.run(call, functions, scenario).await?,
                _ => format!("error: a reply can make {MAX_CALLS_PER_REPLY} calls").into(),
            };
            let content = result
                .as_str()
                .map_or_else(|| result.to_string(), str::to_owned);
            recorder.add_result(&id, result);
            messages.push(ChatMessage {
                extra: Some(Arc::new(Map::from_iter([(
                    "tool_call_id".to_owned(),
                    id.into(),
                )]))),
                ..ChatMessage::new("tool", content)
            });
        }
        messages
            .iter()
            .for_each(|message| recorder.add_message(message));
        self.chat.messages.extend(messages);
        Ok(self.call())
    }

    async fn run(
        &self,
        call: &ToolCall,
        functions: &Functions,
        scenario: &Scenario,
    ) -> Result<Value> {
        match self.offered.resolve(call, scenario) {
            Ok((function, arguments)) => {
                functions
                    .call(scenario, function, &arguments, &self.sessions[&function])
                    .await
            }
            Err(cause) => Ok(format!("error: {cause}").into()),
        }
    }
}
