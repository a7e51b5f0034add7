//! The bindings of all the episodes of a step, from which `batch` is made.

use std::cell::OnceCell;

use minijinja::Value;

use crate::episode::state::{TreeIndex, View};
use crate::expr::Batch;
use crate::scenario::names::Names;

pub(crate) struct StepBindings<'a> {
    names: &'a Names,
    /// One for each episode.
    indexes: &'a [TreeIndex],
    answers: OnceCell<Value>,
    full_texts: OnceCell<Value>,
}

impl<'a> StepBindings<'a> {
    pub(crate) fn new(names: &'a Names, indexes: &'a [TreeIndex]) -> Self {
        StepBindings {
            names,
            indexes,
            answers: OnceCell::new(),
            full_texts: OnceCell::new(),
        }
    }

    /// The value of `batch`, which is built on first use.
    pub(super) fn batch(&self, view: View) -> Value {
        let cell = match view {
            View::FullText => &self.full_texts,
            _ => &self.answers,
        };
        let build = || {
            let lists = self.names.words().enumerate().map(|(name, word)| {
                let bindings = self.indexes.iter().flat_map(|index| &index.bindings[name]);
                (word.to_owned(), view.list(bindings.map(|(_, value)| value)))
            });
            Value::from_object(Batch::new(lists.collect()))
        };
        cell.get_or_init(build).clone()
    }
}
