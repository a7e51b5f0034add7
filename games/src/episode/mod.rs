//! An episode: the tree of turns played on one task, as a state machine without I/O.

mod chat;
mod claims;
mod flow;
mod layout;
mod outcome;
mod sitting;
mod tree;

use std::sync::Arc;

use minijinja::Value;

use crate::address::{Address, Key};
use crate::error::Error;
use crate::formula::{Call, Calls, Failure, score};
use crate::names::{Bound, Name, Prefix, Reference};
use crate::scenario::{Pools, Scenario};
use crate::tasks::Task;
use flow::Job;
use sitting::Sitting;
use tree::{Kind, Tree};

pub(crate) use chat::compose;
pub use claims::Claim;
pub use outcome::{Outcome, Turn};
pub use sitting::{PolicyTable, Solution};

/// One playing of a turn, which all of its samples share. Unique in its episode only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(usize);

/// One message of a chat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// `"system"`, `"user"` or `"assistant"`.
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
}

/// Why some work stopped.
enum Halt {
    /// It needs a function's answer, and will be done again.
    Wait,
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
        Err(Halt::Fail(error)) => Err(error),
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
        requests.sort_by_cached_key(|request| {
            self.tree
                .route(self.tree.playings[request.ticket.0].at.node)
        });
        requests
    }

    /// Takes the function calls made since the last time.
    pub fn calls(&mut self) -> Vec<Call> {
        self.calls.take_new()
    }

    /// Gives calls their results.
    pub fn resolve(
        &mut self,
        results: impl IntoIterator<Item = (Call, serde_json::Value)>,
    ) -> Result<(), Error> {
        for (call, result) in results {
            self.calls.answer(call, result);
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
    /// choices, as an endpoint's may be, is read as the choice that it names, or else as `none`.
    pub fn answer(&mut self, ticket: Ticket, replies: Vec<String>) -> Result<(), Error> {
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
        let samples = replies.into_iter().zip(seeds).map(|(text, key)| {
            let value = match &choices {
                Some(choices) if !choices.contains(&text) => chat::meant(&text, choices).into(),
                _ => text.as_str().into(),
            };
            (Kind::Reply { ticket, text }, key, value)
        });
        let samples: Vec<_> = samples.collect();
        self.tree.awaited -= samples.len();
        let job = self.fork(at, samples);
        self.work(vec![job])
    }

    /// Evaluates a formula of play, which was bound so that it cannot look down.
    fn look_up(&self, bound: &Bound, node: usize, key: &Key) -> Result<Value, Halt> {
        self.evaluate(bound, node, key, 0, |_, _| Value::UNDEFINED)
    }

    /// `around` gives the lists that only a complete tree has.
    fn evaluate(
        &self,
        bound: &Bound,
        node: usize,
        key: &Key,
        sample: usize,
        around: impl Fn(Prefix, Name) -> Value,
    ) -> Result<Value, Halt> {
        let list = |prefix, name| match prefix {
            Prefix::Path => self.tree.path(node, name),
            _ => around(prefix, name),
        };
        let values = bound.references.iter().map(|reference| match *reference {
            Reference::Task => self.task.fields.clone(),
            Reference::Step => self.step.into(),
            Reference::Sample => sample.into(),
            Reference::Pools => self.pools.clone(),
            Reference::Up(name) => self.tree.nearest(node, name),
            Reference::Down(name) => list(Prefix::Below, name),
            Reference::Lists(prefix, ref names) => Value::from_pairs(
                names
                    .iter()
                    .map(|(word, name)| (word.as_str(), list(prefix, *name))),
            ),
            Reference::Function(index) => self.calls.function(index),
            Reference::Game(fact) => self.sitting.fact(fact, self.scenario.game.as_ref()),
            Reference::Constant(ref value) => value.clone(),
            Reference::Local => Value::UNDEFINED,
        });
        let value = bound.formula.evaluate(values.collect(), Some(key));
        value.map_err(|failure| match failure.waiting {
            true => Halt::Wait,
            false => self.error(bound, failure).into(),
        })
    }

    fn number(&self, bound: &Bound, value: &Value) -> Result<Option<f64>, Error> {
        score(value).map_err(|failure| self.error(bound, failure))
    }

    fn error(&self, bound: &Bound, failure: Failure) -> Error {
        let circumstances = self.scenario.circumstances(&self.task, self.step);
        self.task.error(bound, failure).during(circumstances)
    }
}
