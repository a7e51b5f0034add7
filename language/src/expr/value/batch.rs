//! The `batch` variable, which holds a name's values from every episode of a step.
//!
//! A subexpression that reads nothing else, such as `mean(batch.v)`, has the same value in every
//! turn. [`Batch`] caches it, so that it is computed once in a step and not once for each turn.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::value::Object;
use minijinja::{Error, Value};

use super::indexed_list::IndexedList;

#[derive(Debug)]
pub(crate) struct Batch {
    /// Each name's list of values.
    lists: HashMap<String, Value>,
    /// The values of subexpressions, by their source.
    cache: Mutex<HashMap<String, Value>>,
}

impl Batch {
    pub(crate) fn new(lists: HashMap<String, Value>) -> Batch {
        let cache = Mutex::default();
        Batch { lists, cache }
    }

    /// The value of the subexpression `source`. An error is cached too, as a value that fails when
    /// it is read.
    pub(crate) fn get_or_compute(
        &self,
        source: &str,
        compute: impl FnOnce() -> Result<Value, Error>,
    ) -> Value {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let value = cache.entry(source.to_owned()).or_insert_with(|| {
            compute()
                .and_then(IndexedList::wrap)
                .unwrap_or_else(Value::from)
        });
        value.clone()
    }
}

impl Object for Batch {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.lists.get(key.as_str()?).cloned()
    }
}
