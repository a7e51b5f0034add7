//! The actor that plays one role.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use coevo_backbone::{Reply, SampleRequest};
use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use super::chat::{Chat, Encoded, EncodingCache};
use super::completion::Completion;
use super::endpoint::Endpoint;
use super::sample::{GivenReply, Origin, Sample};
use crate::workers::{CallerId, Version, enqueue};
use crate::{
    Error, Model, PinnedVersions, PolicyRef, Registry, Result, SamplingParams, Tools, catch_panic,
    try_join_in_order,
};

/// The policies that are behind an endpoint, by name.
pub type Endpoints = BTreeMap<String, Arc<Endpoint>>;

/// Each request names the policy that answers it, because a league can give the same role to the latest
/// weights in one episode and to a snapshot or an endpoint in the next.
pub struct Role {
    sampling: Arc<SamplingParams>,
    /// A given reply is scored at temperature 1. Truncation could leave its tokens no probability.
    scoring: Arc<SamplingParams>,
    /// The same settings as the fields of a request to an endpoint.
    request_fields: Map<String, Value>,
    registry: Rc<Registry>,
    endpoints: Endpoints,
    cache: EncodingCache,
}

impl Actor for Role {
    type Context = Context<Self>;
}

/// Asks for one reply to `chat` for each seed.
pub struct GenerationRequest {
    pub chat: Chat,
    pub policy: PolicyRef,
    pub seeds: Vec<[u8; 32]>,
    /// Empty, or a reply for each seed, which local weights are to score.
    pub given: Vec<GivenReply>,
    /// Whether the weights that reply will be trained on the replies.
    pub is_trained: bool,
    pub limits: ReplyLimits,
}

/// What an outside agent may ask for besides the role's own settings. Both only end a reply sooner, so
/// its tokens still come from the distribution that is trained.
#[derive(Default)]
pub struct ReplyLimits {
    pub max_tokens: Option<usize>,
    pub stop: Vec<String>,
}

/// The replies to one request.
pub struct Generation {
    pub completions: Vec<Completion>,
    /// The tokens of each completion. An endpoint gives none.
    pub samples: Vec<Sample>,
}

/// What became of a request.
pub enum Pending {
    /// It is queued with a sampler, and completes in the next [`Registry::flush_samplers`], unless it is paused.
    Queued(BoxFuture<'static, Result<Generation>>),
    /// The endpoint is called when this is awaited.
    Remote(BoxFuture<'static, Result<Generation>>),
    /// The model cannot take the chat, for instance because it is longer than the context.
    Rejected(String),
}

impl Role {
    pub fn new(
        sampling: SamplingParams,
        request_fields: Map<String, Value>,
        registry: Rc<Registry>,
        endpoints: Endpoints,
    ) -> Self {
        Self {
            scoring: Arc::new(SamplingParams {
                temperature: 1.0,
                min_tokens: 0,
                max_tokens: sampling.max_tokens,
                stop: Vec::new(),
                truncation: None,
            }),
            sampling: Arc::new(sampling),
            request_fields,
            registry,
            endpoints,
            cache: EncodingCache::default(),
        }
    }

    fn call_endpoint(&self, endpoint: Arc<Endpoint>, request: GenerationRequest) -> Pending {
        let mut fields = self.request_fields.clone();
        let ReplyLimits { max_tokens, stop } = &request.limits;
        if let Some(asked) = *max_tokens {
            let own = fields.get("max_tokens").and_then(Value::as_u64);
            fields.insert(
                "max_tokens".to_owned(),
                own.unwrap_or(u64::MAX).min(asked as u64).into(),
            );
        }
        if !stop.is_empty() {
            fields.insert(
                "stop".to_owned(),
                [&self.sampling.stop[..], stop].concat().into(),
            );
        }
        Pending::Remote(Box::pin(async move {
            let mut calls = Vec::new();
            for &seed in &request.seeds {
                calls.push(endpoint.complete(&request.chat, &fields, seed));
            }
            Ok(Generation {
                completions: try_join_in_order(calls).await?,
                samples: Vec::new(),
            })
        }))
    }

    fn enqueue(
        &mut self,
        request: GenerationRequest,
        caller: CallerId,
        versions: &PinnedVersions,
    ) -> Result<Pending> {
        let GenerationRequest {
            chat,
            policy,
            seeds,
            given,
            is_trained,
            limits,
        } = request;
        let version = versions.resolve(&policy, &self.registry)?;
        let sampler = self.registry.sampler(&policy.name)?;
        let sampling = if given.is_empty() {
            self.sampling_within(limits)
        } else {
            self.scoring.clone()
        };
        // A given reply stays as it was written, calls and all.
        let tools = chat.tools.clone().filter(|_| given.is_empty());
        let (encoded, given_tokens) = match self.encode(
            policy.name,
            chat,
            &given,
            &version.model,
            sampling.max_tokens,
        ) {
            Ok(encoded) => encoded,
            Err(error) => return Ok(Pending::Rejected(error.to_string())),
        };
        let prompt = SampleRequest {
            version: version.id,
            ids: encoded.ids.clone(),
            sampling: sampling.clone(),
            choices: encoded.choices.clone(),
            seeds,
            given: given_tokens,
            is_trained,
            streaming: None,
        };
        let replies = enqueue(&sampler, caller, prompt, version.clone());
        Ok(Pending::Queued(Box::pin(async move {
            let replies = replies.await?.into_iter();
            let mut given = given.into_iter();
            let (completions, samples) = replies
                .map(|reply| {
                    split_reply(
                        reply,
                        given.next(),
                        &encoded,
                        &sampling,
                        &version,
                        tools.as_deref(),
                    )
                })
                .unzip();
            Ok(Generation {
                completions,
                samples,
            })
        })))
    }

    fn sampling_within(&self, limits: ReplyLimits) -> Arc<SamplingParams> {
        let own = &self.sampling;
        if limits.max_tokens.is_none() && limits.stop.is_empty() {
            return own.clone();
        }
        let max_tokens = own.max_tokens.min(limits.max_tokens.unwrap_or(usize::MAX));
        Arc::new(SamplingParams {
            max_tokens,
            min_tokens: own.min_tokens.min(max_tokens),
            stop: [&own.stop[..], &limits.stop].concat(),
            ..**own
        })
    }

    /// The chat's tokens, and those of each given reply.
    fn encode(
        &mut self,
        policy: Arc<str>,
        chat: Chat,
        given: &[GivenReply],
        model: &Model,
        max_tokens: usize,
    ) -> Result<(Encoded, Vec<Arc<[u32]>>)> {
        let mut replies: Vec<Arc<[u32]>> = Vec::new();
        for reply in given {
            replies.push(match &reply.tokens {
                Some(tokens) => tokens.clone(),
                None => {
                    let tokens = model.encode_reply(&reply.text)?;
                    match &tokens[..tokens.len() - usize::from(reply.cut_off)] {
                        [] => {
                            return Err(Error::Input(
                                "the given reply is empty, and has no end token".to_owned(),
                            ));
                        }
                        tokens => tokens.into(),
                    }
                }
            });
        }
        let Some(longest) = replies.iter().map(|tokens| tokens.len()).max() else {
            return Ok((self.cache.encode(policy, chat, model, max_tokens)?, replies));
        };
        let encoded = chat.encode(model, longest)?;
        if let Some(choices) = &encoded.choices {
            let is_choice = |tokens: &[u32]| choices.tokens().iter().any(|choice| choice == tokens);
            if let Some(index) = replies.iter().position(|tokens| !is_choice(tokens)) {
                return Err(Error::Input(format!(
                    "the given reply {:?} does not have the tokens of any of the turn's `choices`",
                    given[index].text
                )));
            }
        }
        Ok((encoded, replies))
    }
}

fn split_reply(
    mut reply: Reply,
    given: Option<GivenReply>,
    prompt: &Encoded,
    sampling: &Arc<SamplingParams>,
    version: &Version,
    tools: Option<&Tools>,
) -> (Completion, Sample) {
    let mut origin = Origin::Sampled;
    if let Some(given) = given {
        reply.text = given.text;
        reply.cut_off = given.cut_off;
        origin = given.origin;
    }
    let completion = Completion::of_reply(reply.text, reply.cut_off, &version.model, tools);
    let sample = Sample {
        version: version.step,
        prompt: prompt.clone(),
        tokens: reply.tokens,
        logprobs: reply.logprobs,
        entropy: reply.entropy,
        candidates: reply.candidates,
        sampling: sampling.clone(),
        origin,
    };
    (completion, sample)
}

/// Starts on some requests, and answers at once with what became of each.
pub struct Generate {
    pub caller: CallerId,
    pub requests: Vec<GenerationRequest>,
    pub versions: PinnedVersions,
}

impl Message for Generate {
    type Result = Result<Vec<Pending>>;
}

impl Handler<Generate> for Role {
    type Result = Result<Vec<Pending>>;

    fn handle(&mut self, message: Generate, _: &mut Context<Self>) -> Self::Result {
        let start = |request: GenerationRequest| match self.endpoints.get(&*request.policy.name) {
            Some(endpoint) => Ok(self.call_endpoint(endpoint.clone(), request)),
            None => self.enqueue(request, message.caller, &message.versions),
        };
        catch_panic(|| message.requests.into_iter().map(start).collect())
    }
}

/// Asks for the exact probability with which the role would make each choice of each chat. The answer is
/// one flat list, in the order of the chats and then of their choices.
pub struct ScoreChoices {
    pub policy: PolicyRef,
    pub chats: Vec<Chat>,
}

impl Message for ScoreChoices {
    type Result = Result<Vec<f64>>;
}

impl Handler<ScoreChoices> for Role {
    type Result = ResponseFuture<Result<Vec<f64>>>;

    fn handle(&mut self, message: ScoreChoices, _: &mut Context<Self>) -> Self::Result {
        let registry = self.registry.clone();
        let sampling = self.sampling.clone();
        Box::pin(async move {
            let version = registry.resolve(&message.policy)?;
            let mut sequences = Vec::new();
            for chat in &message.chats {
                let prompt = catch_panic(|| chat.encode(&version.model, sampling.max_tokens))?;
                let choices = prompt.choices.iter().flat_map(|choices| choices.tokens());
                sequences.extend(choices.map(|tokens| prompt.with_reply(tokens, &sampling)));
            }
            let logprobs = registry.score(&message.policy, &sequences).await?;
            let probability = |logprobs: Vec<f32>| f64::from(logprobs.iter().sum::<f32>()).exp();
            Ok(logprobs.into_iter().map(probability).collect())
        })
    }
}
