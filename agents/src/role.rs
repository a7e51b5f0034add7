//! A role's actor: its sampling settings, its chat encoding, and the turns it has played.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use actix::{Actor, Context, Handler, ResponseFuture};
use coevo_backbone::{Loss, Prompt, Reply, Sequence, Stale};
use futures_util::future::BoxFuture;

use crate::registry::Version;
use crate::{
    Chat, Completion, Encoded, Endpoint, Finish, Latest, Registry, Result, Sampling, Seat, Workers,
    all, guard,
};

/// A request for replies.
pub enum Question {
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
        /// The role's settings, as a request's fields.
        sampling: serde_json::Map<String, serde_json::Value>,
        seeds: Vec<[u8; 32]>,
    },
}

/// A question that its role has taken.
pub enum Asked {
    /// It waits for a batch.
    Queued(Queued),
    /// The server is asked when this is awaited.
    Remote(BoxFuture<'static, Result<Vec<Completion>>>),
}

pub struct Queued {
    prompt: Prompt,
    encoded: Encoded,
    seat: Seat,
    version: Arc<Version>,
    workers: Workers,
}

/// The replies to each question, in one batch for each set of workers.
pub async fn sample(queued: &[&Queued]) -> Result<Vec<Vec<Reply>>> {
    let mut batches: Vec<(&Workers, Vec<usize>, Vec<_>)> = Vec::new();
    for (
        index,
        Queued {
            prompt,
            version,
            workers,
            ..
        },
    ) in queued.iter().enumerate()
    {
        let place = batches
            .iter()
            .position(|(own, ..)| *own == workers)
            .unwrap_or_else(|| {
                batches.push((workers, Vec::new(), Vec::new()));
                batches.len() - 1
            });
        batches[place].1.push(index);
        batches[place].2.push((prompt.clone(), version.clone()));
    }
    let sampled = all(batches
        .iter()
        .map(|(workers, _, prompts)| workers.sample(prompts)))
    .await?;
    let mut replies = vec![Vec::new(); queued.len()];
    for (&index, own) in batches
        .iter()
        .flat_map(|(_, indices, _)| indices)
        .zip(sampled.into_iter().flatten())
    {
        replies[index] = own;
    }
    Ok(replies)
}

/// The replies to one question.
pub struct Answer {
    /// The number of the first; the role numbers its turns from 0.
    pub first_turn: usize,
    pub completions: Vec<Completion>,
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

    kept: Vec<Arc<[u32]>>,
}

/// A role's trainable turns on one policy, each with its advantage as yet unscaled.
#[derive(Clone)]
pub struct Batch {
    pub(crate) sequences: Vec<Sequence>,
    /// The role's.
    pub(crate) max_tokens: usize,
}

impl Batch {
    /// Marks the turns as drawn by older weights than those that will be trained on them.
    pub fn age(&mut self, cap: f64) {
        for Sequence { loss, .. } in &mut self.sequences {
            let sampled = loss.old.take().map(|sampled| Stale {
                sampled,
                start: None,
                cap: cap as f32,
            });
            loss.stale = loss.stale.take().or(sampled);
        }
    }

    pub fn append(&mut self, other: Batch) {
        self.sequences.extend(other.sequences);
    }

    pub fn turns(&self) -> usize {
        self.sequences.len()
    }
}

/// It lives for one step's episodes, so that steps can overlap.
pub struct RoleActor {
    sampling: Arc<Sampling>,
    registry: Arc<Registry>,
    turns: Vec<Sampled>,
    /// The latest when the episodes began, and the snapshots met since. They stay loaded between waves.
    versions: HashMap<Seat, Arc<Version>>,
    /// The chats met in this step, by policy. In a small game nearly all are repeats.
    encoded: HashMap<(Arc<str>, Chat), Encoded>,
}

impl Actor for RoleActor {
    type Context = Context<Self>;
}

impl RoleActor {
    pub fn new(sampling: Sampling, registry: Arc<Registry>, latest: Latest) -> Self {
        Self {
            sampling: Arc::new(sampling),
            registry,
            turns: Vec::new(),
            versions: latest.0,
            encoded: HashMap::new(),
        }
    }

    fn ask(&mut self, question: Question) -> Result<std::result::Result<Asked, Refusal>> {
        let (chat, seat, seeds) = match question {
            Question::Sampled { chat, seat, seeds } => (chat, seat, seeds),
            Question::Remote {
                chat,
                endpoint,
                sampling,
                seeds,
            } => {
                return Ok(Ok(Asked::Remote(Box::pin(async move {
                    let calls: Vec<_> = seeds
                        .into_iter()
                        .map(|seed| endpoint.complete(&chat, &sampling, seed))
                        .collect();
                    all(calls).await
                }))));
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
                Err(error) => return Ok(Err(Refusal(error.to_string()))),
            },
        };
        let Encoded { ids, choices } = encoded.clone();
        let prompt = Prompt {
            version: version.id,
            ids,
            sampling: self.sampling.clone(),
            choices,
            seeds,
        };
        let workers = self.registry.workers(&seat.policy)?;
        Ok(Ok(Asked::Queued(Queued {
            prompt,
            encoded,
            seat,
            version,
            workers,
        })))
    }

    fn collect(&mut self, queued: Queued, replies: Vec<Reply>) -> Answer {
        let first_turn = self.turns.len();
        let completions = replies.into_iter().map(
            |Reply {
                 tokens,
                 logprobs,
                 entropy,
                 kept,
                 cut_off,
                 text,
             }| {
                let (seat, version, prompt) = (
                    queued.seat.clone(),
                    queued.version.step,
                    queued.encoded.clone(),
                );
                self.turns.push(Sampled {
                    seat,
                    version,
                    prompt,
                    tokens,
                    logprobs,
                    entropy,
                    kept,
                });
                let finish = if cut_off {
                    Finish::Length
                } else {
                    Finish::Stop
                };
                Completion { text, finish }
            },
        );
        Answer {
            completions: completions.collect(),
            first_turn,
        }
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
    fn every_choice(&self, Weigh { seat, chats }: &Weigh) -> Result<(Arc<Version>, Vec<Sequence>)> {
        let version = self.registry.resolve(seat)?;
        let mut sequences = Vec::new();
        for chat in chats {
            let prompt = chat.encode(&version.model, self.sampling.max_tokens)?;
            let choices = prompt.choices.iter().flat_map(|choices| choices.tokens());
            sequences.extend(choices.map(|tokens| self.sequence(&prompt, tokens)));
        }
        Ok((version, sequences))
    }
}

/// All that one wave wants of the role.
pub struct Ask(pub Vec<Question>);

/// Why the role's model cannot take a question, such as one longer than its context.
pub struct Refusal(pub String);

impl actix::Message for Ask {
    type Result = Result<Vec<std::result::Result<Asked, Refusal>>>;
}

impl Handler<Ask> for RoleActor {
    type Result = <Ask as actix::Message>::Result;

    fn handle(&mut self, Ask(questions): Ask, _: &mut Context<Self>) -> Self::Result {
        guard(|| {
            questions
                .into_iter()
                .map(|question| self.ask(question))
                .collect()
        })
    }
}

/// Questions of the role's, with what [`sample`] gave for each.
pub struct Collect(pub Vec<(Queued, Vec<Reply>)>);

impl actix::Message for Collect {
    type Result = Result<Vec<Answer>>;
}

impl Handler<Collect> for RoleActor {
    type Result = Result<Vec<Answer>>;

    fn handle(&mut self, Collect(sampled): Collect, _: &mut Context<Self>) -> Self::Result {
        guard(|| {
            Ok(sampled
                .into_iter()
                .map(|(queued, replies)| self.collect(queued, replies))
                .collect())
        })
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
        let workers = self.registry.workers(&message.seat.policy);
        let score = guard(|| self.every_choice(&message));
        Box::pin(async move {
            let probability = |logprobs: Vec<f32>| f64::from(logprobs.iter().sum::<f32>()).exp();
            let (version, sequences) = score?;
            Ok(workers?
                .score(&version, &sequences)
                .await?
                .into_iter()
                .map(probability)
                .collect())
        })
    }
}
