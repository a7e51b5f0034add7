//! An index over a complete tree, for the formulas that look down it.
//!
//! A node's *position* is its place in depth-first order. The nodes under any one node are then a
//! range of positions, and the bindings among them can be found by binary search.

use std::ops::Range;

use minijinja::Value;

use super::tree::{NodeKind, Tree};
use crate::scenario::names::Name;

pub(crate) struct TreeIndex {
    /// The node at each position.
    pub(crate) order: Vec<usize>,
    /// The position of each node.
    pub(crate) positions: Vec<usize>,
    /// For each name, its bindings and their positions, in order. A join's lists are left out.
    pub(crate) bindings: Vec<Vec<(usize, Value)>>,
    /// For each position, the end of its subtree's range.
    subtree_ends: Vec<usize>,
    /// The positions of the nodes that end a path.
    final_positions: Vec<usize>,
}

impl TreeIndex {
    pub(crate) fn new(tree: &Tree, name_count: usize) -> TreeIndex {
        let order = tree.depth_first();
        let mut positions = vec![0; order.len()];
        let mut bindings = vec![Vec::new(); name_count];
        let mut final_positions = Vec::new();
        for (position, &node) in order.iter().enumerate() {
            positions[node] = position;
            let node = &tree.nodes[node];
            if node.is_final {
                final_positions.push(position);
            }
            if !matches!(node.kind, NodeKind::Join) {
                for (name, value) in &node.bindings {
                    bindings[name.0].push((position, value.clone()));
                }
            }
        }
        let mut subtree_ends: Vec<_> = (1..=order.len()).collect();
        for (position, &node) in order.iter().enumerate().rev() {
            let parent = positions[tree.nodes[node].at.parent];
            subtree_ends[parent] = subtree_ends[parent].max(subtree_ends[position]);
        }
        TreeIndex {
            order,
            positions,
            bindings,
            subtree_ends,
            final_positions,
        }
    }

    /// `below.NAME`: the bindings of `name` in all that follows from `node`.
    pub(crate) fn below(
        &self,
        tree: &Tree,
        node: usize,
        name: Name,
    ) -> impl Iterator<Item = &Value> {
        let bindings = &self.bindings[name.0];
        let search = move |limit| bindings.partition_point(|&(position, _)| position < limit);
        self.subtrees_from(tree, node)
            .flat_map(move |range| &bindings[search(range.start + 1)..search(range.end)])
            .map(|(_, value)| value)
    }

    /// `final.NAME`: the last value of `name` on each complete path through `node`.
    pub(crate) fn final_values(&self, tree: &Tree, node: usize, name: Name) -> Vec<Value> {
        let search = |limit| {
            self.final_positions
                .partition_point(|&position| position < limit)
        };
        self.subtrees_from(tree, node)
            .flat_map(|range| &self.final_positions[search(range.start)..search(range.end)])
            .flat_map(|&position| tree.last_values(self.order[position], 0, name))
            .collect()
    }

    /// The positions of the subtree of `node`, and then of the subtree of each join that it leads to.
    fn subtrees_from(&self, tree: &Tree, node: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::successors(Some(node), |&node| tree.next_join(node))
            .map(|node| self.positions[node])
            .map(|position| position..self.subtree_ends[position])
    }
}
