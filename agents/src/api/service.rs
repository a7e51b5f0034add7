//! Answering the API's requests from the registry's latest weights.
//!
//! Each round samples a few more tokens of every running reply, as one batch over all the roles. Between
//! two rounds the new text is sent, new requests join, and those whose clients have left are dropped.

use std::collections::BTreeMap;
use std::iter::repeat_with;
use std::sync::Arc;

use coevo_backbone::{Reply, SampleRequest, Streaming};

use super::answer::{Answer, ApiCall, Choice, random_bytes, random_id, token_logprob};
use super::error::ApiError;
use super::request::ChatRequest;
use super::server::ApiServer;
use crate::workers::{CallerId, Version, enqueue};
use crate::{
    ChatMessage, Completion, PolicyRef, Registry, Result, SamplingParams, Truncation, catch_panic,
};

/// A round costs a little besides its tokens, and this many still look like a steady stream.
const TOKENS_PER_ROUND: usize = 4;
/// Mistral's templates take only ids of this length.
const CALL_ID_LENGTH: usize = 9;

pub struct ServedRole {
    pub policy: PolicyRef,
    /// For the settings that a request leaves out.
    pub sampling: SamplingParams,
    /// For a request that has no system message.
    pub system: Option<String>,
}

/// A request that is being answered.
struct Running {
    call: ApiCall,
    policy: String,
    version: Arc<Version>,
    prompt: Arc<[u32]>,
    sampling: Arc<SamplingParams>,
    /// Those that have not ended.
    replies: Vec<Unfinished>,
}

struct Unfinished {
    choice: usize,
    seed: [u8; 32],
    reply: Reply,
}

/// Runs until the process ends. `batch_tokens` is how many tokens the KV cache holds.
pub async fn serve_roles(
    mut server: ApiServer,
    registry: &Registry,
    roles: &BTreeMap<String, ServedRole>,
    batch_tokens: usize,
) {
    let mut running = Vec::new();
    let admit = |call| Running::start(call, registry, roles);
    loop {
        if running.is_empty() {
            running.extend(server.calls.recv().await.and_then(admit));
        }
        while let Ok(call) = server.calls.try_recv() {
            running.extend(admit(call));
        }
        running.retain(|each: &Running| !each.call.answer.is_closed());

        // Later requests wait if the cache is full. Otherwise all would evict each other in every round.
        let mut room = batch_tokens;
        let caller = CallerId::unique();
        let mut sampled = Vec::new();
        for each in &running {
            let Some(request) = each.next_request(&mut room, sampled.is_empty()) else {
                break;
            };
            let sampler = registry.sampler(&each.policy);
            sampled.push(sampler.map(|to| enqueue(&to, caller, request, each.version.clone())));
        }
        registry.flush_samplers(caller, false).await;
        for (each, replies) in running.iter_mut().zip(sampled) {
            match async { replies?.await }.await {
                Ok(replies) => each.record(replies),
                Err(error) => {
                    each.call.fail(ApiError::internal(error));
                    each.replies.clear();
                }
            }
        }
        running.retain(|each| !each.replies.is_empty());
    }
}

impl Running {
    /// Returns `None` after refusing the request.
    fn start(
        mut call: ApiCall,
        registry: &Registry,
        roles: &BTreeMap<String, ServedRole>,
    ) -> Option<Self> {
        let request = &mut call.request;
        let Some(role) = roles.get(&request.model) else {
            let error =
                ApiError::unknown_model(&request.model, &Vec::from_iter(roles.keys().cloned()));
            call.fail(error);
            return None;
        };
        let mut prepare = || -> Result<_> {
            let version = registry.resolve(&role.policy)?;
            let messages = &mut request.chat.messages;
            if let Some(system) = role.system.clone().filter(|_| messages[0].role != "system") {
                messages.insert(0, ChatMessage::new("system", system));
            }
            let prompt = request
                .chat
                .encode(&version.model, request.max_tokens.unwrap_or(1))?
                .ids;
            let room = version.model.context_length() - prompt.len();
            Ok((sampling(request, &role.sampling, room), version, prompt))
        };
        let (sampling, version, prompt) = catch_panic(&mut prepare)
            .map_err(|error| call.fail(ApiError::rejected(error.to_string())))
            .ok()?;
        let n = call.request.n;
        let _ = call.answer.send(Ok(Answer {
            prompt_tokens: prompt.len(),
            choices: vec![Choice::default(); n],
        }));
        let replies = (0..n).map(|choice| Unfinished {
            choice,
            seed: seed(call.request.seed, choice),
            reply: Reply::default(),
        });
        Some(Self {
            policy: role.policy.name.to_string(),
            sampling: Arc::new(sampling),
            replies: replies.collect(),
            version,
            prompt,
            call,
        })
    }

    /// Asks for more of as many replies as there is `room` for. The first of a round always has room.
    fn next_request(&self, room: &mut usize, is_first: bool) -> Option<SampleRequest> {
        let mut needed = self.prompt.len();
        let fitting = self.replies.iter().take_while(|each| {
            needed += each.reply.tokens.len() + TOKENS_PER_ROUND;
            needed <= *room
        });
        let replies = &self.replies[..fitting.count().max(usize::from(is_first))];
        *room = room.saturating_sub(needed);
        (!replies.is_empty()).then(|| SampleRequest {
            version: self.version.id,
            ids: self.prompt.clone(),
            sampling: self.sampling.clone(),
            choices: None,
            seeds: replies.iter().map(|each| each.seed).collect(),
            given: Vec::new(),
            is_trained: false,
            streaming: Some(Streaming {
                started: replies.iter().map(|each| each.reply.clone()).collect(),
                tokens: TOKENS_PER_ROUND,
                top_logprobs: self.call.request.logprobs.unwrap_or(0),
            }),
        })
    }

    /// Passes on what a round has added to the first few replies.
    fn record(&mut self, sampled: Vec<Reply>) {
        let (model, request) = (&self.version.model, &self.call.request);
        let tools = request.chat.tools.as_deref();
        let count = sampled.len();
        self.call.answer.send_modify(|answer| {
            let Ok(answer) = answer else { return };
            for (each, mut reply) in self.replies.iter_mut().zip(sampled) {
                let choice = &mut answer.choices[each.choice];
                let mut alternatives = std::mem::take(&mut reply.top_logprobs).into_iter();
                for (&token, &logprob) in
                    reply.tokens.iter().zip(&reply.logprobs).skip(choice.tokens)
                {
                    let top = alternatives.next().unwrap_or_default();
                    if request.logprobs.is_some() && !model.is_end_token(token) {
                        choice
                            .logprobs
                            .push(token_logprob(model, token, logprob, &top));
                    }
                }
                choice.tokens = reply.tokens.len();
                if reply.is_paused {
                    choice.content = model
                        .settled_text(&reply.text, &self.sampling.stop, tools)
                        .to_owned();
                } else {
                    let completion =
                        Completion::of_reply(reply.text.clone(), reply.cut_off, model, tools);
                    let ids = repeat_with(|| random_id(CALL_ID_LENGTH));
                    choice.finish(&completion, ids.take(request.max_tool_calls));
                }
                reply.candidates.clear();
                each.reply = reply;
            }
        });
        self.replies
            .extract_if(..count, |each| !each.reply.is_paused)
            .for_each(drop);
    }
}

/// `room` is how many tokens the context has left.
fn sampling(request: &ChatRequest, role: &SamplingParams, room: usize) -> SamplingParams {
    let max_tokens = request.max_tokens.unwrap_or(role.max_tokens).min(room);
    let top_k = role.truncation.map_or(usize::MAX, |role| role.top_k);
    let top_p = (request.top_p.or(role.truncation.map(|role| role.top_p))).unwrap_or(1.0);
    SamplingParams {
        temperature: match request.temperature {
            // Dividing by less could overflow, and the likeliest token would be drawn anyway.
            Some(..1e-3) => 0.0,
            Some(temperature) => temperature as f32,
            None => role.temperature,
        },
        min_tokens: role.min_tokens.min(max_tokens),
        max_tokens,
        stop: [&role.stop[..], &request.stop].concat(),
        truncation: (top_k < usize::MAX || top_p < 1.0).then_some(Truncation { top_k, top_p }),
    }
}

fn seed(requested: Option<i64>, choice: usize) -> [u8; 32] {
    let Some(requested) = requested else {
        return random_bytes();
    };
    let mut seed = [0; 32];
    seed[..8].copy_from_slice(&requested.to_le_bytes());
    seed[8..16].copy_from_slice(&(choice as u64).to_le_bytes());
    seed
}
