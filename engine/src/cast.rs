//! Who can play a scenario, and the playing of episodes with them.

use std::collections::HashMap;

use actix::{Actor, Addr};
use coevo_agents::{
    Chat, ChatMessage, Latest, MOST_SERVERS, Program, RoleActor, Sampling, Settle, Settlement,
    Truncation, ask,
};
use coevo_language::{
    Address, Episode, MOST_TURNS_IN_A_STEP, Message, Outcome, Request, Setting, Task, Ticket, Turn,
};
use indexmap::IndexMap;

use crate::credit::Advantages;
use crate::functions::launch;
use crate::lineup::{Lineup, Match, Part};
use crate::stage::Stage;
use crate::waves::Waves;
use crate::{Error, Person, Result, programs};

/// Episodes that are played at once when nothing is trained, which bounds their memory.
const EPISODES: usize = 1024;
/// The same where each starts an MCP server.
const EPISODES_WITH_SERVERS: usize = 32;

pub(crate) struct Cast<'s> {
    pub lineup: Lineup<'s>,
    pub stage: &'s Stage,
    /// The game, if it is an outside program.
    pub program: Option<Program>,
    /// Someone who watches, and any role that they play. Every turn then has one sample.
    pub person: Option<(Option<&'s str>, &'s dyn Person)>,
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
    pub answers: HashMap<Ticket, (Part, Option<usize>)>,
}

impl Played {
    pub fn part(&self, turn: &Turn) -> &Part {
        &self.answers[&turn.ticket].0
    }

    /// Whether a model behind an endpoint played the turn.
    pub fn is_remote(&self, turn: &Turn) -> bool {
        self.part(turn).seat.is_some() && self.number(turn).is_none()
    }

    /// The turn's place in its role's [`Settlement`], unless it was scripted or remote.
    pub fn number(&self, turn: &Turn) -> Option<usize> {
        self.answers[&turn.ticket]
            .1
            .map(|first| first + turn.sample)
    }
}

/// A step's finished episodes, and the role actors that hold their turns.
pub(crate) struct Round<'s> {
    pub played: Vec<Played>,
    roles: Roles<'s>,
}

pub(crate) type Roles<'s> = IndexMap<&'s str, Addr<RoleActor>>;

/// Each role's, in the scenario's order.
pub(crate) type Settlements<'s> = IndexMap<&'s str, Settlement>;

pub(crate) fn chat(request: &Request) -> Chat {
    Chat {
        messages: chat_messages(&request.messages),
        choices: request.choices.clone(),
    }
}

pub(crate) fn chat_messages(messages: &[Message]) -> Vec<ChatMessage> {
    let message = |Message {
                       role,
                       content,
                       extra,
                   }| ChatMessage {
        role,
        content,
        extra,
    };
    messages.iter().cloned().map(message).collect()
}

impl<'s> Cast<'s> {
    pub fn new(lineup: Lineup<'s>, stage: &'s Stage) -> Result<Self> {
        let scenario = lineup.scenario;
        let program = scenario
            .game
            .as_ref()
            .and_then(|game| game.program.as_ref());
        let program = program
            .map(|program| Program::start(launch(program, stage.logs.of(programs::GAME)), 1));
        let program = program
            .transpose()
            .map_err(|error| Error::at(scenario, &["game", "command"], error))?;
        Ok(Self {
            lineup,
            stage,
            person: None,
            program,
        })
    }

    pub fn role(&self, name: &str, latest: Latest) -> Addr<RoleActor> {
        let role = &self.lineup.scenario.roles[name];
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
        RoleActor::new(sampling, self.stage.registry.clone(), latest).start()
    }

    /// Plays the episodes to their ends, with the weights and the pools as they are at this call,
    /// whenever it is awaited.
    pub fn play<'c>(
        &'c self,
        fixtures: Fixtures<'c>,
    ) -> impl Future<Output = Result<Round<'s>>> + 'c {
        let (scenario, latest) = (self.lineup.scenario, self.stage.registry.hold());
        let pools = self.stage.pools.borrow().clone();
        let roles: Roles = scenario
            .roles
            .keys()
            .map(|name| (name.as_str(), self.role(name, latest.clone())))
            .collect();
        async move {
            let (
                Fixtures {
                    purpose,
                    stream,
                    step,
                    first,
                    ..
                },
                mut episodes,
            ) = (&fixtures, Vec::new());
            let (purpose, stream, step) = (*purpose, *stream, *step);
            for (episode, (task, matched)) in (*first as u64..).zip(fixtures.episodes) {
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
                    pools: &pools,
                    single: self.person.is_some(),
                    stop: Some(&self.stage.stop),
                };
                episodes.push((Episode::start(scenario, task, setting)?, matched));
            }
            let played = Waves::new(self, &roles, step, episodes).finish().await?;
            Ok(Round { played, roles })
        }
    }

    /// Plays a match on each task and trains nothing. The streams are the same at every step and
    /// for every match, so that only the weights differ.
    pub async fn watch(
        &self,
        (purpose, step): (&str, u64),
        matched: &Match,
        mut tasks: impl Iterator<Item = Result<Task>>,
        mut each: impl FnMut(&Played),
    ) -> Result<()> {
        let scenario = self.lineup.scenario;
        let replies = scenario.most_replies().unwrap_or(1).max(1) as usize;
        let at_once = match scenario.server_per_episode() {
            Some(_) => (MOST_SERVERS / replies).clamp(1, EPISODES_WITH_SERVERS),
            None => EPISODES.min(MOST_TURNS_IN_A_STEP as usize / replies),
        };
        for first in (0..).step_by(at_once) {
            let episodes = tasks
                .by_ref()
                .take(at_once)
                .map(|task| Ok((task?, matched.clone())));
            let episodes = episodes.collect::<Result<Vec<_>>>()?;
            if episodes.is_empty() {
                break;
            }
            let round = self
                .play(Fixtures {
                    purpose,
                    stream: 0,
                    step,
                    first,
                    episodes,
                })
                .await?;
            round.played.iter().for_each(&mut each);
        }
        Ok(())
    }
}

impl<'s> Round<'s> {
    /// Gives each role its advantages, and takes its turns and its batches.
    pub async fn settle(&self, advantages: &Advantages) -> Result<Settlements<'s>> {
        let mut by_role: HashMap<&str, Vec<(usize, f64)>> = HashMap::new();
        for (played, advantages) in self.played.iter().zip(advantages) {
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
}
