//! Values from JSON, whose maps can say which keys they have when one is not found.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object};
use serde_json::Value as Json;

use crate::error::list;

thread_local! {
    /// Jinja's error for an undefined value says neither the key nor the map.
    static LAST_MISS: RefCell<Option<(Arc<Map>, Value)>> = const { RefCell::new(None) };
}

#[derive(Debug)]
struct Map(IndexMap<Arc<str>, Value>);

impl Object for Map {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = key.as_str().and_then(|key| self.0.get(key));
        if value.is_none() {
            LAST_MISS.set(Some((self.clone(), key.clone())));
        }
        value.cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.keys().cloned().map(Value::from).collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.0.len())
    }
}

pub(crate) fn from_json(json: Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(value) => value.into(),
        Json::String(text) => text.into(),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => whole.into(),
            (_, Some(whole)) => whole.into(),
            _ => number.as_f64().into(),
        },
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => {
            let entries = map.into_iter().map(|(k, v)| (k.into(), from_json(v)));
            Value::from_object(Map(entries.collect()))
        }
    }
}

pub(super) fn forget_miss() {
    LAST_MISS.set(None);
}

/// In words, the last key that was looked for in vain.
pub(super) fn last_miss() -> Option<String> {
    let (map, key) = LAST_MISS.take()?;
    let keys: Vec<_> = map.0.keys().collect();
    Some(format!(
        "the map has no key `{key}`, only [{}]",
        list(&keys)
    ))
}
