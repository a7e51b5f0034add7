//! The texts that a template has lately given. In a small game nearly every prompt is a repeat.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use minijinja::Value;

/// The cache is emptied when it holds this many bytes.
const CAPACITY: usize = 1 << 20;
/// A long text seldom comes twice.
const MAX_TEXT_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct RenderedCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// By the values of the template's variables.
    texts: HashMap<Vec<Value>, Value>,
    bytes: usize,
}

impl RenderedCache {
    /// `render` must depend on nothing but `values`.
    pub(super) fn get_or_render<E>(
        &self,
        values: Vec<Value>,
        render: impl FnOnce(Vec<Value>) -> Result<Value, E>,
    ) -> Result<Value, E> {
        // Other values can be equal and still print differently, as 1 and 1.0 do.
        if !values.iter().all(is_short_text) {
            return render(values);
        }
        if let Some(text) = self.entries().texts.get(&values) {
            return Ok(text.clone());
        }
        let text = render(values.clone())?;
        if is_short_text(&text) {
            let mut entries = self.entries();
            if entries.bytes > CAPACITY {
                *entries = Entries::default();
            }
            let size = |value: &Value| size_of::<Value>() + value.as_str().map_or(0, str::len);
            entries.bytes += values.iter().chain([&text]).map(size).sum::<usize>();
            entries.texts.insert(values, text.clone());
        }
        Ok(text)
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_short_text(value: &Value) -> bool {
    !value.is_safe()
        && value
            .as_str()
            .is_some_and(|text| text.len() <= MAX_TEXT_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_texts_share_a_result() {
        let cache = RenderedCache::default();
        let mut renders = 0;
        let mut get = |values: Vec<Value>| {
            let render = |values: Vec<Value>| {
                renders += 1;
                Ok::<_, ()>(format!("{}|{}", values[0], values[1]).into())
            };
            (
                cache.get_or_render(values, render).unwrap().to_string(),
                renders,
            )
        };
        assert_eq!(get(vec!["a".into(), "bc".into()]), ("a|bc".to_owned(), 1));
        assert_eq!(get(vec!["ab".into(), "c".into()]), ("ab|c".to_owned(), 2));
        assert_eq!(get(vec!["a".into(), "bc".into()]), ("a|bc".to_owned(), 2));
        assert_eq!(get(vec!["a".into(), 1.into()]), ("a|1".to_owned(), 3));
        assert_eq!(get(vec!["a".into(), 1.0.into()]), ("a|1.0".to_owned(), 4));
    }
}
