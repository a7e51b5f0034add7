//! Calls to the scenario's own functions, from formulas that can do no I/O.
//!
//! A call without an answer is noted, and stops its formula. The formula is evaluated again once
//! the answer is in. Functions keep no state, so an answer serves every like call in the episode.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::Rest;
use minijinja::{Error, Value};

use super::functions::invalid;
use super::{from_json, require_usable};

/// Far more than any scenario needs; a formula that makes this many is evaluated this many times.
const MOST_CALLS: usize = 100_000;

/// A call that an episode waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The function's index in the scenario.
    pub function: usize,
    /// A JSON array, on one line.
    pub arguments: String,
}

#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    answers: HashMap<Call, Option<Value>>,
    new: Vec<Call>,
}

#[derive(Debug)]
struct Waiting;

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("waiting for a function")
    }
}

impl std::error::Error for Waiting {}

pub(super) fn is_waiting(error: &Error) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    causes.any(|cause| cause.is::<Waiting>())
}

impl Calls {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The function with this index, as a formula calls it.
    pub(crate) fn function(&self, function: usize) -> Value {
        let calls = self.clone();
        Value::from_function(move |arguments: Rest<Value>| {
            let arguments = Value::from(arguments.0);
            require_usable(&arguments).map_err(|error| {
                invalid(
                    error
                        .detail()
                        .unwrap_or_default()
                        .replace("the result", "an argument"),
                )
            })?;
            let arguments =
                serde_json::to_string(&arguments).map_err(|e| invalid(e.to_string()))?;
            let (call, mut ledger) = (
                Call {
                    function,
                    arguments,
                },
                calls.ledger(),
            );
            match ledger.answers.get(&call) {
                Some(Some(answer)) => return Ok(answer.clone()),
                Some(None) => {}
                None if ledger.answers.len() == MOST_CALLS => {
                    return Err(invalid(format!("an episode can make {MOST_CALLS} calls")));
                }
                None => {
                    ledger.answers.insert(call.clone(), None);
                    ledger.new.push(call);
                }
            }
            Err(invalid("no answer yet").with_source(Waiting))
        })
    }

    pub(crate) fn take_new(&self) -> Vec<Call> {
        std::mem::take(&mut self.ledger().new)
    }

    pub(crate) fn answer(&self, call: Call, answer: serde_json::Value) {
        self.ledger().answers.insert(call, Some(from_json(answer)));
    }
}
