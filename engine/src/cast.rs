//! A scenario's role actors, and the playing of episodes with them in waves.

use std::collections::HashMap;

use actix::{Actor, Addr};
use coevo_agents::{
    Ask, Chat, Collect, Program, Question, RoleActor, Sampling, Settle, Settlement, Truncation, ask,
};
use coevo_games::{Address, Episode, Outcome, Request, Scenario, Setting, Task, Ticket, Turn};
use indexmap::IndexMap;

use crate::credit::Advantages;
use crate::functions::launch;
use crate::lineup::{Lineup, Match, Part};
use crate::stage::Stage;
use crate::{Error, Person, Result};

/// Episodes that are played at once when nothing is trained, which bounds their memory.
const EPISODES: usize = 1024;

pub(crate) struct Cast<'s> {
    pub lineup: Lineup<'s>,
    pub roles: IndexMap<&'s str, Addr<RoleActor>>,
    /// The game, if it is an outside program.
    program: Option<Program>,
    /// A role that a person plays. Every turn then has one sample.
    pub person: Option<(&'s str, &'s dyn Person)>,
}

/// Episodes to play, each with its task and its match, and where their random streams lie.
pub(crate) struct Fixtures<'a> {
    pub purpose: &'a str,
    /// The step that keys the streams.
    pub stream: u64,
    /// The step that expressions see.
    pub step: u64,
    /// The number of the first episode.
    pub first: usize,
    pub episodes: Vec<(Task, Match)>,
}

/// A finished episode.
pub(crate) struct Played {
    pub outcome: Outcome,
    pub matched: Match,
    /// For each request: who answered, and the number that its role gave the first sample.
    answers: HashMap<Ticket, (Part, Option<usize>)>,
}

impl Played {
    pub fn part(&self, turn: &Turn) -> &Part {
        &self.answers[&turn.ticket].0
    }

    /// The turn's place in its role's [`Settlement`], unless it was scripted or remote.
    pub fn number(&self, turn: &Turn) -> Option<usize> {
        self.answers[&turn.ticket]
            .1
            .map(|first| first + turn.sample)
    }
}

/// By role, its requests, each with its episode's index and who answers it.
type Wave = Vec<Vec<(usize, Request, Part)>>;

/// Each role's, in the scenario's order.
pub(crate) type Settlements<'s> = IndexMap<&'s str, Settlement>;

pub(crate) fn chat(request: &Request) -> Chat {
    let messages = request
        .messages
        .iter()
        .map(|message| (message.role, message.content.clone()));
    Chat {
        messages: messages.collect(),
        choices: request.choices.clone(),
    }
}

impl<'s> Cast<'s> {
    pub fn new(lineup: Lineup<'s>, stage: &Stage) -> Result<Self> {
        let scenario: &'s Scenario = lineup.scenario;
        let roles = scenario.roles.iter().map(|(name, role)| {
            let sampling = Sampling {
                temperature: role.temperature as f32,
                min_tokens: role.min_tokens,
                max_tokens: role.max_tokens,
                stop: role.stop.clone(),
                truncation: (role.top_k.is_some() || role.top_p < 1.0).then_some(Truncation {
                    top_k: role.top_k.unwrap_or(usize::MAX),
                    top_p: role.top_p,
                }),
            };
            (
                name.as_str(),
                RoleActor::new(sampling, stage.registry.clone()).start(),
            )
        });
        let program = scenario
            .game
            .as_ref()
            .and_then(|game| game.program.as_ref());
        let program = program.map(|program| Program::start(launch(program), 1));
        let program = program
            .transpose()
            .map_err(|error| Error::at(scenario, &["game", "command"], error))?;
        Ok(Self {
            lineup,
            roles: roles.collect(),
            person: None,
            program,
        })
    }

    /// Plays the episodes to their ends. The roles keep their turns until [`Cast::settle`].
    pub async fn play(&self, stage: &Stage, fixtures: Fixtures<'_>) -> Result<Vec<Played>> {
        let Fixtures {
            purpose,
            stream,
            step,
            first,
            ..
        } = fixtures;
        let scenario = self.lineup.scenario;
        let (mut episodes, mut matches) = (Vec::new(), Vec::new());
        for (episode, (task, matched)) in (first as u64..).zip(fixtures.episodes) {
            let address = Address {
                seed: scenario.seed,
                purpose,
                step: stream,
                episode,
            };
            let setting = Setting {
                step,
                address,
                stand_ins: matched.entrants(),
                pools: &stage.pools,
                single: self.person.is_some(),
            };
            episodes.push(Episode::start(scenario, task, setting)?);
            matches.push(matched);
        }
        let mut answers = vec![HashMap::new(); episodes.len()];
        let outcomes = loop {
            // Replies are asked for only once no call is left, so that a batch is as large as it can be.
            if stage.functions.serve(scenario, &mut episodes).await?
                || self.consult_game(stage, &mut episodes).await?
            {
                continue;
            }
            let mut wave: Wave = vec![Vec::new(); self.roles.len()];
            for (index, episode) in episodes.iter_mut().enumerate() {
                for mut request in episode.requests() {
                    if let Some((_, person)) = self.person.filter(|(role, _)| *role == request.role)
                    {
                        let reply =
                            person.reply(&chat(&request).messages, request.choices.as_deref());
                        request.script =
                            Some(vec![reply.ok_or_else(|| {
                                Error::Interrupted("the player left".to_owned())
                            })?]);
                    }
                    let role = self.roles.get_index_of(request.role.as_str());
                    let part = self.lineup.part(&request.role, &matches[index], step);
                    wave[role.expect("a turn's role is checked at load")]
                        .push((index, request, part));
                }
            }
            if wave.iter().all(Vec::is_empty) {
                match Episode::finish(&mut episodes)? {
                    Some(outcomes) => break outcomes,
                    None => continue,
                }
            }
            self.ask(stage, &mut wave, &episodes).await?;
            stage.close_batches().await?;
            for (role, requests) in self.roles.values().zip(wave).filter(|(_, r)| !r.is_empty()) {
                for ((index, request, part), answer) in
                    requests.into_iter().zip(ask(role, Collect).await?)
                {
                    answers[index].insert(request.ticket, (part, answer.first_turn));
                    episodes[index].answer(request.ticket, answer.texts)?;
                }
            }
        };
        let played = outcomes.into_iter().zip(matches).zip(answers);
        Ok(played
            .map(|((outcome, matched), answers)| Played {
                outcome,
                matched,
                answers,
            })
            .collect())
    }

    /// Asks a game that is not built in for the positions that episodes wait for. False if none did.
    async fn consult_game(&self, stage: &Stage, episodes: &mut [Episode<'_>]) -> Result<bool> {
        let mut any = false;
        for episode in episodes {
            let Some(question) = episode.question() else {
                continue;
            };
            let answer = match (&self.program, &stage.game) {
                (Some(program), _) => program.call(&question).await?.to_string(),
                (_, game) => game
                    .as_ref()
                    .and_then(|game| game(&question).ok())
                    .unwrap_or_default(),
            };
            episode.respond(&answer)?;
            any = true;
        }
        Ok(any)
    }

    /// Sends each role its part of the wave.
    async fn ask(&self, stage: &Stage, wave: &mut Wave, episodes: &[Episode<'_>]) -> Result<()> {
        for (role, requests) in self.roles.values().zip(wave).filter(|(_, r)| !r.is_empty()) {
            let questions = requests.iter_mut().map(|(_, request, part)| {
                let (None, Some(seat)) = (&request.script, part.seat.clone()) else {
                    return Question::Scripted(request.script.take().unwrap_or_default());
                };
                let (chat, seeds) = (chat(request), std::mem::take(&mut request.seeds));
                match stage.endpoints.get(&*seat.policy).cloned() {
                    Some(endpoint) => Question::Remote {
                        chat,
                        endpoint,
                        seeds,
                    },
                    None => Question::Sampled { chat, seat, seeds },
                }
            });
            if let Some(refusal) = ask(role, Ask(questions.collect())).await? {
                let (index, request, _) = &requests[refusal.question];
                return Err(episodes[*index].prompt_error(request, refusal.cause).into());
            }
        }
        Ok(())
    }

    /// Gives each role its advantages, and takes its turns and its batches.
    pub async fn settle(
        &self,
        played: &[Played],
        advantages: &Advantages,
    ) -> Result<Settlements<'s>> {
        let mut by_role: HashMap<&str, Vec<(usize, f64)>> = HashMap::new();
        for (played, advantages) in played.iter().zip(advantages) {
            for (turn, advantage) in played.outcome.turns.iter().zip(advantages) {
                by_role
                    .entry(&turn.role)
                    .or_default()
                    .extend(played.number(turn).zip(*advantage));
            }
        }
        let mut settlements = IndexMap::new();
        for (&name, role) in &self.roles {
            let advantages = by_role.remove(name).unwrap_or_default();
            settlements.insert(name, ask(role, Settle(advantages)).await?);
        }
        Ok(settlements)
    }

    /// Plays a match on each task and trains nothing. The streams are the same at every step and
    /// for every match, so that only the weights differ.
    pub async fn watch(
        &self,
        stage: &Stage,
        (purpose, step): (&str, u64),
        matched: &Match,
        mut tasks: impl Iterator<Item = Result<Task>>,
        mut each: impl FnMut(&Outcome),
    ) -> Result<()> {
        for first in (0..).step_by(EPISODES) {
            let episodes = tasks
                .by_ref()
                .take(EPISODES)
                .map(|task| Ok((task?, matched.clone())));
            let episodes = episodes.collect::<Result<Vec<_>>>()?;
            if episodes.is_empty() {
                break;
            }
            let played = self
                .play(
                    stage,
                    Fixtures {
                        purpose,
                        stream: 0,
                        step,
                        first,
                        episodes,
                    },
                )
                .await?;
            played.iter().for_each(|played| each(&played.outcome));
            self.settle(&[], &Vec::new()).await?;
        }
        Ok(())
    }
}
