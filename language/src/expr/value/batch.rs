//! The `batch` variable, which holds a name's values from every episode of a step.
//!
//! A subexpression that reads nothing else, such as `mean(batch.v)`, has the same value in every
//! turn. [`Batch`] caches it, so that it is computed once in a step and not once for each turn.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, Value};

use super::convert::{is_list, parse_scalar};
use super::missing::present_items;
use crate::expr::text::reasoning;
use crate::expr::text::similarity::BigramIndex;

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
                .and_then(BatchList::wrap)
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

/// A cached list. Every turn of the step may search it, so it is indexed on first use.
#[derive(Debug, Default)]
pub(crate) struct BatchList {
    items: Vec<Value>,
    /// The items that are not missing.
    present: Vec<Value>,
    bigram_index: OnceLock<Option<BigramIndex>>,
    counts: OnceLock<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    items: BTreeMap<CountKey, usize>,
    /// The numbers and booleans that the texts among the items spell.
    parsed: BTreeMap<CountKey, usize>,
}

/// A value, and whether it is a boolean. Jinja orders `true` and `1` as one value, but no text spells
/// both.
type CountKey = (bool, Value);

fn count_key(value: Value) -> CountKey {
    (value.kind() == ValueKind::Bool, value)
}

impl BatchList {
    /// Makes a list a `BatchList`, and leaves any other value as it is.
    fn wrap(value: Value) -> Result<Value, Error> {
        if !is_list(&value) {
            return Ok(value);
        }
        Ok(Value::from_object(BatchList {
            items: value.try_iter()?.collect(),
            present: present_items(&value)?.collect::<Result<_, _>>()?,
            ..BatchList::default()
        }))
    }

    /// `None` unless every item is a text or `none`.
    pub(crate) fn bigram_index(&self) -> Option<&BigramIndex> {
        let index = self.bigram_index.get_or_init(|| {
            let texts = self.present.iter().filter(|item| !item.is_none());
            let texts: Option<Vec<_>> = texts.map(Value::as_str).collect();
            Some(BigramIndex::new(texts?.into_iter().map(reasoning::answer)))
        });
        index.as_ref()
    }

    pub(crate) fn count_present(&self) -> usize {
        self.present.len()
    }

    /// How many items are `equal` to `target`.
    pub(crate) fn count_equal(&self, target: &Value) -> usize {
        let counts = self.counts.get_or_init(|| {
            let mut counts = Counts::default();
            for item in &self.present {
                *counts.items.entry(count_key(item.clone())).or_default() += 1;
                if let Some(value) = parse_scalar(item) {
                    *counts.parsed.entry(count_key(value)).or_default() += 1;
                }
            }
            counts
        });
        let matches = [
            counts.items.get(&(false, target.clone())),
            counts.items.get(&(true, target.clone())),
            counts.parsed.get(&count_key(target.clone())),
            parse_scalar(target).and_then(|value| counts.items.get(&count_key(value))),
        ];
        matches.into_iter().flatten().sum()
    }
}

impl Object for BatchList {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.items.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items.len())
    }
}
