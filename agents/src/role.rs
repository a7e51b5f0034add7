//! A role's actor: its player, its chat encoding, and the turns it has played in this step.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use coevo_backbone::{Prompt, Reply, Sequence};
use crossbeam::channel::{Receiver, bounded};

use crate::backbone::Enqueue;
use crate::registry::Version;
use crate::{Error, Message, Registry, Result, Sampling, Seat, guard};

pub enum Player {
    /// Its replies are templates, which the episode renders because it holds their values.
    Script,
    Policy {
        name: String,
        sampling: Arc<Sampling>,
    },
}

/// A request for one reply per seed.
pub struct Question {
    /// Each message's chat role and content.
    pub messages: Vec<(&'static str, String)>,
    pub seeds: Vec<[u8; 32]>,
    pub seat: Seat,
    /// The replies, if the role is scripted.
    pub script: Option<Vec<String>>,
}

/// The replies to one question. The role numbers its turns from 0 in each step.
pub struct Answer {
    pub first_turn: usize,
    pub texts: Vec<String>,
}

/// A turn that a policy played.
pub struct Sampled {
    /// The step after which its weights were published.
    pub version: u64,
    pub seat: Seat,
    pub prompt: Arc<[u32]>,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// Summed over the tokens.
    pub entropy: f64,
}

/// A role's part of its policy's loss.
pub struct Batch(pub(crate) Vec<Sequence>);

enum Pending {
    Scripted(Vec<Vec<String>>),
    Sampling {
        /// Each question's prompt, seat and version.
        asked: Vec<(Arc<[u32]>, Seat, Arc<Version>)>,
        replies: Receiver<Vec<Vec<Reply>>>,
    },
}

pub struct RoleActor {
    player: Player,
    registry: Arc<Registry>,
    pending: Option<Pending>,
    turns: Vec<Sampled>,
    /// Keeps the snapshots of this step loaded from one wave to the next.
    versions: Vec<Arc<Version>>,
}

impl Actor for RoleActor {
    type Context = Context<Self>;
}

impl RoleActor {
    pub fn new(player: Player, registry: Arc<Registry>) -> Self {
        Self {
            player,
            registry,
            pending: None,
            turns: Vec::new(),
            versions: Vec::new(),
        }
    }

    fn ask(&mut self, questions: Vec<Question>) -> Result<Option<Refusal>> {
        let Player::Policy { name, sampling } = &self.player else {
            let scripts = questions.into_iter().map(|question| question.script);
            let scripts = scripts
                .collect::<Option<_>>()
                .ok_or_else(|| out_of_order("no script"))?;
            self.pending = Some(Pending::Scripted(scripts));
            return Ok(None);
        };
        let (mut prompts, mut asked) = (Vec::new(), Vec::new());
        for (
            index,
            Question {
                messages,
                seeds,
                seat,
                ..
            },
        ) in questions.into_iter().enumerate()
        {
            let version = self.registry.resolve(name, seat)?;
            let messages: Vec<_> = (messages.iter())
                .map(|(role, content)| Message { role, content })
                .collect();
            let ids: Arc<[u32]> = match version.model.encode(&messages, sampling.max_tokens) {
                Ok(ids) => ids.into(),
                Err(error) => {
                    return Ok(Some(Refusal {
                        question: index,
                        cause: error.to_string(),
                    }));
                }
            };
            prompts.push(Prompt {
                version: version.id,
                ids: ids.clone(),
                sampling: sampling.clone(),
                seeds,
            });
            asked.push((ids, seat, version));
        }
        let versions = asked.iter().map(|(.., version)| version.clone()).collect();
        let (sender, replies) = bounded(1);
        self.registry.backbone(name)?.do_send(Enqueue {
            prompts,
            versions,
            replies: sender,
        });
        self.pending = Some(Pending::Sampling { asked, replies });
        Ok(None)
    }

    fn collect(&mut self) -> Result<Vec<Answer>> {
        let (asked, replies) = match self.pending.take() {
            Some(Pending::Sampling { asked, replies }) => (asked, replies),
            Some(Pending::Scripted(scripts)) => {
                return Ok(scripts
                    .into_iter()
                    .map(|texts| Answer {
                        first_turn: 0,
                        texts,
                    })
                    .collect());
            }
            None => return Err(out_of_order("nothing was asked")),
        };
        let replies = replies
            .try_recv()
            .map_err(|_| out_of_order("the batch was not closed"))?;
        let mut answers = Vec::new();
        for ((prompt, seat, version), replies) in asked.into_iter().zip(replies) {
            let mut answer = Answer {
                first_turn: self.turns.len(),
                texts: Vec::new(),
            };
            for Reply {
                tokens,
                logprobs,
                entropy,
                text,
            } in replies
            {
                let (version, prompt) = (version.step, prompt.clone());
                self.turns.push(Sampled {
                    version,
                    seat,
                    prompt,
                    tokens,
                    logprobs,
                    entropy,
                });
                answer.texts.push(text);
            }
            answers.push(answer);
            self.versions.push(version);
        }
        Ok(answers)
    }

    fn settle(&mut self, advantages: &[(usize, f64)]) -> Settlement {
        self.versions.clear();
        let turns = std::mem::take(&mut self.turns);
        let tokens: usize = advantages
            .iter()
            .map(|&(turn, _)| turns[turn].tokens.len())
            .sum();
        let batch = match &self.player {
            Player::Policy { sampling, .. } if tokens > 0 => {
                // Tokens without an advantage count in the divisor, but need no computing.
                let moving = advantages.iter().filter(|(_, advantage)| *advantage != 0.0);
                let sequences = moving.map(|&(turn, advantage)| Sequence {
                    prompt: turns[turn].prompt.clone(),
                    tokens: turns[turn].tokens.clone(),
                    logprobs: turns[turn].logprobs.clone(),
                    temperature: sampling.temperature,
                    min_tokens: sampling.min_tokens,
                    weight: (advantage / tokens as f64) as f32,
                });
                Some(Batch(sequences.collect()))
            }
            _ => None,
        };
        Settlement { turns, batch }
    }
}

fn out_of_order(what: &str) -> Error {
    Error::Failure(format!(
        "internal error: a role was sent a message out of order: {what}"
    ))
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
    type Result = Result<Vec<Answer>>;

    fn handle(&mut self, _: Collect, _: &mut Context<Self>) -> Self::Result {
        guard(|| self.collect())
    }
}

/// Ends the step, with the number and advantage of each trainable turn.
pub struct Settle(pub Vec<(usize, f64)>);

pub struct Settlement {
    /// By number. A scripted role has none.
    pub turns: Vec<Sampled>,
    /// `None` if the role had no trainable turn.
    pub batch: Option<Batch>,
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
