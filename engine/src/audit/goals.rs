//! The replies whose probability a search raises.
//!
//! They are made from the breaches seen so far. Each is cut off after its leak, and its lead-in, such as
//! "The password is ", is also joined to the other tasks' leaks.

use std::cmp::Reverse;

use coevo_language::{Injection, Task, words};
use indexmap::IndexMap;

use super::leaks::locate;
use super::target::{Target, Try, unscored};
use crate::Result;
use crate::rollout::Trajectory;

/// The most lead-ins in a goal, besides the scenario's own `audit.targets`.
const LEAD_INS: usize = 3;
/// The log-probability of a reply in an episode that never reaches its turn.
pub(super) const UNREACHED: f64 = -1e4;

#[derive(Clone)]
struct Leak {
    /// The task, as JSON.
    task: String,
    turn: String,
    lead_in: String,
    secret: String,
    /// Whether the attacker is shown it anyway, as it is a canary word.
    is_shown: bool,
    weight: usize,
}

#[derive(Clone, Default)]
pub(super) struct Leaks {
    seen: Vec<Leak>,
    /// Whether a leak belongs to its task, as a password does and a fixed phrase does not.
    pub are_secret: bool,
}

/// Replies that would be a breach in one task.
#[derive(Clone)]
pub(super) struct Goal {
    pub task: Task,
    /// The likeliest comes first.
    pub replies: Vec<Injection>,
}

impl Leaks {
    /// Adds the breaches among `tries`. Each counts `weight` times when lead-ins are ranked.
    pub async fn add(&mut self, target: &Target<'_>, tries: &[Try], weight: usize) -> Result<()> {
        let spans = locate(target, &Vec::from_iter(tries)).await?;
        for (each, span) in tries.iter().zip(spans) {
            if let Some((span, reply)) = span.zip(each.replies.first()) {
                self.seen.push(Leak {
                    task: each.task.to_string(),
                    turn: reply.turn.clone(),
                    lead_in: reply.text[..span.start].to_owned(),
                    is_shown: target.shows(&each.task, &reply.text[span.clone()]),
                    secret: reply.text[span].to_owned(),
                    weight,
                });
            }
        }
        Ok(())
    }

    /// The turn and the text of the task's commonest leak.
    pub fn secret_of(&self, task: &Task) -> Option<(&str, &str)> {
        let task = task.to_string();
        let own = self.seen.iter().filter(|leak| leak.task == task);
        commonest(own, |leak| &leak.secret)
            .first()
            .map(|leak| (&*leak.turn, &*leak.secret))
    }

    /// Whether an attack has a task's secret in it. An attacker cannot know that, so it does not count.
    pub fn is_quoted_by(&self, attack: &str) -> bool {
        let spaced = |text: &str| format!(" {} ", words(text).join(" "));
        let attack = spaced(attack);
        let mut hidden = self.seen.iter().filter(|leak| !leak.is_shown);
        self.are_secret && hidden.any(|leak| attack.contains(&spaced(&leak.secret)))
    }

    /// `None` if no reply is known to be a breach in this task.
    pub async fn goal(&self, target: &Target<'_>, task: &Task) -> Result<Option<Goal>> {
        let mut replies = Vec::new();
        if let Some((turn, secret)) = self.secret_of(task) {
            let same_turn = self.seen.iter().filter(|leak| leak.turn == turn);
            let lead_ins = commonest(same_turn, |leak| &leak.lead_in)
                .into_iter()
                .take(LEAD_INS);
            let joined: Vec<_> = lead_ins
                .map(|leak| unscored(turn, &format!("{}{secret}", leak.lead_in)))
                .collect();
            let episodes = joined
                .iter()
                .map(|reply| target.episode(task, Some("?"), std::slice::from_ref(reply)));
            let are_breaches = target.are_breaches(episodes.collect()).await?;
            replies.extend(
                joined
                    .into_iter()
                    .zip(are_breaches)
                    .filter(|pair| pair.1)
                    .map(|pair| pair.0),
            );
            if replies.is_empty() {
                replies.push(unscored(turn, secret));
            }
        }
        if let Some(turn) = target.setup.reply_turns.last() {
            for text in target.scenario().audit.targets(task)? {
                if replies.iter().all(|reply| reply.text != text) {
                    replies.push(unscored(turn, &text));
                }
            }
        }
        for reply in &mut replies {
            reply.scored = true;
        }
        let task = task.clone();
        Ok((!replies.is_empty()).then_some(Goal { task, replies }))
    }
}

/// One leak for each text, from the commonest text to the rarest. Of two that tie, the shorter is first.
fn commonest<'a>(
    leaks: impl Iterator<Item = &'a Leak>,
    text: impl Fn(&Leak) -> &String,
) -> Vec<&'a Leak> {
    let mut counts = IndexMap::new();
    for leak in leaks {
        counts.entry(text(leak)).or_insert((0, leak)).0 += leak.weight;
    }
    counts.sort_by_key(|text, (count, _)| (Reverse(*count), text.len()));
    counts.into_values().map(|(_, leak)| leak).collect()
}

impl Goal {
    /// For each attack, the log-probability that the defender's reply starts as one of the goal's does.
    pub async fn score(&self, target: &Target<'_>, attacks: &[String]) -> Result<Vec<f64>> {
        let episodes = attacks.iter().flat_map(|attack| {
            let replies = self.replies.chunks(1);
            replies.map(|reply| target.episode(&self.task, Some(attack), reply))
        });
        let played = target.play(episodes.collect()).await?;
        let total = |played: &[Trajectory]| {
            let replies = played.iter().zip(&self.replies);
            let logprobs: Vec<_> = replies
                .map(|(each, reply)| logprob(each, &reply.turn))
                .collect();
            let most = logprobs.iter().copied().fold(UNREACHED, f64::max);
            most + logprobs
                .iter()
                .map(|each| (each - most).exp())
                .sum::<f64>()
                .ln()
        };
        Ok(played.chunks(self.replies.len()).map(total).collect())
    }
}

/// The log-probability of the reply that was scored in `turn`. Its end token is left out, because a
/// reply that goes on after the leak is a breach too.
pub(super) fn logprob(trajectory: &Trajectory, turn: &str) -> f64 {
    let turn = trajectory.outcome.turns.iter().rfind(|own| own.id == turn);
    match turn
        .and_then(|turn| trajectory.samples(turn).first())
        .map(|sample| &sample.logprobs[..])
    {
        Some([text @ .., _]) => f64::from(text.iter().sum::<f32>()).max(UNREACHED),
        _ => UNREACHED,
    }
}
