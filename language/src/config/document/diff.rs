//! The differences between two documents.

use indexmap::IndexSet;

use super::node::{Data, Node};
use crate::error::excerpt;

/// The tables in which the order of the keys decides which draw, sum or argument comes first.
const ORDERED_TABLES: [&str; 5] = ["draw", "roles", "sides", "exploiters", "parameters"];

/// A key whose value differs, with both values as a message shows them.
pub(crate) struct Difference {
    pub(crate) key: Vec<String>,
    pub(crate) old: String,
    pub(crate) new: String,
}

impl Difference {
    /// Stands for the value of a key that one of the documents lacks.
    pub(crate) const UNSET: &str = "unset";

    pub(crate) fn between(old: &Node, new: &Node) -> Vec<Difference> {
        let mut found = Vec::new();
        compare(Some(old), Some(new), &[], &mut found);
        found
    }

    fn new(key: &[&str], old: &str, new: &str) -> Difference {
        Difference {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            old: excerpt(old),
            new: excerpt(new),
        }
    }
}

fn compare(old: Option<&Node>, new: Option<&Node>, key: &[&str], found: &mut Vec<Difference>) {
    match (old.map(|node| &node.data), new.map(|node| &node.data)) {
        (Some(Data::Table { entries: old, .. }), Some(Data::Table { entries: new, .. })) => {
            for name in old.keys().chain(new.keys()).collect::<IndexSet<_>>() {
                let inner = [key, &[name]].concat();
                compare(old.get(name), new.get(name), &inner, found);
            }
            let reordered = old.len() == new.len()
                && old.keys().all(|name| new.contains_key(name))
                && !old.keys().eq(new.keys());
            if reordered && key.last().is_some_and(|last| ORDERED_TABLES.contains(last)) {
                found.push(Difference::new(key, "in one order", "in another"));
            }
        }
        (Some(Data::List(old)), Some(Data::List(new)))
            if old.len() == new.len() && old.iter().all(Node::is_table) =>
        {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                let number = (index + 1).to_string();
                let inner = [key, &[old.turn_id().unwrap_or(&number)]].concat();
                compare(Some(old), Some(new), &inner, found);
            }
        }
        _ => {
            let [old_text, new_text] = [old, new]
                .map(|node| node.map_or(Difference::UNSET.to_owned(), Node::to_inline_toml));
            let same_number = old.zip(new).is_some_and(|(a, b)| is_same_number(a, b));
            if old_text != new_text && !same_number {
                found.push(Difference::new(key, &old_text, &new_text));
            }
        }
    }
}

/// `1` and `1.0` are the same setting. Two integers are compared exactly, which floats cannot do.
fn is_same_number(a: &Node, b: &Node) -> bool {
    match (&a.data, &b.data) {
        (Data::Integer(a), Data::Integer(b)) => a == b,
        _ => a.as_number().is_some() && a.as_number() == b.as_number(),
    }
}
