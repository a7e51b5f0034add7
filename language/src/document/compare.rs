//! The differences between two documents.

use indexmap::IndexSet;

use super::{Data, Node};
use crate::error::excerpt;

impl Node {
    /// Tells `found` the key and both values of each difference under `key`.
    pub(crate) fn compare(
        nodes: [Option<&Node>; 2],
        key: &mut Vec<String>,
        found: &mut impl FnMut(&[String], [String; 2]),
    ) {
        let mut descend = |part: &str, nodes| {
            key.push(part.to_owned());
            Node::compare(nodes, key, found);
            key.pop();
        };
        match nodes.map(|node| node.map(|node| &node.data)) {
            [
                Some(Data::Table { entries: old, .. }),
                Some(Data::Table { entries: new, .. }),
            ] => {
                for name in old.keys().chain(new.keys()).collect::<IndexSet<_>>() {
                    descend(name, [old.get(name), new.get(name)]);
                }
                // The order of these decides which draw or which sum comes first.
                let ordered = key.last().is_some_and(|last| {
                    ["draw", "roles", "sides", "exploiters"].contains(&last.as_str())
                });
                if ordered
                    && old.len() == new.len()
                    && old.keys().all(|name| new.contains_key(name))
                    && !old.keys().eq(new.keys())
                {
                    found(key, ["in one order", "in another"].map(String::from));
                }
            }
            [Some(Data::List(old)), Some(Data::List(new))]
                if old.len() == new.len()
                    && old
                        .iter()
                        .all(|item| matches!(item.data, Data::Table { .. })) =>
            {
                for (number, (old, new)) in (1..).zip(old.iter().zip(new)) {
                    descend(
                        old.id().unwrap_or(&format!("{number}")),
                        [Some(old), Some(new)],
                    );
                }
            }
            _ => {
                let [old, new] = nodes.map(|node| node.map_or("unset".to_owned(), Node::inline));
                let numbers = nodes.map(|node| node?.number("").ok());
                let whole = nodes
                    .iter()
                    .flatten()
                    .all(|node| matches!(node.data, Data::Integer(_)));
                if old != new && (whole || numbers[0].is_none() || numbers[0] != numbers[1]) {
                    found(key, [excerpt(&old), excerpt(&new)]);
                }
            }
        }
    }
}
