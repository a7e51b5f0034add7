//! Values from JSON. Their maps remember a failed lookup, so that an error can list the keys that exist.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object};
use serde_json::Value as Json;

use crate::error::list;

thread_local! {
    /// The latest key that was not found, and its map. Jinja's error for an undefined value names neither.
    static ABSENT_KEY: RefCell<Option<(Arc<JsonMap>, Value)>> = const { RefCell::new(None) };
}

#[derive(Debug)]
struct JsonMap(IndexMap<Arc<str>, Value>);

impl Object for JsonMap {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = key.as_str().and_then(|key| self.0.get(key));
        if value.is_none() {
            ABSENT_KEY.set(Some((self.clone(), key.clone())));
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
            (Some(integer), _) => integer.into(),
            (_, Some(integer)) => integer.into(),
            _ => number.as_f64().into(),
        },
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => {
            let entries = map
                .into_iter()
                .map(|(key, value)| (key.into(), from_json(value)));
            Value::from_object(JsonMap(entries.collect()))
        }
    }
}

pub(crate) fn clear_absent_key() {
    ABSENT_KEY.set(None);
}

/// Describes the latest key that was not found, and forgets it.
pub(super) fn take_absent_key() -> Option<String> {
    let (map, key) = ABSENT_KEY.take()?;
    let keys: Vec<_> = map.0.keys().collect();
    Some(format!(
        "the map has no key `{key}`, only [{}]",
        list(&keys)
    ))
}
