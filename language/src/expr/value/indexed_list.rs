//! Lists that every turn of a step may search: the pools, and the lists that are computed from `batch`.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, Value};

use super::convert::{is_list, parse_scalar};
use super::missing::present_items;
use crate::expr::text::similarity::BigramIndex;
use crate::expr::text::{SearchIndex, reasoning};

/// A list that builds each of its indexes on first use.
#[derive(Debug, Default)]
pub(crate) struct IndexedList {
    items: Vec<Value>,
    /// The items that are not missing.
    present: Vec<Value>,
    bigram_index: OnceLock<Option<BigramIndex>>,
    search_index: OnceLock<SearchIndex>,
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

impl IndexedList {
    /// A list of items of which none is missing.
    pub(crate) fn of(items: Vec<Value>) -> Value {
        Value::from_object(IndexedList {
            present: items.clone(),
            items,
            ..IndexedList::default()
        })
    }

    /// Makes a list an `IndexedList`, and leaves any other value as it is.
    pub(super) fn wrap(value: Value) -> Result<Value, Error> {
        if !is_list(&value) {
            return Ok(value);
        }
        Ok(Value::from_object(IndexedList {
            items: value.try_iter()?.collect(),
            present: present_items(&value)?.collect::<Result<_, _>>()?,
            ..IndexedList::default()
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

    pub(crate) fn search_index(
        &self,
        build: impl FnOnce() -> Result<SearchIndex, Error>,
    ) -> Result<&SearchIndex, Error> {
        if let Some(index) = self.search_index.get() {
            return Ok(index);
        }
        let index = build()?;
        Ok(self.search_index.get_or_init(|| index))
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

impl Object for IndexedList {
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
