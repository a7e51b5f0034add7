//! The tree of an episode, and the values that are bound along its paths.
//!
//! Each sample of a turn is a node, and a turn with several samples is a *fork*. Each pass of a block
//! starts with a node too. A parallel block has a *split* node, whose children are its passes and
//! then, last, their *join*. What follows the block hangs under the join, so it is not under any
//! pass, although every pass leads to it:
//!
//! ```text
//! split ─┬─ pass 0 ── turn
//!        ├─ pass 1 ── turn
//!        └─ join ──── the turn after the block
//! ```

use std::iter::successors;
use std::sync::Arc;

use minijinja::Value;

use super::binding::join_binding;
use crate::address::Key;
use crate::episode::reply::Reply;
use crate::episode::request::RequestId;
use crate::scenario::names::Name;

pub(crate) const ROOT: usize = 0;

/// A point of play: where in the tree a turn goes, and which turn of the scenario it is.
#[derive(Clone, Copy)]
pub(crate) struct TreePosition {
    /// The node that the turn goes under. The root is its own parent.
    pub(crate) parent: usize,
    /// The index of the turn or the block in the scenario's rules.
    pub(crate) turn: usize,
    /// The innermost pass that it is in.
    pub(crate) pass: Option<usize>,
}

impl TreePosition {
    pub(crate) const START: TreePosition = TreePosition {
        parent: ROOT,
        turn: 0,
        pass: None,
    };
}

/// One run through the turns of a block.
pub(crate) struct Pass {
    /// The block's index in the scenario's rules.
    pub(crate) block: usize,
    /// The block's `each` list, which has an item for each pass.
    pub(crate) items: Arc<[Value]>,
    /// Which of the items is this pass's.
    pub(crate) index: usize,
    /// The pass of the block around this one.
    pub(crate) outer: Option<usize>,
    /// The split node of the innermost parallel block, which may be this block.
    pub(crate) split: Option<usize>,
}

pub(crate) enum NodeKind {
    Root,
    /// One sample of a role's turn.
    Reply {
        request_id: RequestId,
        reply: Reply,
    },
    /// One sample of a turn without a role, or the start of a pass.
    Roleless,
    /// A turn or a block that needed a missing value in order to start. Its names are missing too.
    Unplayed,
    Split {
        /// How many branches are still on their way through the passes.
        running: usize,
        /// The last node of each branch that has got through.
        branch_ends: Vec<usize>,
    },
    Join,
}

pub(crate) struct TreeNode {
    pub(crate) kind: NodeKind,
    pub(crate) at: TreePosition,
    /// Its index among its parent's children.
    pub(crate) child_index: usize,
    pub(crate) children: Vec<usize>,
    pub(crate) depth: usize,
    /// The seed from which the random draws at and under it are derived.
    pub(crate) key: Key,
    /// The first sample of the nearest fork at or above it.
    pub(crate) fork: Option<usize>,
    /// For a turn: its id if it has one, then its `let` values, then its `score` values.
    pub(crate) bindings: Vec<(Name, Value)>,
    /// Whether the turn's `keep` chose another sample, so that this branch ends here.
    pub(crate) dropped: bool,
    /// Whether it is the last node of a path that was played to the end.
    pub(crate) is_final: bool,
}

impl TreeNode {
    fn new(kind: NodeKind, at: TreePosition, key: Key) -> TreeNode {
        TreeNode {
            kind,
            at,
            child_index: 0,
            children: Vec::new(),
            depth: 0,
            key,
            fork: None,
            bindings: Vec::new(),
            dropped: false,
            is_final: false,
        }
    }

    pub(crate) fn binding(&self, name: Name) -> Option<&Value> {
        let found = self.bindings.iter().find(|(bound, _)| *bound == name);
        found.map(|(_, value)| value)
    }
}

pub(crate) struct Tree {
    /// In the order in which they were added, which depends on the order of the replies.
    pub(crate) nodes: Vec<TreeNode>,
    pub(crate) passes: Vec<Pass>,
}

/// The shape of the tree.
impl Tree {
    pub(super) fn new(key: Key) -> Tree {
        Tree {
            nodes: vec![TreeNode::new(NodeKind::Root, TreePosition::START, key)],
            passes: Vec::new(),
        }
    }

    /// Adds a node under `at.parent`, and returns its index.
    pub(crate) fn add(
        &mut self,
        at: TreePosition,
        kind: NodeKind,
        key: Key,
        bindings: Vec<(Name, Value)>,
    ) -> usize {
        let index = self.nodes.len();
        let parent = &mut self.nodes[at.parent];
        let node = TreeNode {
            child_index: parent.children.len(),
            depth: parent.depth + 1,
            fork: parent.fork,
            bindings,
            ..TreeNode::new(kind, at, key)
        };
        parent.children.push(index);
        self.nodes.push(node);
        index
    }

    fn ancestor_indices(&self, node: usize) -> impl Iterator<Item = usize> {
        successors(Some(node), |&node| {
            (node != ROOT).then(|| self.nodes[node].at.parent)
        })
    }

    /// `node`, its parent, and so on up to the root.
    pub(crate) fn ancestors(&self, node: usize) -> impl Iterator<Item = &TreeNode> {
        self.ancestor_indices(node).map(|node| &self.nodes[node])
    }

    /// For each fork at or above `node`, outermost first, the seed of the sample that leads to it.
    pub(crate) fn branch(&self, node: usize) -> Vec<Key> {
        let is_sample_of_fork = |&node: &usize| {
            let node = &self.nodes[node];
            node.fork != self.nodes[node.at.parent].fork
        };
        let mut samples: Vec<_> = self
            .ancestor_indices(node)
            .filter(is_sample_of_fork)
            .map(|node| self.nodes[node].key)
            .collect();
        samples.reverse();
        samples
    }

    /// The child indices that lead from the root to `node`. Sorting by them gives depth-first order.
    pub(crate) fn sort_key(&self, node: usize) -> Vec<usize> {
        let mut path: Vec<_> = self.ancestors(node).map(|node| node.child_index).collect();
        path.reverse();
        path
    }

    /// Every node, each before those under it.
    pub(super) fn depth_first(&self) -> Vec<usize> {
        let mut order = Vec::with_capacity(self.nodes.len());
        let mut stack = vec![ROOT];
        while let Some(node) = stack.pop() {
            order.push(node);
            stack.extend(self.nodes[node].children.iter().rev());
        }
        order
    }

    /// The passes that a cursor is in, innermost first.
    pub(crate) fn enclosing_passes(&self, at: TreePosition) -> impl Iterator<Item = &Pass> {
        successors(at.pass, |&pass| self.passes[pass].outer).map(|pass| &self.passes[pass])
    }

    /// The split node of the innermost parallel block that a cursor is in.
    pub(crate) fn enclosing_split(&self, at: TreePosition) -> Option<usize> {
        self.passes[at.pass?].split
    }

    /// The join that a node in a parallel block leads to. The tree must be complete.
    pub(crate) fn next_join(&self, node: usize) -> Option<usize> {
        let node = &self.nodes[node];
        if node.dropped {
            return None;
        }
        self.nodes[self.enclosing_split(node.at)?]
            .children
            .last()
            .copied()
    }

    fn branch_ends(&self, split: usize) -> &[usize] {
        match &self.nodes[split].kind {
            NodeKind::Split { branch_ends, .. } => branch_ends,
            _ => &[],
        }
    }
}

/// Looking up names. Where a name has no binding, its value is `none`.
impl Tree {
    /// The binding of `name` at `node`, or else the nearest one above it.
    pub(crate) fn nearest(&self, node: usize, name: Name) -> Value {
        self.ancestors(node)
            .find_map(|node| node.binding(name))
            .cloned()
            .into()
    }

    /// Every binding of `name` from the root down to `node`.
    pub(crate) fn on_path(&self, node: usize, name: Name) -> Vec<&Value> {
        let mut values: Vec<_> = self
            .ancestors(node)
            .filter_map(|node| node.binding(name))
            .collect();
        values.reverse();
        values
    }

    /// What the join of `split` binds `name` to: each branch's last value inside the block.
    pub(crate) fn joined(&self, split: usize, name: Name) -> Value {
        let last_value = |&end: &usize| {
            let binder = self.nearest_binder(end, self.nodes[split].depth, name);
            Value::from(binder.and_then(|node| node.binding(name)).cloned())
        };
        join_binding(self.branch_ends(split).iter().map(last_value).collect())
    }

    /// The nearest value of `name` at or above `node` that is deeper than `depth`. If that is a join's
    /// list, the result has each branch's own value instead.
    pub(super) fn last_values(&self, node: usize, depth: usize, name: Name) -> Vec<Value> {
        match self.nearest_binder(node, depth, name) {
            Some(join) if matches!(join.kind, NodeKind::Join) => {
                let split = join.at.parent;
                let ends = self.branch_ends(split).iter();
                ends.flat_map(|&end| self.last_values(end, self.nodes[split].depth, name))
                    .collect()
            }
            binder => vec![binder.and_then(|node| node.binding(name)).cloned().into()],
        }
    }

    /// The nearest node at or above `node` that binds `name` and is deeper than `depth`.
    fn nearest_binder(&self, node: usize, depth: usize, name: Name) -> Option<&TreeNode> {
        self.ancestors(node)
            .take_while(|node| node.depth > depth)
            .find(|node| node.binding(name).is_some())
    }
}
