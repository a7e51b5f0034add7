//! What a role is asked: its messages, its history and its choices.

use std::sync::Arc;

use indexmap::IndexSet;
use minijinja::Value;

use super::tree::{Cursor, Kind, Playing};
use super::{Episode, Halt, Message, Request, Ticket, ready};
use crate::address::Key;
use crate::error::{excerpt, list};
use crate::formula::{Failure, describe, items};
use crate::names::Bound;
use crate::rules::{History, Wording};

/// The system messages, and the others. `fail` makes the error of a formula.
pub(crate) fn compose<E>(
    wording: &Wording,
    value: impl Fn(&Bound) -> Result<Value, E>,
    fail: impl Fn(&Bound, Failure) -> E,
) -> Result<[Vec<Message>; 2], E> {
    let render = |role, template: &Option<Bound>| {
        let content = template.as_ref().map(&value).transpose()?;
        Ok(content.map(|content| Message {
            role,
            content: content.to_string(),
        }))
    };
    let (mut system, mut rest) = (
        Vec::from_iter(render("system", &wording.system)?),
        Vec::new(),
    );
    if let Some(bound) = &wording.messages {
        rest = listed(&value(bound)?).map_err(|failure| fail(bound, failure))?;
        // Many chat templates take only one system message.
        if rest[0].role == "system" {
            let given = rest.remove(0);
            match system.first_mut() {
                Some(own) => own.content = format!("{}\n\n{}", own.content, given.content),
                None => system.push(given),
            }
        }
    }
    rest.extend(render("user", &wording.prompt)?);
    Ok([system, rest])
}

/// One or more `{role, content}` maps.
fn listed(value: &Value) -> Result<Vec<Message>, Failure> {
    let message = |item: Value| {
        let [role, content] = ["role", "content"].map(|key| item.get_attr(key).unwrap_or_default());
        let spelt = |known: &&str| {
            role.as_str()
                .is_some_and(|role| role.eq_ignore_ascii_case(known))
        };
        match (
            ["system", "user", "assistant"].into_iter().find(spelt),
            content.as_str(),
        ) {
            (Some(role), Some(content)) => Ok(Message {
                role,
                content: content.to_owned(),
            }),
            (Some(_), None) => Err(format!(
                "a message's `content` must be a text, not {}",
                describe(&content)
            )),
            _ => Err(format!(
                "a message's `role` must be system, user or assistant, not {}",
                describe(&role)
            )),
        }
    };
    let messages = items(value)?
        .into_iter()
        .map(message)
        .collect::<Result<Vec<_>, _>>()?;
    if messages.is_empty() {
        return Err("the list of messages is empty".to_owned().into());
    }
    Ok(messages)
}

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
        let [mut messages, prompt] = compose(&rule.wording, value, |bound, failure| {
            self.error(bound, failure).into()
        })?;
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
        let mut messages = Vec::new();
        for node in path.filter(|node| turns[node.at.turn].role == rule.role) {
            if let Kind::Reply { ticket, text } = &node.kind {
                let playing = &self.tree.playings[ticket.0];
                messages.push(Message {
                    role: "assistant",
                    content: text.clone(),
                });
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
            let reply = ready(self.evaluate(script, node, seed, sample, |_, _| Value::UNDEFINED))?;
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
