//! Getting episodes what they wait for: calls and servers' replies at once, and samples in batches.

use std::collections::HashMap;
use std::rc::Rc;

use coevo_agents::{
    Answer, Ask, Asked, Collect, Completion, Finish, Question, Queued, Refusal, Session, all, ask,
    sample,
};
use coevo_language::{Call, Ending, Episode, MOST_TURNS_IN_A_STEP, Reply, Request, Ticket};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;

use crate::cast::{Cast, Played, Roles, chat};
use crate::functions::blame;
use crate::lineup::{Match, Part};
use crate::{Error, Result};

/// In bytes, of a step's prompts and replies, which it holds until it ends.
const MOST_TEXT_IN_A_STEP: usize = 4 << 30;

/// A request: its episode's index, its ticket, and who answers it.
type Wanted = (usize, Ticket, Part);

/// Each has its episode's index.
enum Arrival {
    Result(usize, Call, Value),
    Position(usize, String),
    Fetched(Wanted, Vec<Reply>),
    Batch(Vec<(Wanted, Answer)>),
}

pub(crate) struct Waves<'a, 's> {
    cast: &'a Cast<'s>,
    roles: &'a Roles<'s>,
    step: u64,
    episodes: Vec<Episode<'s>>,
    matches: Vec<Match>,
    answers: Vec<HashMap<Ticket, (Part, Option<usize>)>>,
    /// By episode, the arrivals and answers that it still expects.
    awaited: Vec<usize>,
    /// Whether a batch waits for every call, and scoring for every episode. The batch is then as large
    /// as it can be and does not depend on timing, but a straggler holds it up.
    patient: bool,
    /// The episodes that may wait for something new.
    moved: Vec<usize>,
    /// By episode, function and branch.
    sessions: HashMap<(usize, usize, Vec<usize>), Rc<Session>>,
    /// The turns that have been asked for, and the bytes of their prompts and replies.
    turns: usize,
    text: usize,
    /// By role, what waits for the next batch.
    queued: Vec<Vec<(Wanted, Queued)>>,
    sampling: bool,
    pending: FuturesUnordered<LocalBoxFuture<'a, Result<Arrival>>>,
}

impl<'a, 's> Waves<'a, 's> {
    pub fn new(
        cast: &'a Cast<'s>,
        roles: &'a Roles<'s>,
        step: u64,
        episodes: Vec<(Episode<'s>, Match)>,
    ) -> Self {
        let (episodes, matches): (Vec<_>, _) = episodes.into_iter().unzip();
        Self {
            cast,
            roles,
            step,
            answers: vec![HashMap::new(); episodes.len()],
            awaited: vec![0; episodes.len()],
            patient: cast.lineup.training.train.max_staleness == 0,
            moved: (0..episodes.len()).collect(),
            episodes,
            matches,
            sessions: HashMap::new(),
            turns: 0,
            text: 0,
            queued: roles.iter().map(|_| Vec::new()).collect(),
            sampling: false,
            pending: FuturesUnordered::new(),
        }
    }

    pub async fn finish(mut self) -> Result<Vec<Played>> {
        let outcomes = loop {
            while !self.moved.is_empty() {
                self.send().await?;
            }
            if self.pending.is_empty() || !(self.patient || self.sampling) {
                self.close_batch();
            }
            let mut next = self.pending.next().await;
            if next.is_none() {
                match Episode::finish(&mut self.episodes)? {
                    Some(outcomes) => break outcomes,
                    None => self.moved = (0..self.episodes.len()).collect(),
                }
            }
            while let Some(arrival) = next {
                self.take(arrival?)?;
                next = self.pending.next().now_or_never().flatten();
            }
        };
        self.cast
            .stage
            .functions
            .settle(self.cast.lineup.scenario)
            .await?;
        if let Some(game) = &self.cast.program {
            game.settle().await?;
        }
        let played = outcomes.into_iter().zip(self.matches).zip(self.answers);
        Ok(played
            .map(|((outcome, matched), answers)| Played {
                outcome,
                matched,
                answers,
            })
            .collect())
    }

    /// Sends off all that the episodes which have moved now wait for, in one message to each role.
    async fn send(&mut self) -> Result<()> {
        let mut moved = std::mem::take(&mut self.moved);
        moved.sort_unstable();
        moved.dedup();
        let mut wave: Vec<(Vec<_>, Vec<_>)> =
            self.roles.iter().map(|_| Default::default()).collect();
        for index in moved {
            self.call(index);
            self.consult_game(index);
            let requests = self.episodes[index].requests();
            self.awaited[index] += requests.len();
            if self.awaited[index] == 0
                && !self.patient
                && !self.cast.lineup.scenario.functions.is_empty()
            {
                self.episodes[index].score_ahead();
                self.call(index);
            }
            for mut request in requests {
                let prompt = request
                    .messages
                    .iter()
                    .map(|message| size_of_val(message) + message.content.len());
                self.count(request.seeds.len(), prompt.sum())?;
                let part = self
                    .cast
                    .lineup
                    .part(&request.role, &self.matches[index], self.step);
                let (script, seat) = (self.script(&mut request)?, part.seat.clone());
                let wanted = (index, request.ticket, part);
                let (None, Some(seat)) = (&script, seat) else {
                    let replies = script.into_iter().flatten().map(Reply::from);
                    self.take(Arrival::Fetched(wanted, replies.collect()))?;
                    continue;
                };
                let (chat, seeds) = (chat(&request), std::mem::take(&mut request.seeds));
                let role = self
                    .roles
                    .get_index_of(request.role.as_str())
                    .expect("a turn's role is checked at load");
                wave[role].0.push(
                    match self.cast.stage.endpoints.get(&*seat.policy).cloned() {
                        Some(endpoint) => Question::Remote {
                            chat,
                            endpoint,
                            sampling: self.cast.lineup.scenario.roles[role].request.clone(),
                            seeds,
                        },
                        None => Question::Sampled { chat, seat, seeds },
                    },
                );
                wave[role].1.push((wanted, request));
            }
        }
        let wave = self
            .roles
            .values()
            .enumerate()
            .zip(wave)
            .filter(|(_, (questions, _))| !questions.is_empty());
        let asking = wave.map(|((role, actor), (questions, requests))| async move {
            ask(actor, Ask(questions))
                .await
                .map(|asked| (role, requests, asked))
        });
        for (role, requests, asked) in all(asking).await? {
            for ((wanted, request), asked) in requests.into_iter().zip(asked) {
                match asked.map_err(|Refusal(cause)| {
                    self.episodes[wanted.0].prompt_error(&request, cause)
                })? {
                    Asked::Queued(queued) => self.queued[role].push((wanted, queued)),
                    Asked::Remote(completions) => self.pending.push(Box::pin(async {
                        Ok(Arrival::Fetched(wanted, replies(completions.await?)))
                    })),
                }
            }
        }
        Ok(())
    }

    /// Refuses a step that has outgrown the limits, as one whose `samples` depend on play can.
    fn count(&mut self, turns: usize, text: usize) -> Result<()> {
        self.turns += turns;
        self.text += text;
        let limit = if self.turns as u64 > MOST_TURNS_IN_A_STEP {
            format!("{MOST_TURNS_IN_A_STEP} turns")
        } else if self.text > MOST_TEXT_IN_A_STEP {
            format!("{} GiB of prompts and replies", MOST_TEXT_IN_A_STEP >> 30)
        } else {
            return Ok(());
        };
        let cause = format!(
            "step {} has passed the limit of {limit}; lower `tasks_per_step` or `samples`",
            self.step
        );
        Err(self
            .cast
            .lineup
            .scenario
            .error_at(&["train", "tasks_per_step"], cause)
            .into())
    }

    /// The replies of a script or a person.
    fn script(&self, request: &mut Request) -> Result<Option<Vec<String>>> {
        let Some((_, person)) = self
            .cast
            .person
            .filter(|(role, _)| *role == Some(&request.role))
        else {
            return Ok(request.script.take());
        };
        let reply = person.reply(&request.messages, request.choices.as_deref());
        Ok(Some(vec![reply.ok_or_else(|| {
            Error::Interrupted("the player left".to_owned())
        })?]))
    }

    /// That of the call's branch. A new one goes on from that of the nearest branch above it.
    fn session(&mut self, index: usize, call: &Call) -> Rc<Session> {
        let key = |length: usize| (index, call.function, call.branch[..length].to_vec());
        let nearest = (0..=call.branch.len())
            .rev()
            .find_map(|length| self.sessions.get(&key(length)));
        let nearest = nearest.cloned().unwrap_or_default();
        let own = self.sessions.entry(key(call.branch.len()));
        own.or_insert_with(|| Rc::new(nearest.fork())).clone()
    }

    fn call(&mut self, index: usize) {
        let cast = self.cast;
        let functions = &cast.stage.functions;
        for call in self.episodes[index].calls() {
            let session = self.session(index, &call);
            self.awaited[index] += 1;
            self.pending.push(Box::pin(async move {
                let scenario = cast.lineup.scenario;
                let name = &scenario.functions.keys()[call.function];
                let result = functions.call(&call, &session).await;
                let result = result.map_err(|error| blame(scenario, name, error))?;
                if let Some((_, person)) = cast.person {
                    person.called(name, &call.arguments, &result.to_string());
                }
                Ok(Arrival::Result(index, call, result))
            }));
        }
    }

    /// Asks a game that is not built in for the position that the episode waits for.
    fn consult_game(&mut self, index: usize) {
        let (Some(question), cast) = (self.episodes[index].question(), self.cast) else {
            return;
        };
        self.awaited[index] += 1;
        self.pending.push(Box::pin(async move {
            let line = match (&cast.program, &cast.stage.game) {
                (Some(program), _) => program.call(&question).await?.to_string(),
                (_, game) => game
                    .as_ref()
                    .and_then(|game| game(&question).ok())
                    .unwrap_or_default(),
            };
            Ok(Arrival::Position(index, line))
        }));
    }

    fn close_batch(&mut self) {
        let wave = self
            .roles
            .values()
            .zip(&mut self.queued)
            .filter(|(_, queued)| !queued.is_empty());
        let wave: Vec<_> = wave
            .map(|(role, queued)| (role, std::mem::take(queued)))
            .collect();
        if wave.is_empty() {
            return;
        }
        self.sampling = true;
        self.pending.push(Box::pin(async move {
            let queued: Vec<_> = wave
                .iter()
                .flat_map(|(_, queued)| queued)
                .map(|(_, queued)| queued)
                .collect();
            let (mut replies, mut answers) = (sample(&queued).await?.into_iter(), Vec::new());
            for (role, queued) in wave {
                let (wanted, queued): (Vec<_>, Vec<_>) = queued.into_iter().unzip();
                let own = Collect(queued.into_iter().zip(&mut replies).collect());
                answers.extend(wanted.into_iter().zip(ask(role, own).await?));
            }
            Ok(Arrival::Batch(answers))
        }));
    }

    fn take(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::Result(index, call, result) => self.episode(index).resolve(&call, result)?,
            Arrival::Position(index, line) => self.episode(index).respond(&line)?,
            Arrival::Fetched(wanted, replies) => self.answer(wanted, None, replies)?,
            Arrival::Batch(answers) => {
                self.sampling = false;
                answers.into_iter().try_for_each(|(wanted, answer)| {
                    self.answer(wanted, Some(answer.first_turn), replies(answer.completions))
                })?;
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        (index, ticket, part): Wanted,
        first_turn: Option<usize>,
        replies: Vec<Reply>,
    ) -> Result<()> {
        self.count(0, replies.iter().map(|reply| reply.text.len()).sum())?;
        self.answers[index].insert(ticket, (part, first_turn));
        Ok(self.episode(index).answer(ticket, replies)?)
    }

    /// One that is about to get something that it waits for.
    fn episode(&mut self, index: usize) -> &mut Episode<'s> {
        self.moved.push(index);
        self.awaited[index] -= 1;
        &mut self.episodes[index]
    }
}

fn replies(completions: Vec<Completion>) -> Vec<Reply> {
    let reply = |Completion { text, finish }| {
        let ending = match finish {
            Finish::Stop => Ending::Complete,
            Finish::Length => Ending::CutOff,
            Finish::Refusal => Ending::Refused,
            Finish::Withheld => Ending::Withheld,
        };
        Reply { text, ending }
    };
    completions.into_iter().map(reply).collect()
}
