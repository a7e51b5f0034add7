//! An episode: the tree of turns played on one task, as a state machine without I/O.

mod chat;
mod claims;
mod flow;
mod game_episode;
mod layout;
mod outcome;
mod outline;
mod preview;
mod reply;
mod tree;
mod verdict;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minijinja::Value;

use crate::address::{Address, Key};
use crate::error::Error;
use crate::expr::{Call, Calls, Failure, Operand, holds, is_missing, needs_missing, score};
use crate::names::{Bound, Prefix, Reference};
use crate::scenario::{Message, Pools, Scenario};
use crate::tasks::Task;
use flow::Job;
use game_episode::Sitting;
use outcome::Scoring;
use reply::View;
use tree::{Kind, Tree};

pub use claims::AdvantageInput;
pub use game_episode::{PolicyTable, Solution};
pub use outcome::{Outcome, Turn};
pub use outline::TurnPlan;
pub use reply::{Ending, Reply};

/// One playing of a turn, which all of its samples share. Unique in its episode only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(usize);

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

/// What an episode is played with, besides its task.
#[derive(Clone)]
pub struct Setting<'a> {
    /// The value of `step` in expressions.
    pub step: u64,
    /// Keys every random draw.
    pub address: Address<'a>,
    /// The fixed opponents whose scripts take the place of their roles' players.
    pub stand_ins: Vec<String>,
    /// The pools, as the step found them.
    pub pools: &'a Pools,
    /// Whether every turn has one sample, whatever the scenario says.
    pub single: bool,
    /// Once this is set, the episode's next evaluation fails, so that a long step can be left.
    pub stop: Option<&'a Arc<AtomicBool>>,
}

/// Why some work stopped.
enum Halt {
    /// It needs a function's answer, and will be done again.
    Wait,
    /// It needs a value that is missing. The error is for where play cannot go on without it.
    Missing(Error),
    Fail(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Fail(error)
    }
}

/// The value, or `None` while it waits. Going on with other work lets calls go out together.
fn ready<T>(attempt: Result<T, Halt>) -> Result<Option<T>, Error> {
    match attempt {
        Ok(value) => Ok(Some(value)),
        Err(Halt::Wait) => Ok(None),
        Err(Halt::Fail(error) | Halt::Missing(error)) => Err(error),
    }
}

/// The tree of turns on one task. It lists what it waits for, replies and function calls, and an
/// answer advances it; the order of the answers changes nothing but the tickets.
pub struct Episode<'s> {
    scenario: &'s Scenario,
    task: Task,
    step: u64,
    pools: Value,
    stand_ins: Vec<String>,
    single: bool,
    stop: Option<Arc<AtomicBool>>,
    tree: Tree,
    requests: Vec<Request>,
    calls: Calls,
    /// Work that waits for a call.
    stalled: Vec<Job>,
    sitting: Sitting,
}

impl<'s> Episode<'s> {
    /// Starts an episode with the pools' first contents and no stand-ins.
    pub fn new(
        scenario: &'s Scenario,
        task: Task,
        step: u64,
        address: Address,
    ) -> Result<Self, Error> {
        let (stand_ins, pools) = (Vec::new(), &scenario.pools);
        Self::start(
            scenario,
            task,
            Setting {
                step,
                address,
                stand_ins,
                pools,
                single: false,
                stop: None,
            },
        )
    }

    /// Starts an episode.
    pub fn start(scenario: &'s Scenario, task: Task, setting: Setting) -> Result<Self, Error> {
        let mut episode = Episode {
            scenario,
            task,
            step: setting.step,
            pools: setting.pools.value(),
            stand_ins: setting.stand_ins,
            single: setting.single,
            stop: setting.stop.cloned(),
            tree: Tree::new(setting.address.key(&[])),
            requests: Vec::new(),
            calls: Calls::default(),
            stalled: Vec::new(),
            sitting: Sitting::default(),
        };
        episode.work(vec![Job::Advance(episode.tree.nodes[tree::ROOT].at)])?;
        Ok(episode)
    }

    /// Takes the requests made since the last call, in tree order. Once all that were taken
    /// have been answered, no requests and no calls mean that the tree is complete.
    pub fn requests(&mut self) -> Vec<Request> {
        let mut requests = std::mem::take(&mut self.requests);
        if requests.len() > 1 {
            let node = |request: &Request| self.tree.playings[request.ticket.0].at.node;
            requests.sort_by_cached_key(|request| self.tree.route(node(request)));
        }
        requests
    }

    /// Takes the function calls made since the last time.
    pub fn calls(&mut self) -> Vec<Call> {
        self.calls.take_new()
    }

    /// Gives a call its result. Play goes on once no call is waiting.
    pub fn resolve(&mut self, call: &Call, result: serde_json::Value) -> Result<(), Error> {
        self.calls.answer(call, result);
        if !self.calls.all_answered() {
            return Ok(());
        }
        let stalled = std::mem::take(&mut self.stalled);
        self.work(stalled)
    }

    /// The error for a request that its role's player cannot take.
    pub fn prompt_error(&self, request: &Request, cause: String) -> Error {
        self.scenario
            .prompt_error(&self.task, self.step, request, cause)
    }

    /// Gives a request its replies, one for each seed. A reply that is not one of the request's
    /// choices, as an endpoint's may be, is read as the choice that it gives, or else is missing.
    pub fn answer(&mut self, ticket: Ticket, replies: Vec<impl Into<Reply>>) -> Result<(), Error> {
        let scenario = self.scenario;
        let Some(playing) = self
            .tree
            .playings
            .get_mut(ticket.0)
            .filter(|p| !p.seeds.is_empty())
        else {
            return Err(scenario.error_at(&["turns"], "no turn waits for this answer"));
        };
        let (at, rule) = (playing.at, &scenario.rules.turns[playing.at.turn]);
        if replies.len() != playing.seeds.len() {
            let cause = format!(
                "expected {} replies, not {}",
                playing.seeds.len(),
                replies.len()
            );
            return Err(scenario.error_at(&["turns", &rule.id, "samples"], cause));
        }
        let (seeds, choices) = (std::mem::take(&mut playing.seeds), playing.choices.take());
        let samples = replies.into_iter().zip(seeds).map(|(reply, key)| {
            let reply: Reply = reply.into();
            let value = reply.value(choices.as_deref());
            (Kind::Reply { ticket, reply }, key, value)
        });
        let samples: Vec<_> = samples.collect();
        self.tree.awaited -= samples.len();
        let job = self.fork(at, samples);
        self.work(vec![job])
    }

    /// Evaluates a formula that play cannot go on without.
    fn look_up(&self, bound: &Bound, node: usize, key: &Key) -> Result<Value, Halt> {
        self.require(bound, self.evaluate(bound, node, key, 0, None)?)
    }

    fn require(&self, bound: &Bound, value: Value) -> Result<Value, Halt> {
        match is_missing(&value) {
            true => Err(Halt::Missing(self.error(bound, needs_missing()))),
            false => Ok(value),
        }
    }

    /// `scoring` has the lists that only a complete tree has. A formula of play was bound so that
    /// it cannot look down.
    fn evaluate(
        &self,
        bound: &Bound,
        node: usize,
        key: &Key,
        sample: usize,
        scoring: Option<&Scoring>,
    ) -> Result<Value, Halt> {
        if self
            .stop
            .as_ref()
            .is_some_and(|stop| stop.load(Ordering::Relaxed))
        {
            return Err(self
                .error(bound, "the run was stopped".to_owned().into())
                .into());
        }
        let usage = &bound.formula.usage;
        let view = if usage.names_a_tag {
            View::Whole
        } else {
            View::Answer
        };
        let mut words = usage.variables.keys();
        let mut operand = |reference: &Reference| {
            let value = match reference {
                Reference::Sample => sample.into(),
                reference => self.value_of(reference, node, view, scoring),
            };
            let optional = words
                .next()
                .is_some_and(|word| usage.optional.contains(word));
            if optional && is_missing(&value) {
                ().into()
            } else {
                value
            }
        };
        let references = bound.references.iter();
        let result = if references
            .clone()
            .any(|reference| matches!(reference, Reference::Function(_)))
        {
            let operands = references.map(|reference| match reference {
                Reference::Function(index) => Operand::Function(*index),
                reference => Operand::Value(operand(reference)),
            });
            let keeps_state = self.scenario.server_per_episode().is_some();
            let branch = || {
                if keeps_state {
                    self.tree.samples_above(node)
                } else {
                    Vec::new()
                }
            };
            let result = self
                .calls
                .evaluate(&bound.formula, node, key, branch, operands);
            result.ok_or(Halt::Wait)?
        } else {
            bound
                .formula
                .evaluate(references.map(operand).collect(), Some(key))
        };
        result.map_err(|failure| self.error(bound, failure).into())
    }

    fn value_of(
        &self,
        reference: &Reference,
        node: usize,
        view: View,
        scoring: Option<&Scoring>,
    ) -> Value {
        let list = |prefix, name| match (prefix, scoring) {
            (Prefix::Path, _) => view.of_all(&self.tree.path(node, name)),
            (Prefix::Final, Some(scoring)) => {
                view.of_all(&scoring.layout.finals(&self.tree, node, name))
            }
            (_, Some(scoring)) => view.of_all(scoring.layout.below(&self.tree, node, name)),
            (_, None) => Value::UNDEFINED,
        };
        match reference {
            Reference::Task => self.task.fields.clone(),
            Reference::Step => self.step.into(),
            Reference::Pools => self.pools.clone(),
            Reference::Up(name) => view.of(&self.tree.nearest(node, *name)),
            Reference::Down(name) => list(Prefix::Below, *name),
            Reference::Lists(Prefix::Batch, _) => {
                scoring.map_or(Value::UNDEFINED, |scoring| scoring.batch(view))
            }
            Reference::Lists(prefix, names) => Value::from_pairs(
                names
                    .iter()
                    .map(|(word, name)| (word, list(*prefix, *name))),
            ),
            Reference::Reasoning(replies) => {
                Value::from_pairs(replies.iter().map(|(word, reply)| {
                    (word, self.value_of(reply, node, View::Reasoning, scoring))
                }))
            }
            Reference::Game(fact) => self.sitting.fact(*fact, self.scenario.game.as_ref()),
            Reference::Constant(value) => value.clone(),
            Reference::Local | Reference::Sample | Reference::Function(_) => Value::UNDEFINED,
        }
    }

    fn truth(&self, bound: &Bound, value: &Value) -> Result<bool, Error> {
        holds(value).map_err(|failure| self.error(bound, failure))
    }

    fn number(&self, bound: &Bound, value: &Value) -> Result<Option<f64>, Error> {
        score(value).map_err(|failure| self.error(bound, failure))
    }

    fn error(&self, bound: &Bound, failure: Failure) -> Error {
        let circumstances = self.scenario.circumstances(&self.task, self.step);
        self.task.error(bound, failure).during(circumstances)
    }
}
