//! A role's actor: its sampling settings, its chat encoding, and the turns it has played.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use actix::{
    Actor, ActorFutureExt, Context, Handler, ResponseActFuture, ResponseFuture, WrapFuture,
};
use coevo_backbone::{Loss, Prompt, Reply, Sequence};
use crossbeam::channel::{Receiver, bounded};
use tokio::task::JoinHandle;

use crate::backbone::{Enqueue, Score};
use crate::registry::Version;
use crate::{Chat, Encoded, Endpoint, Error, Registry, Result, Sampling, Seat, all, ask, guard};

/// A request for replies.
pub enum Question {
    /// A script's replies, which the episode renders because it holds their values.
    Scripted(Vec<String>),
    /// One reply for each seed, from the weights in `seat`.
    Sampled {
        chat: Chat,
        seat: Seat,
        seeds: Vec<[u8; 32]>,
    },
    /// The same from a server.
    Remote {
        chat: Chat,
        endpoint: Arc<Endpoint>,
        seeds: Vec<[u8; 32]>,
    },
}

/// The replies to one question.
pub struct Answer {
    /// The number of the first; the role numbers its sampled turns from 0 in each step.
    pub first_turn: Option<usize>,
    pub texts: Vec<String>,
}

/// A turn that a policy played.
pub struct Sampled {
    pub seat: Seat,
    /// The step after which its weights were published.
    pub version: u64,
    pub prompt: Encoded,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// Summed over the tokens.
    pub entropy: f64,
    /// Whether `max_tokens` ended it.
    pub cut_off: bool,
    kept: Vec<Arc<[u32]>>,
}

/// A role's trainable turns on one policy, each with its advantage as yet unscaled.
pub struct Batch {
    pub(crate) sequences: Vec<Sequence>,
    /// The role's.
    pub(crate) max_tokens: usize,
}

enum Asked {
    Scripted(Vec<String>),
    Sampled(Encoded, Seat, Arc<Version>),
    /// Its number of replies.
    Remote(usize),
}

pub struct RoleActor {
    sampling: Arc<Sampling>,
    registry: Arc<Registry>,
    asked: Vec<Asked>,
    /// By policy, where the replies to its part of `asked` arrive.
    replies: BTreeMap<Arc<str>, Receiver<Vec<Vec<Reply>>>>,
    /// The replies to the remote part of `asked`, which are fetched while the backbones sample.
    fetching: Option<JoinHandle<Result<Vec<String>>>>,
    turns: Vec<Sampled>,
    /// The versions met in this step, which stay loaded from one wave to the next.
    versions: HashMap<Seat, Arc<Version>>,
    /// The chats met in this step, by policy. In a small game nearly all are repeats.
    encoded: HashMap<(Arc<str>, Chat), Encoded>,
}

impl Actor for RoleActor {
    type Context = Context<Self>;
}

impl RoleActor {
    pub fn new(sampling: Sampling, registry: Arc<Registry>) -> Self {
        Self {
            sampling: Arc::new(sampling),
            registry,
            asked: Vec::new(),
            replies: BTreeMap::new(),
            fetching: None,
            turns: Vec::new(),
            versions: HashMap::new(),
            encoded: HashMap::new(),
        }
    }

    fn ask(&mut self, questions: Vec<Question>) -> Result<Option<Refusal>> {
        let mut queues: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
        let mut remote = Vec::new();
        for (index, question) in questions.into_iter().enumerate() {
            let (chat, seat, seeds) = match question {
                Question::Sampled { chat, seat, seeds } => (chat, seat, seeds),
                Question::Remote {
                    chat,
                    endpoint,
                    seeds,
                } => {
                    self.asked.push(Asked::Remote(seeds.len()));
                    remote.extend(seeds.into_iter().map(|seed| {
                        let (chat, endpoint, sampling) =
                            (chat.clone(), endpoint.clone(), self.sampling.clone());
                        async move { endpoint.complete(&chat, &sampling, seed).await }
                    }));
                    continue;
                }
                Question::Scripted(texts) => {
                    self.asked.push(Asked::Scripted(texts));
                    continue;
                }
            };
            let version = match self.versions.entry(seat.clone()) {
                Entry::Occupied(held) => held.get().clone(),
                Entry::Vacant(place) => place.insert(self.registry.resolve(&seat)?).clone(),
            };
            let encoded = match self.encoded.entry((seat.policy.clone(), chat)) {
                Entry::Occupied(held) => held.get().clone(),
                Entry::Vacant(place) => match place
                    .key()
                    .1
                    .encode(&version.model, self.sampling.max_tokens)
                {
                    Ok(encoded) => place.insert(encoded).clone(),
                    Err(error) => {
                        return Ok(Some(Refusal {
                            question: index,
                            cause: error.to_string(),
                        }));
                    }
                },
            };
            let Encoded { ids, choices } = encoded.clone();
            let (prompts, versions) = queues.entry(seat.policy.clone()).or_default();
            prompts.push(Prompt {
                version: version.id,
                ids,
                sampling: self.sampling.clone(),
                choices,
                seeds,
            });
            versions.push(version.clone());
            self.asked.push(Asked::Sampled(encoded, seat, version));
        }
        self.fetching = (!remote.is_empty()).then(|| actix::spawn(all(remote)));
        for (policy, (prompts, versions)) in queues {
            let (replies, receiver) = bounded(1);
            self.registry.backbone(&policy)?.do_send(Enqueue {
                prompts,
                versions,
                replies,
            });
            self.replies.insert(policy, receiver);
        }
        Ok(None)
    }

    fn collect(&mut self, fetched: Vec<String>) -> Result<Vec<Answer>> {
        let mut fetched = fetched.into_iter();
        let arrived = std::mem::take(&mut self.replies).into_iter();
        let mut arrived: BTreeMap<_, _> = arrived
            .map(|(policy, replies)| (policy, replies.try_recv().unwrap_or_default().into_iter()))
            .collect();
        let mut answers = Vec::new();
        for asked in self.asked.drain(..) {
            let (prompt, seat, version) = match asked {
                Asked::Sampled(prompt, seat, version) => (prompt, seat, version.step),
                Asked::Remote(count) => {
                    answers.push(Answer {
                        first_turn: None,
                        texts: fetched.by_ref().take(count).collect(),
                    });
                    continue;
                }
                Asked::Scripted(texts) => {
                    answers.push(Answer {
                        first_turn: None,
                        texts,
                    });
                    continue;
                }
            };
            let early = || {
                Error::Failure(
                    "internal error: replies were collected before their batch closed".to_owned(),
                )
            };
            let mut answer = Answer {
                first_turn: Some(self.turns.len()),
                texts: Vec::new(),
            };
            for reply in arrived
                .get_mut(&seat.policy)
                .and_then(Iterator::next)
                .ok_or_else(early)?
            {
                let Reply {
                    tokens,
                    logprobs,
                    entropy,
                    kept,
                    cut_off,
                    text,
                } = reply;
                let (seat, prompt) = (seat.clone(), prompt.clone());
                self.turns.push(Sampled {
                    seat,
                    version,
                    prompt,
                    tokens,
                    logprobs,
                    entropy,
                    cut_off,
                    kept,
                });
                answer.texts.push(text);
            }
            answers.push(answer);
        }
        Ok(answers)
    }

    fn sequence(&self, prompt: &Encoded, tokens: &[u32]) -> Sequence {
        Sequence {
            prompt: prompt.ids.clone(),
            tokens: tokens.to_vec(),
            temperature: self.sampling.temperature,
            min_tokens: self.sampling.min_tokens,
            choices: prompt.choices.clone(),
            kept: Vec::new(),
            loss: Loss::default(),
        }
    }

    fn settle(&mut self, advantages: &[(usize, f64)]) -> Settlement {
        self.versions.clear();
        self.encoded.clear();
        let turns = std::mem::take(&mut self.turns);
        let mut batches = BTreeMap::new();
        for &(turn, advantage) in advantages {
            let Sampled {
                seat,
                prompt,
                tokens,
                logprobs,
                kept,
                ..
            } = &turns[turn];
            let empty = || Batch {
                sequences: Vec::new(),
                max_tokens: self.sampling.max_tokens,
            };
            batches
                .entry(seat.policy.clone())
                .or_insert_with(empty)
                .sequences
                .push(Sequence {
                    kept: kept.clone(),
                    loss: Loss {
                        advantage: advantage as f32,
                        old: Some(logprobs.clone()),
                        ..Loss::default()
                    },
                    ..self.sequence(prompt, tokens)
                });
        }
        Settlement { turns, batches }
    }

    /// A sequence for each choice of each chat.
    fn every_choice(&self, Weigh { seat, chats }: &Weigh) -> Result<Score> {
        let version = self.registry.resolve(seat)?;
        let mut sequences = Vec::new();
        for chat in chats {
            let prompt = chat.encode(&version.model, self.sampling.max_tokens)?;
            let choices = prompt.choices.iter().flat_map(|choices| choices.tokens());
            sequences.extend(choices.map(|tokens| self.sequence(&prompt, tokens)));
        }
        Ok(Score { version, sequences })
    }
}

/// All that one wave wants of the role.
pub struct Ask(pub Vec<Question>);

/// A question that the role's model cannot take, such as one longer than its context.
pub struct Refusal {
    pub question: usize,
    pub cause: String,
}

impl actix::Message for Ask {
    type Result = Result<Option<Refusal>>;
}

impl Handler<Ask> for RoleActor {
    type Result = Result<Option<Refusal>>;

    fn handle(&mut self, Ask(questions): Ask, _: &mut Context<Self>) -> Self::Result {
        guard(|| self.ask(questions))
    }
}

/// The answers to the last [`Ask`], once the backbones have closed their batches.
pub struct Collect;

impl actix::Message for Collect {
    type Result = Result<Vec<Answer>>;
}

impl Handler<Collect> for RoleActor {
    type Result = ResponseActFuture<Self, Result<Vec<Answer>>>;

    fn handle(&mut self, _: Collect, _: &mut Context<Self>) -> Self::Result {
        let fetching = self.fetching.take();
        let fetched = async {
            match fetching {
                Some(task) => task
                    .await
                    .map_err(|error| Error::Failure(format!("internal error: {error}")))?,
                None => Ok(Vec::new()),
            }
        };
        Box::pin(
            fetched
                .into_actor(self)
                .map(|fetched, role, _| guard(|| role.collect(fetched?))),
        )
    }
}

/// Ends the step, with the number and advantage of each trainable turn.
pub struct Settle(pub Vec<(usize, f64)>);

pub struct Settlement {
    /// By number.
    pub turns: Vec<Sampled>,
    /// By policy: an exploiter's seat is trained apart from the role's own.
    pub batches: BTreeMap<Arc<str>, Batch>,
}

impl actix::Message for Settle {
    type Result = Result<Settlement>;
}

impl Handler<Settle> for RoleActor {
    type Result = Result<Settlement>;

    fn handle(&mut self, Settle(advantages): Settle, _: &mut Context<Self>) -> Self::Result {
        guard(|| Ok(self.settle(&advantages)))
    }
}

/// The exact probability with which the role would make each choice of each chat, all in one list.
pub struct Weigh {
    pub seat: Seat,
    pub chats: Vec<Chat>,
}

impl actix::Message for Weigh {
    type Result = Result<Vec<f64>>;
}

impl Handler<Weigh> for RoleActor {
    type Result = ResponseFuture<Result<Vec<f64>>>;

    fn handle(&mut self, message: Weigh, _: &mut Context<Self>) -> Self::Result {
        let backbone = self.registry.backbone(&message.seat.policy);
        let score = guard(|| self.every_choice(&message));
        Box::pin(async move {
            let probability = |logprobs: Vec<f32>| f64::from(logprobs.iter().sum::<f32>()).exp();
            Ok(ask(&backbone?, score?)
                .await?
                .into_iter()
                .map(probability)
                .collect())
        })
    }
}
