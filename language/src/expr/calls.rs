//! Calls to the scenario's own functions, from formulas that can do no I/O.
//!
//! A call without an answer is noted, and stops its formula. The formula is evaluated again once
//! the answer is in, and its nth call then gets the nth answer. So each call is made once, and
//! shares its answer with no other. When the formula has its value, the answers are dropped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::Rest;
use minijinja::{Error, Value};

use super::functions::invalid;
use super::{Failure, Formula, from_json, require_usable};
use crate::address::Key;

/// Far more than any scenario needs; a formula that makes this many is evaluated this many times.
const MOST_CALLS: usize = 100_000;

/// A call that an episode waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function's index in the scenario.
    pub function: usize,
    /// A JSON array, on one line.
    pub arguments: String,
    /// The samples that it was made under, outermost first. Empty unless some function keeps state.
    pub branch: Vec<usize>,
    /// The evaluation that made it.
    evaluation: usize,
}

/// What a variable of a formula stands for.
pub(crate) enum Operand {
    Value(Value),
    /// The scenario's function with this index.
    Function(usize),
}

/// An episode's evaluations of formulas that call functions.
#[derive(Default)]
pub(crate) struct Calls(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    /// By the formula's address, the node and the random stream, which tell evaluations apart.
    numbers: HashMap<(usize, usize, Key), usize>,
    evaluations: Vec<Evaluation>,
    new: Vec<Call>,
    made: usize,
    unanswered: usize,
}

enum Evaluation {
    Waiting(Attempt),
    Done(Result<Value, Failure>),
}

struct Attempt {
    formula: Arc<Formula>,
    values: Vec<Value>,
    stream: Key,
    branch: Vec<usize>,
    replay: Arc<Mutex<Replay>>,
}

#[derive(Default)]
struct Replay {
    answers: Vec<Value>,
    /// The calls so far in this evaluation.
    used: usize,
    /// The function and the arguments of the first call that has no answer.
    wanted: Option<(usize, String)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The function with this index, as a formula calls it.
fn function(function: usize, replay: Arc<Mutex<Replay>>) -> Value {
    Value::from_function(move |arguments: Rest<Value>| -> Result<Value, Error> {
        let mut replay = lock(&replay);
        if let Some(answer) = replay.answers.get(replay.used).cloned() {
            replay.used += 1;
            return Ok(answer);
        }
        let arguments = Value::from(arguments.0);
        require_usable(&arguments).map_err(|error| {
            let cause = error.detail().unwrap_or_default();
            invalid(cause.replace("the result", "an argument"))
        })?;
        let arguments = serde_json::to_string(&arguments).map_err(|e| invalid(e.to_string()))?;
        replay.wanted = Some((function, arguments));
        Err(invalid("no answer yet"))
    })
}

impl Ledger {
    fn attempt(&mut self, evaluation: usize) {
        let Evaluation::Waiting(attempt) = &self.evaluations[evaluation] else {
            return;
        };
        lock(&attempt.replay).used = 0;
        let result = attempt
            .formula
            .evaluate(attempt.values.clone(), Some(&attempt.stream));
        let wanted = lock(&attempt.replay).wanted.take();
        self.evaluations[evaluation] = Evaluation::Done(match wanted {
            Some(_) if self.made == MOST_CALLS => {
                Err(format!("an episode can make {MOST_CALLS} calls").into())
            }
            Some((function, arguments)) => {
                self.made += 1;
                self.unanswered += 1;
                return self.new.push(Call {
                    function,
                    arguments,
                    branch: attempt.branch.clone(),
                    evaluation,
                });
            }
            None => result,
        });
    }
}

impl Calls {
    /// The formula's value at a node, or `None` while it waits for an answer.
    pub(crate) fn evaluate(
        &self,
        formula: &Arc<Formula>,
        node: usize,
        stream: &Key,
        branch: impl FnOnce() -> Vec<usize>,
        operands: impl Iterator<Item = Operand>,
    ) -> Option<Result<Value, Failure>> {
        let mut ledger = lock(&self.0);
        let next = ledger.evaluations.len();
        let place = (Arc::as_ptr(formula).addr(), node, *stream);
        let number = *ledger.numbers.entry(place).or_insert(next);
        if number == next {
            let replay = Arc::<Mutex<Replay>>::default();
            let values = operands.map(|operand| match operand {
                Operand::Value(value) => value,
                Operand::Function(index) => function(index, replay.clone()),
            });
            ledger.evaluations.push(Evaluation::Waiting(Attempt {
                formula: formula.clone(),
                values: values.collect(),
                stream: *stream,
                branch: branch(),
                replay,
            }));
            ledger.attempt(number);
        }
        match &ledger.evaluations[number] {
            Evaluation::Waiting(_) => None,
            Evaluation::Done(result) => Some(result.clone()),
        }
    }

    pub(crate) fn take_new(&self) -> Vec<Call> {
        std::mem::take(&mut lock(&self.0).new)
    }

    pub(crate) fn answer(&self, call: &Call, answer: serde_json::Value) {
        let mut ledger = lock(&self.0);
        if let Evaluation::Waiting(attempt) = &ledger.evaluations[call.evaluation] {
            lock(&attempt.replay).answers.push(from_json(answer));
            ledger.unanswered -= 1;
            ledger.attempt(call.evaluation);
        }
    }

    pub(crate) fn all_answered(&self) -> bool {
        lock(&self.0).unanswered == 0
    }
}
