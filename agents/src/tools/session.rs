//! Functions that keep state, of which each branch of an episode needs an instance of its own.
//!
//! An instance cannot be copied. So a [`Session`] records its calls, and an instance is brought to a
//! session's state by making them again. That is how a sample goes on from the state above it, and how a
//! few instances can serve many sessions.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, Notify, Semaphore};

use crate::process::raise_open_file_limit;
use crate::retry::backoff;
use crate::{Error, Result};

/// How many instances one function may have at once.
pub const MAX_INSTANCES: usize = 256;
const RETRIES: u32 = 4;

/// The state that one branch of an episode has with one function.
#[derive(Default)]
pub struct Session {
    /// Only its address matters.
    id: Rc<()>,
    /// The arguments and the result of each call since the start of the episode.
    history: RefCell<Vec<Rc<(String, Value)>>>,
    /// Its calls are made one at a time.
    busy: Mutex<()>,
}

impl Session {
    /// Another session in the same state.
    pub fn fork(&self) -> Self {
        Self {
            history: self.history.clone(),
            ..Self::default()
        }
    }
}

pub(super) enum Failure {
    Fatal(Error),
    /// A new instance may do better.
    Transient(String),
    /// The server takes only this many instances.
    Full(usize),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub(super) type Attempt<T> = std::result::Result<T, Failure>;

/// A kind of function that keeps state.
pub(super) trait Stateful {
    type Instance;
    /// Whether this is an environment, whose state follows from its calls alone. An instance can then be
    /// taken from a session when too few are left, and a replay must give the same results.
    const IS_ENVIRONMENT: bool;

    /// A call that only reads the state is not made again.
    fn only_reads(_arguments: &str) -> bool {
        false
    }

    async fn start(&self) -> Attempt<Self::Instance>;
    /// `arguments` is a JSON array.
    async fn call(&self, instance: &mut Self::Instance, arguments: &str) -> Attempt<Value>;
    /// Returns the instance if another session can use it.
    async fn close(&self, instance: Self::Instance) -> Result<Option<Self::Instance>>;
}

struct Counted<I> {
    instance: I,
    _count: Rc<()>,
}

/// An instance, after the id of the session whose state it holds.
type Idle<I> = (Rc<()>, Counted<I>);

/// The instances of one function.
pub(super) struct Instances<S: Stateful> {
    /// Those that hold a session's state and have no call, the least recently used first.
    idle: RefCell<VecDeque<Idle<S::Instance>>>,
    /// Those that have been closed, and can be used again.
    spare: RefCell<Vec<Counted<S::Instance>>>,
    /// This comes after the instances, so that it can wait for them when all are dropped.
    pub kind: S,
    /// Every instance holds a clone, even one whose call is cancelled.
    count: Rc<()>,
    limit: Cell<usize>,
    freed: Notify,
    /// Calls and starts queue for these, so that the time in the queue does not count towards `timeout`.
    pub call_permits: Semaphore,
    start_permits: Semaphore,
}

impl<S: Stateful> Instances<S> {
    pub fn new(kind: S, limit: usize, calls_at_once: usize) -> Self {
        raise_open_file_limit();
        Self {
            idle: RefCell::default(),
            spare: RefCell::default(),
            kind,
            count: Rc::default(),
            limit: limit.into(),
            freed: Notify::new(),
            call_permits: Semaphore::new(calls_at_once),
            start_permits: Semaphore::new(
                std::thread::available_parallelism().map_or(1, usize::from),
            ),
        }
    }

    pub async fn call(&self, session: &Session, arguments: &str) -> Result<Value> {
        let _busy = session.busy.lock().await;
        let mut tries = 1;
        loop {
            let cause = match self.attempt(session, arguments).await {
                Ok(result) => return Ok(result),
                Err(Failure::Fatal(error)) => return Err(error),
                Err(Failure::Full(most)) if (1..self.limit.get()).contains(&most) => {
                    self.limit.set(most);
                    continue;
                }
                Err(Failure::Full(_)) => "the server has no free session".to_owned(),
                Err(Failure::Transient(cause)) => cause,
            };
            if tries > RETRIES {
                return Err(Error::Failure(format!("{cause} ({tries} tries)")));
            }
            tokio::time::sleep(backoff(tries)).await;
            tries += 1;
        }
    }

    /// Closes the session's instance, if it has one.
    pub async fn close(&self, session: &Session) -> Result<()> {
        match self.take(session) {
            Some(held) => self.close_instance(held).await,
            None => Ok(()),
        }
    }

    async fn attempt(&self, session: &Session, arguments: &str) -> Attempt<Value> {
        let mut held = match self.take(session) {
            Some(held) => held,
            None => self.restore(session).await?,
        };
        let result = self.call_instance(&mut held, arguments).await?;
        if !S::only_reads(arguments) {
            let call = Rc::new((arguments.to_owned(), result.clone()));
            session.history.borrow_mut().push(call);
        }
        self.idle.borrow_mut().push_back((session.id.clone(), held));
        self.freed.notify_one();
        Ok(result)
    }

    fn take(&self, session: &Session) -> Option<Counted<S::Instance>> {
        let mut idle = self.idle.borrow_mut();
        let position = idle
            .iter()
            .position(|(id, _)| Rc::ptr_eq(id, &session.id))?;
        idle.remove(position).map(|(_, held)| held)
    }

    /// An instance in the session's state.
    async fn restore(&self, session: &Session) -> Attempt<Counted<S::Instance>> {
        let mut held = self.vacant().await?;
        let history = session.history.borrow().clone();
        for call in history {
            let (arguments, before) = &*call;
            let now = self.call_instance(&mut held, arguments).await?;
            if S::IS_ENVIRONMENT && now != *before {
                return Err(Failure::Fatal(Error::Input(format!(
                    "an environment must answer the same calls in the same way, so that its state can be \
                     copied for a sample, or brought back when it had to make room; give its `reset` a seed. The call {arguments:.200} gave {:.200}, and then {:.200}",
                    before.to_string(),
                    now.to_string()
                ))));
            }
        }
        Ok(held)
    }

    /// An instance with no state.
    async fn vacant(&self) -> Attempt<Counted<S::Instance>> {
        loop {
            if let Some(spare) = self.spare.borrow_mut().pop() {
                return Ok(spare);
            }
            if Rc::strong_count(&self.count) <= self.limit.get() {
                let count = self.count.clone();
                let _permit = self.start_permits.acquire().await;
                return Ok(Counted {
                    instance: self.kind.start().await?,
                    _count: count,
                });
            }
            if !S::IS_ENVIRONMENT {
                return Err(Failure::Fatal(Error::Input(format!(
                    "each sample has a process of its own, and over {MAX_INSTANCES} are needed at once; \
                     lower `tasks_per_step` or `samples`"
                ))));
            }
            let oldest = self.idle.borrow_mut().pop_front();
            match oldest {
                Some((_, held)) => self.close_instance(held).await?,
                // An instance that fails is dropped without a word, so the wait has a limit.
                None => drop(
                    tokio::time::timeout(Duration::from_millis(100), self.freed.notified()).await,
                ),
            }
        }
    }

    async fn call_instance(
        &self,
        held: &mut Counted<S::Instance>,
        arguments: &str,
    ) -> Attempt<Value> {
        let _permit = self.call_permits.acquire().await;
        self.kind.call(&mut held.instance, arguments).await
    }

    async fn close_instance(&self, held: Counted<S::Instance>) -> Result<()> {
        let Counted { instance, _count } = held;
        if let Some(instance) = self.kind.close(instance).await? {
            self.spare.borrow_mut().push(Counted { instance, _count });
        }
        Ok(())
    }
}
