//! A scenario's role actors, and the playing of episodes with them in waves.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, Addr};
use coevo_agents::{
    Ask, Collect, Player, Question, RoleActor, Sampling, Seat, Settle, Settlement, ask,
};
use coevo_games::{Episode, Outcome, Request, Scenario, Ticket, Training, Turn};
use indexmap::IndexMap;

use crate::league::Match;
use crate::stage::Stage;
use crate::{Result, credit};

pub(crate) struct Cast<'s> {
    pub scenario: &'s Scenario,
    roles: IndexMap<&'s str, Addr<RoleActor>>,
}

/// A finished episode.
pub(crate) struct Played {
    pub outcome: Outcome,
    pub against: Option<Match>,
    /// The number that its role gave the first sample of each request.
    first_turns: HashMap<Ticket, usize>,
}

impl Played {
    /// The turn's place in its role's [`Settlement`].
    pub fn number(&self, turn: &Turn) -> usize {
        self.first_turns[&turn.ticket] + turn.sample
    }
}

/// For each episode and each of its turns, the advantage if the turn is trainable.
pub(crate) type Advantages = Vec<Vec<Option<f64>>>;

/// Each role's, in the scenario's order.
pub(crate) type Settlements<'s> = IndexMap<&'s str, Settlement>;

impl<'s> Cast<'s> {
    pub fn new(scenario: &'s Scenario, stage: &Stage) -> Self {
        let roles = scenario.roles.iter().map(|(name, role)| {
            let player = role
                .policy
                .clone()
                .map_or(Player::Script, |name| Player::Policy {
                    name,
                    sampling: Arc::new(Sampling {
                        temperature: role.temperature as f32,
                        min_tokens: role.min_tokens,
                        max_tokens: role.max_tokens,
                        stop: role.stop.clone(),
                    }),
                });
            (
                name.as_str(),
                RoleActor::new(player, stage.registry.clone()).start(),
            )
        });
        Self {
            scenario,
            roles: roles.collect(),
        }
    }

    /// Who holds a role's seat. Weights resolve per role, so a shared policy can meet its snapshot.
    pub fn seat(&self, role: &str, against: Option<Match>) -> Seat {
        match (&self.scenario.league, against) {
            (Some(league), Some(Match { learner, snapshot }))
                if league.sides[1 - learner]
                    .roles
                    .iter()
                    .any(|name| name == role) =>
            {
                Seat::Snapshot(snapshot)
            }
            _ => Seat::Latest,
        }
    }

    /// Plays the episodes to their ends, each against its opponent.
    pub async fn play(
        &self,
        stage: &Stage,
        mut episodes: Vec<(Episode<'s>, Option<Match>)>,
    ) -> Result<Vec<Played>> {
        let mut first_turns = vec![HashMap::new(); episodes.len()];
        loop {
            let mut wave: Vec<Vec<(usize, Request)>> = vec![Vec::new(); self.roles.len()];
            for (index, (episode, _)) in episodes.iter_mut().enumerate() {
                for request in episode.requests() {
                    let role = self.roles.get_index_of(request.role.as_str());
                    wave[role.expect("a turn's role is checked at load")].push((index, request));
                }
            }
            let mut asked: Vec<_> = self
                .roles
                .values()
                .zip(wave)
                .filter(|(_, r)| !r.is_empty())
                .collect();
            if asked.is_empty() {
                break;
            }
            for (role, requests) in &mut asked {
                let questions = requests.iter_mut().map(|(index, request)| Question {
                    messages: request
                        .messages
                        .iter()
                        .map(|m| (m.role, m.content.clone()))
                        .collect(),
                    seeds: std::mem::take(&mut request.seeds),
                    seat: self.seat(&request.role, episodes[*index].1),
                    script: request.script.take(),
                });
                if let Some(refusal) = ask(role, Ask(questions.collect())).await? {
                    let (index, request) = &requests[refusal.question];
                    return Err(episodes[*index]
                        .0
                        .prompt_error(request, refusal.cause)
                        .into());
                }
            }
            stage.close_batches().await?;
            for (role, requests) in asked {
                for ((index, request), answer) in
                    requests.into_iter().zip(ask(role, Collect).await?)
                {
                    first_turns[index].insert(request.ticket, answer.first_turn);
                    episodes[index].0.answer(request.ticket, answer.texts)?;
                }
            }
        }
        let finish = |((episode, against), first_turns): ((Episode, _), _)| {
            Ok(Played {
                outcome: episode.finish()?,
                against,
                first_turns,
            })
        };
        episodes.into_iter().zip(first_turns).map(finish).collect()
    }

    /// Compares each trainable turn with the same role's turns under the same fork, or with all
    /// the role's unforked turns of the step.
    pub fn advantages(&self, played: &[Played]) -> Advantages {
        let (mut places, mut scored) = (Vec::new(), Vec::new());
        for (
            episode,
            Played {
                outcome, against, ..
            },
        ) in played.iter().enumerate()
        {
            for (node, turn) in outcome.turns.iter().enumerate() {
                let trains = learns(self.scenario, &turn.role)
                    && self.seat(&turn.role, *against) == Seat::Latest;
                if let (Some(reward), true) = (turn.reward, trains) {
                    places.push((episode, node));
                    scored.push(((&turn.role, turn.fork.map(|fork| (episode, fork))), reward));
                }
            }
        }
        let mut all: Advantages = played
            .iter()
            .map(|p| vec![None; p.outcome.turns.len()])
            .collect();
        for ((episode, node), advantage) in places.into_iter().zip(credit::advantages(&scored)) {
            all[episode][node] = Some(advantage);
        }
        all
    }

    /// Gives each role its advantages, and takes its turns and its batch.
    pub async fn settle(
        &self,
        played: &[Played],
        advantages: &Advantages,
    ) -> Result<Settlements<'s>> {
        let mut by_role: HashMap<&str, Vec<(usize, f64)>> = HashMap::new();
        for (played, advantages) in played.iter().zip(advantages) {
            for (turn, advantage) in played.outcome.turns.iter().zip(advantages) {
                if let Some(advantage) = advantage {
                    by_role
                        .entry(&turn.role)
                        .or_default()
                        .push((played.number(turn), *advantage));
                }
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

/// Whether a role's rewards can train anything: not a script, frozen weights or greedy sampling.
pub(crate) fn learns(scenario: &Scenario, role: &str) -> bool {
    let role = &scenario.roles[role];
    let trained = |policy: &String| !matches!(scenario.policies[policy].train, Training::Frozen);
    role.temperature > 0.0 && role.policy.as_ref().is_some_and(trained)
}
