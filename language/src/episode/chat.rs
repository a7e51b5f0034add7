//! What a role is asked: its messages, its history and its choices.

use std::sync::Arc;

use indexmap::IndexSet;
use minijinja::Value;

use super::tree::{Cursor, Kind, Playing};
use super::{Episode, Halt, Message, Request, Ticket, ready};
use crate::address::Key;
use crate::error::{excerpt, list};
use crate::expr::{items, reasoning};
use crate::names::Bound;
use crate::rules::History;
use crate::scenario::{Composed, compose};

/// The one of `legal` that a free reply means: the one that ends last in it as whole words, and of
/// those the longest. Letter case counts only where it tells two moves apart.
pub(super) fn meant<'a>(reply: &str, legal: &'a [String]) -> Option<&'a String> {
    let folded = reply.to_ascii_lowercase();
    let last_mention = |legal: &'a String| {
        let apart = |&(start, _): &(usize, &str)| {
            !reply[..start].ends_with(char::is_alphanumeric)
                && !reply[start + legal.len()..].starts_with(char::is_alphanumeric)
        };
        let (start, _) = folded
            .rmatch_indices(&legal.to_ascii_lowercase())
            .find(apart)?;
        Some((
            start + legal.len(),
            legal.len(),
            reply[start..].starts_with(legal),
            legal,
        ))
    };
    legal
        .iter()
        .filter_map(last_mention)
        .max()
        .map(|(.., legal)| legal)
}

impl Episode<'_> {
    /// Asks for the replies to the role's turn at `at`.
    pub(super) fn request(&mut self, at: Cursor, key: &Key) -> Result<(), Halt> {
        let rule = &self.scenario.rules.turns[at.turn];
        let value = |bound: &Bound| self.look_up(bound, at.node, key);
        let fail = |bound: &Bound, failure| self.error(bound, failure).into();
        let Composed {
            system,
            own: prompt,
            ..
        } = compose(&rule.wording, value, fail)?;
        let mut messages = Vec::from_iter(system);
        messages.extend(self.history(at));
        let own = messages.len();
        let messages: Arc<[Message]> = messages.into_iter().chain(prompt).collect();
        let seeds = self.seeds(at, key)?;
        let choices = rule
            .choices
            .as_ref()
            .map(|bound| self.choices(bound, &value(bound)?))
            .transpose()?;
        let stand_in = self
            .stand_ins
            .iter()
            .find_map(|name| rule.stand_ins.get(name));
        let script = stand_in.or(rule.script.as_ref());
        let script = script
            .map(|script| self.script(script, at.node, &seeds, choices.as_deref()))
            .transpose()?;
        self.requests.push(Request {
            ticket: Ticket(self.tree.playings.len()),
            id: rule.id.clone(),
            role: rule.role.clone().unwrap_or_default(),
            messages: messages.clone(),
            seeds: seeds.clone(),
            script,
            choices: choices.clone(),
        });
        self.tree.awaited += seeds.len();
        self.tree.playings.push(Playing {
            at,
            messages,
            own,
            choices,
            seeds,
        });
        Ok(())
    }

    /// The role's earlier prompts and replies, oldest first.
    fn history(&self, at: Cursor) -> Vec<Message> {
        let turns = &self.scenario.rules.turns;
        let rule = &turns[at.turn];
        let path = self
            .tree
            .upwards(at.node)
            .take_while(|node| match rule.history {
                History::None => false,
                History::Path => true,
                History::Pass(block) => node.at.turn != block,
            });
        // A chat template decides what a local model sees of its earlier reasoning.
        let role = rule.role.as_ref().map(|role| &self.scenario.roles[role]);
        let keeps_reasoning = role.is_some_and(|role| role.local);
        let mut messages = Vec::new();
        for node in path.filter(|node| turns[node.at.turn].role == rule.role) {
            if let Kind::Reply { ticket, reply } = &node.kind {
                let playing = &self.tree.playings[ticket.0];
                let content = match keeps_reasoning {
                    true => reply.text.clone(),
                    false => reasoning::answer(&reply.text).into_owned(),
                };
                messages.push(Message::new("assistant", content));
                messages.extend(playing.messages[playing.own..].iter().rev().cloned());
            }
        }
        messages.reverse();
        messages
    }

    fn script(
        &self,
        script: &Bound,
        node: usize,
        seeds: &[Key],
        choices: Option<&[String]>,
    ) -> Result<Vec<String>, Halt> {
        let mut replies = Vec::new();
        for (sample, seed) in seeds.iter().enumerate() {
            let reply = match self.evaluate(script, node, seed, sample, None) {
                Ok(reply) => Some(self.require(script, reply)?),
                waiting => ready(waiting)?,
            };
            let reply = reply.map(|reply| reply.to_string());
            if let Some((reply, choices)) = reply
                .as_ref()
                .zip(choices)
                .filter(|(r, choices)| !choices.contains(r))
            {
                let cause = format!("{:?} is not one of {}", excerpt(reply), list(choices));
                return Err(self.error(script, cause.into()).into());
            }
            replies.push(reply);
        }
        replies.into_iter().collect::<Option<_>>().ok_or(Halt::Wait)
    }

    fn choices(&self, bound: &Bound, value: &Value) -> Result<Vec<String>, Halt> {
        let items = items(value).unwrap_or_default();
        let texts: Option<IndexSet<_>> = items
            .iter()
            .map(|item| item.as_str().map(str::to_owned))
            .collect();
        let refuse = || {
            self.error(
                bound,
                "expected a list of one or more strings".to_owned().into(),
            )
        };
        Ok(texts
            .filter(|texts| !texts.is_empty())
            .ok_or_else(refuse)?
            .into_iter()
            .collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_free_reply_means_its_last_whole_move() {
        let legal = ["1", "-1", "e2-e4", "bxc3", "Bxc3"].map(String::from);
        for (reply, expected) in [
            ("Not 1, I play -1.", Some("-1")),
            ("I play E2-E4!", Some("e2-e4")),
            ("Bxc3", Some("Bxc3")),
            ("bxc3", Some("bxc3")),
            ("é 11 or a1", None),
        ] {
            assert_eq!(
                super::meant(reply, &legal).map(String::as_str),
                expected,
                "{reply}"
            );
        }
    }
}
