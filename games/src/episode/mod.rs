//! An episode: the tree of turns played on one task, as a state machine without I/O.

mod claims;
mod outcome;
mod sitting;
mod tree;

use std::sync::Arc;

use indexmap::IndexSet;
use minijinja::Value;
use minijinja::value::ValueKind;

use crate::address::{Address, Key, descend};
use crate::error::{Error, excerpt, list};
use crate::formula::Failure;
use crate::names::{Bound, Name, Reference};
use crate::rules::TurnRule;
use crate::scenario::Scenario;
use crate::tasks::Task;
use sitting::Sitting;
use tree::{Playing, Point, Tree};

pub use claims::Claim;
pub use outcome::{Outcome, Turn};
pub use sitting::{PolicyTable, Solution};

/// One playing of a turn, which all of its samples share. Unique in its episode only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(usize);

/// One message of a chat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// `"system"` or `"user"`.
    pub role: &'static str,
    /// The rendered text.
    pub content: String,
}

/// Replies that an episode waits for.
#[derive(Clone, Debug)]
pub struct Request {
    /// What to pass to [`Episode::answer`].
    pub ticket: Ticket,
    /// The turn's id.
    pub id: String,
    /// The role that is asked.
    pub role: String,
    /// All that the role sees. A scripted turn may have no messages.
    pub messages: Arc<[Message]>,
    /// One for each sample, keyed by the sample's path in the tree.
    pub seeds: Vec<[u8; 32]>,
    /// A scripted role's reply for each sample.
    pub script: Option<Vec<String>>,
    /// The only replies that are allowed: one or more, all different.
    pub choices: Option<Vec<String>>,
}

/// The tree of turns on one task. It lists what it waits for, and an answer advances it; the
/// order of the answers changes nothing but the tickets.
pub struct Episode<'s> {
    scenario: &'s Scenario,
    task: Task,
    step: u64,
    tree: Tree,
    requests: Vec<Request>,
    /// The fixed opponents that play in it.
    stand_ins: Vec<String>,
    sitting: Sitting,
    /// What `batch` is, once the step's trees are complete.
    batch: Value,
}

impl<'s> Episode<'s> {
    /// Starts an episode. `step` is the value that expressions see; every random draw is keyed
    /// by `address`.
    pub fn new(
        scenario: &'s Scenario,
        task: Task,
        step: u64,
        address: Address,
    ) -> Result<Self, Error> {
        Self::with_stand_ins(scenario, task, step, address, Vec::new())
    }

    /// The same, with the scripts of the named fixed opponents in place of their roles' players.
    pub fn with_stand_ins(
        scenario: &'s Scenario,
        task: Task,
        step: u64,
        address: Address,
        stand_ins: Vec<String>,
    ) -> Result<Self, Error> {
        let mut episode = Episode {
            stand_ins,
            sitting: Sitting::default(),
            batch: Value::UNDEFINED,
            scenario,
            task,
            step,
            tree: Tree::new(address.key(&[])),
            requests: Vec::new(),
        };
        episode.advance(None, 0)?;
        Ok(episode)
    }

    /// Takes the requests made since the last call, in tree order. Once all that were taken
    /// have been answered, none means that the tree is complete.
    pub fn requests(&mut self) -> Vec<Request> {
        let mut requests = std::mem::take(&mut self.requests);
        requests.sort_by_cached_key(|request| self.tree.route(request.ticket));
        requests
    }

    /// The error for a request that its role's player cannot take.
    pub fn prompt_error(&self, request: &Request, cause: String) -> Error {
        self.scenario
            .prompt_error(&self.task, self.step, request, cause)
    }

    /// Gives a request its replies, one for each seed.
    pub fn answer(&mut self, ticket: Ticket, replies: Vec<String>) -> Result<(), Error> {
        let scenario = self.scenario;
        let playing = self.tree.playing(ticket).filter(|p| p.nodes.is_empty());
        let Some(&Playing { turn, .. }) = playing else {
            return Err(scenario.error_at(&["turns"], "no turn waits for this answer"));
        };
        let rule = &scenario.rules.turns[turn];
        if replies.len() != rule.samples {
            let cause = format!("expected {} replies, not {}", rule.samples, replies.len());
            return Err(scenario.error_at(&["turns", &rule.id, "samples"], cause));
        }
        for node in self.tree.grow(ticket, rule.name, replies) {
            for (name, formula) in &rule.lets {
                let value = self.look_up(formula, Some(node), self.tree.key(Some(node)))?;
                self.tree.bind(node, *name, value);
            }
            self.advance(Some(node), turn + 1)?;
        }
        Ok(())
    }

    /// Requests the first turn from `next` on that is played under `parent`, if there is one.
    fn advance(&mut self, parent: Point, next: usize) -> Result<(), Error> {
        let scenario = self.scenario;
        if let Some(seating) = &scenario.game {
            return self.advance_game(seating, parent);
        }
        for (turn, rule) in scenario.rules.turns.iter().enumerate().skip(next) {
            let key = descend(self.tree.key(parent), &rule.id, 0);
            let played = match &rule.when {
                Some(when) => self.look_up(when, parent, &key)?.is_true(),
                None => true,
            };
            if played {
                return self.request(parent, turn, rule, &key);
            }
        }
        Ok(())
    }

    fn request(
        &mut self,
        parent: Point,
        turn: usize,
        rule: &TurnRule,
        key: &Key,
    ) -> Result<(), Error> {
        let render = |template, key| Ok(self.look_up(template, parent, key)?.to_string());
        let mut messages = Vec::new();
        for (role, template) in [("system", &rule.system), ("user", &rule.prompt)] {
            if let Some(template) = template {
                let content = render(template, key)?;
                messages.push(Message { role, content });
            }
        }
        let messages: Arc<[Message]> = messages.into();
        let samples = 0..rule.samples as u64;
        let seeds: Vec<Key> = samples.map(|sample| descend(key, "", sample)).collect();
        let choices = rule
            .choices
            .as_ref()
            .map(|bound| self.choices(bound, parent, key));
        let choices = choices.transpose()?;
        let stand_in = self
            .stand_ins
            .iter()
            .find_map(|name| rule.stand_ins.get(name));
        let script = stand_in.or(rule.script.as_ref()).map(|script| {
            let reply = |seed| match (render(script, seed)?, &choices) {
                (reply, Some(choices)) if !choices.contains(&reply) => {
                    let cause = format!("{:?} is not one of {}", excerpt(&reply), list(choices));
                    Err(self.error(script, cause.into()))
                }
                (reply, _) => Ok(reply),
            };
            seeds.iter().map(reply).collect::<Result<_, Error>>()
        });
        let script = script.transpose()?;
        self.requests.push(Request {
            ticket: self
                .tree
                .open(parent, turn, messages.clone(), seeds.clone()),
            id: rule.id.clone(),
            role: rule.role.clone(),
            messages,
            seeds,
            script,
            choices,
        });
        Ok(())
    }

    fn choices(&self, bound: &Bound, parent: Point, key: &Key) -> Result<Vec<String>, Error> {
        let value = self.look_up(bound, parent, key)?;
        let listed = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
        let items = value
            .try_iter()
            .ok()
            .filter(|_| listed)
            .into_iter()
            .flatten();
        let texts: Option<IndexSet<_>> =
            items.map(|item| item.as_str().map(str::to_owned)).collect();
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

    /// Evaluates a formula of play, which was bound so that it cannot look down.
    fn look_up(&self, bound: &Bound, point: Point, key: &Key) -> Result<Value, Error> {
        self.evaluate(bound, point, key, |_| Value::UNDEFINED)
    }

    fn evaluate(
        &self,
        bound: &Bound,
        point: Point,
        key: &Key,
        down: impl Fn(Name) -> Value,
    ) -> Result<Value, Error> {
        let values = bound.references.iter().map(|reference| match *reference {
            Reference::Task => self.task.fields.clone(),
            Reference::Step => self.step.into(),
            Reference::Up(name) => self.tree.nearest(point, name).cloned().into(),
            Reference::Down(name) => down(name),
            Reference::Batch => self.batch.clone(),
            Reference::Game(fact) => self.sitting.fact(fact, self.scenario.game.as_ref()),
            Reference::Constant(ref value) => value.clone(),
            Reference::Local => Value::UNDEFINED,
        });
        let value = bound.formula.evaluate(values.collect(), Some(key));
        value.map_err(|failure| self.error(bound, failure))
    }

    fn error(&self, bound: &Bound, mut failure: Failure) -> Error {
        let usage = &bound.formula.usage;
        if failure.undefined && bound.references.contains(&Reference::Task) {
            let present = self.task.field_names();
            let mut used = usage.fields.iter().map(|field| &field.name);
            let absent = used.find(|f| !present.contains(f) && !usage.guarded.contains(*f));
            let lack = absent.map_or(String::new(), |field| format!(" no field `{field}`, only"));
            failure.add(format_args!("this task has{lack} [{}]", list(&present)));
        }
        let circumstances = self.scenario.circumstances(&self.task, self.step);
        bound.formula.error(failure).during(circumstances)
    }
}
