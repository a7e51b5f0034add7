//! The shape of an episode, and the values bound along it.
//!
//! A parallel block is a gate, whose children are its passes and then, last, their join. So what
//! follows the block is not under any pass, though every pass leads to it.

use std::sync::Arc;

use minijinja::Value;

use super::reply::gather;
use super::{Message, Reply, Ticket};
use crate::address::Key;
use crate::names::Name;

pub(super) const ROOT: usize = 0;

/// A place in the tree, and in the file.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The node above.
    pub(super) node: usize,
    /// The turn that comes next.
    pub(super) turn: usize,
    /// The innermost pass that is under way.
    pub(super) pass: Option<usize>,
}

/// One run through a block.
pub(super) struct Pass {
    pub(super) block: usize,
    pub(super) items: Arc<[Value]>,
    pub(super) index: usize,
    pub(super) outer: Option<usize>,
    /// That of the innermost parallel block at or around it.
    pub(super) gate: Option<usize>,
}

/// One playing of a role's turn: a prompt that waits for a reply to each seed.
pub(super) struct Playing {
    pub(super) at: Cursor,
    pub(super) messages: Arc<[Message]>,
    /// Where its own messages start, after the system prompt and the history.
    pub(super) own: usize,
    pub(super) choices: Option<Vec<String>>,
    /// Empty once it is answered.
    pub(super) seeds: Vec<Key>,
}

pub(super) enum Kind {
    Root,
    Reply {
        ticket: Ticket,
        reply: Reply,
    },
    /// A turn or a block that needed a missing value to start. Its names are missing too.
    Unplayed,
    /// A turn without a role, or the start of a pass.
    Plain,
    Gate {
        /// The branches that are still on their way through the passes.
        open: usize,
        /// The last node of each of the others.
        arrivals: Vec<usize>,
    },
    Join,
}

pub(super) struct Node {
    pub(super) kind: Kind,
    /// Its parent, its own turn and its pass.
    pub(super) at: Cursor,
    /// Its index among its parent's children.
    pub(super) place: usize,
    pub(super) depth: usize,
    pub(super) key: Key,
    /// The first node of the nearest fork at or above it.
    pub(super) fork: Option<usize>,
    pub(super) bindings: Vec<(Name, Value)>,
    pub(super) children: Vec<usize>,
    /// Whether `keep` ended its branch.
    pub(super) dropped: bool,
    /// Whether it is the last of a finished path.
    pub(super) finishes: bool,
}

impl Node {
    pub(super) fn value(&self, name: Name) -> Option<&Value> {
        let found = self.bindings.iter().find(|(bound, _)| *bound == name);
        found.map(|(_, value)| value)
    }
}

pub(super) struct Tree {
    pub(super) playings: Vec<Playing>,
    /// The replies that the playings still wait for.
    pub(super) awaited: usize,
    pub(super) passes: Vec<Pass>,
    /// In the order of the answers, not of the tree.
    pub(super) nodes: Vec<Node>,
}

impl Tree {
    pub(super) fn new(key: Key) -> Tree {
        let root = Node {
            kind: Kind::Root,
            at: Cursor {
                node: ROOT,
                turn: 0,
                pass: None,
            },
            place: 0,
            depth: 0,
            key,
            fork: None,
            bindings: Vec::new(),
            children: Vec::new(),
            dropped: false,
            finishes: false,
        };
        Tree {
            playings: Vec::new(),
            awaited: 0,
            passes: Vec::new(),
            nodes: vec![root],
        }
    }

    pub(super) fn grow(
        &mut self,
        at: Cursor,
        kind: Kind,
        key: Key,
        binding: Option<(Name, Value)>,
    ) -> usize {
        let (index, parent) = (self.nodes.len(), &mut self.nodes[at.node]);
        let node = Node {
            kind,
            at,
            place: parent.children.len(),
            depth: parent.depth + 1,
            key,
            fork: parent.fork,
            bindings: binding.into_iter().collect(),
            children: Vec::new(),
            dropped: false,
            finishes: false,
        };
        parent.children.push(index);
        self.nodes.push(node);
        index
    }

    /// `node`, its parent, and so on up to the root.
    pub(super) fn upwards(&self, node: usize) -> impl Iterator<Item = &Node> {
        let path = std::iter::successors(Some(node), |&node| {
            (node != ROOT).then(|| self.nodes[node].at.node)
        });
        path.map(|node| &self.nodes[node])
    }

    /// For each fork at or above `node`, outermost first, the sample that leads to it.
    pub(super) fn samples_above(&self, node: usize) -> Vec<usize> {
        let starts = self
            .upwards(node)
            .filter(|node| node.fork != self.nodes[node.at.node].fork);
        let mut samples: Vec<_> = starts
            .map(|node| self.nodes[node.at.node].children[node.place])
            .collect();
        samples.reverse();
        samples
    }

    /// The binding of `name` at `node`, or the nearest one above it; else `none`.
    pub(super) fn nearest(&self, node: usize, name: Name) -> Value {
        self.upwards(node)
            .find_map(|node| node.value(name))
            .cloned()
            .into()
    }

    pub(super) fn path(&self, node: usize, name: Name) -> Vec<Value> {
        let mut values: Vec<_> = self
            .upwards(node)
            .filter_map(|node| node.value(name))
            .cloned()
            .collect();
        values.reverse();
        values
    }

    /// For each branch through the passes of `gate`, its last value of `name` within them.
    pub(super) fn gathered(&self, gate: usize, name: Name) -> Value {
        let Node {
            kind: Kind::Gate { arrivals, .. },
            depth,
            ..
        } = &self.nodes[gate]
        else {
            return Value::UNDEFINED;
        };
        let last = |&arrival: &usize| {
            let mut within = self.upwards(arrival).take_while(|node| node.depth > *depth);
            Value::from(within.find_map(|node| node.value(name)).cloned())
        };
        gather(arrivals.iter().map(last).collect())
    }

    /// The nearest value of `name` below `depth`; where that is a join's list, each branch's own.
    pub(super) fn last_values(&self, node: usize, depth: usize, name: Name) -> Vec<Value> {
        let found = self
            .upwards(node)
            .take_while(|node| node.depth > depth)
            .find(|node| node.value(name).is_some());
        match found.map(|node| (&node.kind, &self.nodes[node.at.node])) {
            Some((
                Kind::Join,
                Node {
                    kind: Kind::Gate { arrivals, .. },
                    depth,
                    ..
                },
            )) => arrivals
                .iter()
                .flat_map(|&last| self.last_values(last, *depth, name))
                .collect(),
            _ => vec![found.and_then(|node| node.value(name)).cloned().into()],
        }
    }

    /// The pass that a cursor is in, and those around it.
    pub(super) fn passes(&self, at: Cursor) -> impl Iterator<Item = &Pass> {
        std::iter::successors(at.pass.map(|pass| &self.passes[pass]), |pass| {
            Some(&self.passes[pass.outer?])
        })
    }

    /// The gate of the innermost parallel block that a cursor is in.
    pub(super) fn gate(&self, at: Cursor) -> Option<usize> {
        self.passes[at.pass?].gate
    }

    /// The join that a node in a parallel pass leads to, once the tree is complete.
    pub(super) fn join_after(&self, node: usize) -> Option<usize> {
        let node = Some(&self.nodes[node]).filter(|node| !node.dropped)?;
        self.nodes[self.gate(node.at)?].children.last().copied()
    }

    /// The children that lead from the root to a node. Routes sort in tree order.
    pub(super) fn route(&self, node: usize) -> Vec<usize> {
        let mut route: Vec<_> = self.upwards(node).map(|node| node.place).collect();
        route.reverse();
        route
    }

    /// Every node, each before those under it.
    pub(super) fn depth_first(&self) -> Vec<usize> {
        let (mut order, mut waiting) = (Vec::with_capacity(self.nodes.len()), vec![ROOT]);
        while let Some(node) = waiting.pop() {
            order.push(node);
            waiting.extend(self.nodes[node].children.iter().rev());
        }
        order
    }
}
