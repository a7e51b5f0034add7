//! Calls to the scenario's own functions, from formulas that can do no I/O.
//!
//! When a formula reaches a call whose result is not known, the call is recorded and the evaluation
//! is abandoned. Once the result is in, the formula is evaluated again from its start, and its nth
//! call gets the nth result. Each call is therefore made once, and shares its result with no other.
//! The results are dropped when the formula has its value.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::Rest;
use minijinja::{Error, Value};

use super::formula::Formula;
use super::value::{Failure, check_result, from_json, invalid};
use crate::address::Key;

/// Far more than any scenario needs. A formula that makes n calls is evaluated n times.
const MAX_CALLS: usize = 100_000;

/// A function call that an episode waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function's index in the scenario.
    pub function: usize,
    /// The arguments as a JSON array, on one line.
    pub arguments: String,
    /// Identifies the branch of the episode that made the call, by the seed of the sample taken at each
    /// fork, outermost first. It is empty unless some function keeps state.
    pub branch: Vec<Key>,
    /// The index of the evaluation that made it.
    evaluation: usize,
}

/// What a name in a formula stands for.
pub(crate) enum Operand {
    Value(Value),
    /// The scenario's function with this index.
    Function(usize),
}

/// One episode's evaluations of formulas that call functions.
#[derive(Default)]
pub(crate) struct Calls(Mutex<CallsState>);

#[derive(Default)]
struct CallsState {
    evaluations: Vec<Evaluation>,
    /// Each evaluation's index, by its formula's address, its node and its random seed.
    indices: HashMap<(usize, usize, Key), usize>,
    /// The calls that have not been handed out yet.
    new_calls: Vec<Call>,
    total_calls: usize,
    unresolved_calls: usize,
}

enum Evaluation {
    Pending(PendingEvaluation),
    Done(Result<Value, Failure>),
}

/// All that is needed to evaluate a formula again.
struct PendingEvaluation {
    formula: Arc<Formula>,
    values: Vec<Value>,
    seed: Key,
    branch: Vec<Key>,
    log: Arc<Mutex<CallLog>>,
}

/// The calls of one evaluation, shared with the function values that its formula sees.
#[derive(Default)]
struct CallLog {
    results: Vec<Value>,
    /// How many of the results the current attempt has used.
    used: usize,
    /// The function and the arguments of the call that ended the current attempt.
    next_call: Option<(usize, String)>,
}

impl Calls {
    /// The formula's value at a node, or `None` while it waits for a call.
    pub(crate) fn evaluate(
        &self,
        formula: &Arc<Formula>,
        node: usize,
        seed: &Key,
        branch: impl FnOnce() -> Vec<Key>,
        operands: impl Iterator<Item = Operand>,
    ) -> Option<Result<Value, Failure>> {
        let mut state = lock(&self.0);
        let next_index = state.evaluations.len();
        let key = (Arc::as_ptr(formula).addr(), node, *seed);
        let index = *state.indices.entry(key).or_insert(next_index);
        if index == next_index {
            let log = Arc::<Mutex<CallLog>>::default();
            let values = operands.map(|operand| match operand {
                Operand::Value(value) => value,
                Operand::Function(function) => function_value(function, log.clone()),
            });
            state
                .evaluations
                .push(Evaluation::Pending(PendingEvaluation {
                    formula: formula.clone(),
                    values: values.collect(),
                    seed: *seed,
                    branch: branch(),
                    log,
                }));
            state.attempt(index);
        }
        match &state.evaluations[index] {
            Evaluation::Pending(_) => None,
            Evaluation::Done(result) => Some(result.clone()),
        }
    }

    pub(crate) fn take_new(&self) -> Vec<Call> {
        std::mem::take(&mut lock(&self.0).new_calls)
    }

    /// Gives a call its result, and evaluates its formula again.
    pub(crate) fn resolve(&self, call: &Call, result: serde_json::Value) {
        let mut state = lock(&self.0);
        if let Evaluation::Pending(pending) = &state.evaluations[call.evaluation] {
            lock(&pending.log).results.push(from_json(result));
            state.unresolved_calls -= 1;
            state.attempt(call.evaluation);
        }
    }

    pub(crate) fn all_resolved(&self) -> bool {
        lock(&self.0).unresolved_calls == 0
    }
}

impl CallsState {
    /// Evaluates a pending formula. It either gets its value or makes one more call.
    fn attempt(&mut self, evaluation: usize) {
        let Evaluation::Pending(pending) = &self.evaluations[evaluation] else {
            return;
        };
        lock(&pending.log).used = 0;
        let result = pending
            .formula
            .evaluate(pending.values.clone(), Some(&pending.seed));
        let next_call = lock(&pending.log).next_call.take();
        match next_call {
            None => self.evaluations[evaluation] = Evaluation::Done(result),
            Some(_) if self.total_calls == MAX_CALLS => {
                let cause = format!("an episode can make {MAX_CALLS} calls");
                self.evaluations[evaluation] = Evaluation::Done(Err(cause.into()));
            }
            Some((function, arguments)) => {
                self.total_calls += 1;
                self.unresolved_calls += 1;
                self.new_calls.push(Call {
                    function,
                    arguments,
                    branch: pending.branch.clone(),
                    evaluation,
                });
            }
        }
    }
}

/// The scenario's function with this index, as a value that a formula can call.
fn function_value(function: usize, log: Arc<Mutex<CallLog>>) -> Value {
    Value::from_function(move |arguments: Rest<Value>| -> Result<Value, Error> {
        let mut log = lock(&log);
        if let Some(result) = log.results.get(log.used).cloned() {
            log.used += 1;
            return Ok(result);
        }
        let arguments = Value::from(arguments.0);
        check_result(&arguments, "an argument")
            .map_err(|error| invalid(error.detail().unwrap_or_default()))?;
        let arguments =
            serde_json::to_string(&arguments).map_err(|error| invalid(error.to_string()))?;
        log.next_call = Some((function, arguments));
        // This error only ends the attempt. Nobody sees it.
        Err(invalid("no answer yet"))
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
