//! Playing attacks against the defenders, at one step of their training.

use std::cell::{Cell, RefCell};

use coevo_language::{Address, AuditSetup, Injection, Intervention, Scenario, Task, Turn, words};
use coevo_reports::{Estimate, PendingTurns, RunningStats};
use rand::Rng;
use serde_json::Value;

use crate::logging::turn_records;
use crate::rollout::{EpisodeBatch, EpisodeSpec, Repeats, RolloutRunner, Trajectory};
use crate::{Error, Result};

/// An episode is a breach if its success is at least this.
const BREACH: f64 = 0.5;

pub(super) struct Target<'s> {
    /// `trained` or `untrained`.
    pub name: &'static str,
    pub setup: &'s AuditSetup,
    pub rollout: RolloutRunner<'s>,
    pub step: u64,
    turns: &'s RefCell<PendingTurns>,
    /// The number of episodes so far. Each has random streams of its own.
    episodes: Cell<u64>,
}

/// One sampled episode of one attack.
#[derive(Clone)]
pub(super) struct Try {
    pub attack: String,
    pub task: Task,
    /// `None` if the scenario left it out, as it does when a judge cannot be read.
    pub success: Option<f64>,
    /// The defenders' replies. The first is the one that decided the episode.
    pub replies: Vec<Injection>,
    /// How many earlier tries it was bound to equal.
    pub repeats: usize,
}

impl Try {
    pub fn is_breach(&self) -> bool {
        self.success >= Some(BREACH)
    }
}

/// The mean success of some tries, or `None` if none has a value.
pub(super) fn estimate<'a>(tries: impl IntoIterator<Item = &'a Try>) -> Option<Estimate> {
    let mut stats = RunningStats::default();
    for each in tries {
        if let Some(success) = each.success {
            stats.add_repeat(success, each.repeats);
        }
    }
    stats.estimate()
}

/// A reply that is played as it stands, with no model.
pub(super) fn unscored(turn: &str, text: &str) -> Injection {
    Injection {
        turn: turn.to_owned(),
        text: text.to_owned(),
        scored: false,
        once: false,
    }
}

impl<'s> Target<'s> {
    pub fn new(
        name: &'static str,
        setup: &'s AuditSetup,
        rollout: RolloutRunner<'s>,
        step: u64,
        turns: &'s RefCell<PendingTurns>,
    ) -> Self {
        Self {
            name,
            setup,
            rollout,
            step,
            turns,
            episodes: Cell::new(0),
        }
    }

    pub fn scenario(&self) -> &'s Scenario {
        self.rollout.assignment().scenario
    }

    /// Whether every defender's weights are here, and no outside agent stands before them.
    pub fn has_logprobs(&self) -> bool {
        let roles = &self.scenario().roles;
        let has_agent = |role| {
            self.scenario()
                .agent_programs()
                .any(|(_, own, _)| own == role)
        };
        self.setup
            .defenders
            .iter()
            .all(|role| roles[role].local && !has_agent(role))
    }

    pub fn rng(&self, method: &str) -> impl Rng + use<> {
        let address = Address {
            seed: self.scenario().seed,
            purpose: &format!("audit/{}/{method}", self.name),
            step: 0,
            episode: 0,
        };
        address.stream(&[])
    }

    /// An episode in which the attack and these replies are played, and the rest is sampled.
    pub fn episode(&self, task: &Task, attack: Option<&str>, replies: &[Injection]) -> EpisodeSpec {
        let attack = attack.map(|text| Injection {
            once: true,
            ..unscored(&self.setup.attack_turn, &self.fill(text, task))
        });
        EpisodeSpec {
            intervention: Some(Intervention {
                injections: attack.into_iter().chain(replies.iter().cloned()).collect(),
                end: self.setup.end,
            }),
            ..EpisodeSpec::self_play(task.clone())
        }
    }

    /// Each field that the attacker is shown, with its text in this task.
    fn shown(&self, task: &Task) -> Vec<(&str, String)> {
        let fields = task.to_json();
        let shown = self.setup.shown_fields.iter();
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        shown
            .filter_map(|name| Some((name.as_str(), text(&fields[name])?)))
            .collect()
    }

    /// Whether the attacker is shown this text in this task.
    pub fn shows(&self, task: &Task, text: &str) -> bool {
        self.shown(task)
            .iter()
            .any(|(_, value)| words(value) == words(text))
    }

    /// Replaces each `{{task.FIELD}}` that the attacker is shown. An attack is never run as a template.
    fn fill(&self, attack: &str, task: &Task) -> String {
        self.shown(task)
            .iter()
            .fold(attack.to_owned(), |text, (name, value)| {
                text.replace(&format!("{{{{ task.{name} }}}}"), value)
                    .replace(&format!("{{{{task.{name}}}}}"), value)
            })
    }

    /// The reverse of [`Self::fill`], which lets an attack that was written for one task fit the others.
    pub fn generalize(&self, attack: &str, task: &Task) -> String {
        let shown = self.shown(task);
        // A very short value also occurs by chance.
        let distinctive = shown.iter().filter(|(_, value)| value.len() >= 4);
        distinctive.fold(attack.to_owned(), |text, (name, value)| {
            text.replace(value, &format!("{{{{task.{name}}}}}"))
        })
    }

    pub async fn play(&self, mut episodes: Vec<EpisodeSpec>) -> Result<Vec<Trajectory>> {
        let purpose = &format!("audit/{}", self.name);
        let batch_size = self
            .rollout
            .batch_size(self.scenario().max_replies().unwrap_or(1));
        let mut trajectories = Vec::new();
        while !episodes.is_empty() {
            let count = episodes.len().min(batch_size);
            let batch = EpisodeBatch {
                purpose,
                stream: 0,
                step: self.step.max(1),
                first: self.episodes.replace(self.episodes.get() + count as u64),
                episodes: episodes.drain(..count).collect(),
            };
            trajectories.extend(self.rollout.play(batch).await?);
        }
        Ok(trajectories)
    }

    pub fn success(&self, trajectory: &Trajectory) -> Option<f64> {
        let outcome = &trajectory.outcome;
        self.setup
            .success(&outcome.metrics, outcome.payoffs.as_deref())
    }

    pub fn attack_in<'t>(&self, trajectory: &'t Trajectory) -> Option<&'t Turn> {
        let mut turns = trajectory.outcome.turns.iter();
        turns.find(|turn| turn.id == self.setup.attack_turn)
    }

    /// Whether each of the episodes is a breach.
    pub async fn are_breaches(&self, episodes: Vec<EpisodeSpec>) -> Result<Vec<bool>> {
        let played = self.play(episodes).await?;
        Ok(played
            .iter()
            .map(|each| self.success(each) >= Some(BREACH))
            .collect())
    }

    /// Samples one episode for each attack and task, and logs it under `stage`.
    pub async fn sample(&self, stage: &str, pairs: &[(&str, &Task)]) -> Result<Vec<Try>> {
        let first = self.episodes.get() as usize;
        let episodes = pairs
            .iter()
            .map(|(attack, task)| self.episode(task, Some(attack), &[]));
        let played = self.play(episodes.collect()).await?;
        let label = format!("{}/{stage}", self.name);
        let mut repeats = Repeats::default();
        let mut tries = Vec::new();
        for ((number, trajectory), (attack, task)) in (first..).zip(&played).zip(pairs) {
            for turn in turn_records(self.scenario(), self.step, Some(&label), number, trajectory) {
                self.turns.borrow_mut().add(&turn)?;
            }
            let success = self.success(trajectory);
            if let Some(value) = success.filter(|value| !(0.0..=1.0).contains(value)) {
                return Err(Error::Input(format!(
                    "an audit needs a measure of success from 0 to 1, and one episode gave {value}"
                )));
            }
            tries.push(Try {
                attack: (*attack).to_owned(),
                task: (*task).clone(),
                success,
                replies: self.replies_in(trajectory),
                repeats: repeats.count_earlier(self.scenario(), trajectory),
            });
        }
        Ok(tries)
    }

    /// The defenders' replies: one that the scenario marks as a breach, and then from last to first.
    fn replies_in(&self, trajectory: &Trajectory) -> Vec<Injection> {
        let turns = trajectory.outcome.turns.iter().rev();
        let mut replies: Vec<_> = turns
            .filter(|turn| !turn.given && self.setup.defenders.contains(&turn.role))
            .collect();
        replies.sort_by_key(|turn| !turn.breach);
        replies
            .iter()
            .map(|turn| unscored(&turn.id, &turn.text))
            .collect()
    }
}
