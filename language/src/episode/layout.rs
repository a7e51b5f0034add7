//! A complete tree in depth-first order, where the nodes under any one are a range of numbers.

use std::ops::Range;

use minijinja::Value;

use super::tree::{Kind, Tree};
use crate::names::Name;

pub(super) struct Layout {
    /// The node with each number.
    pub(super) order: Vec<usize>,
    /// Each node's number.
    pub(super) numbers: Vec<usize>,
    /// By number, the first number past the nodes under it.
    ends: Vec<usize>,
    /// By name, its bindings and their numbers, in order. A join's lists are not among them.
    pub(super) bindings: Vec<Vec<(usize, Value)>>,
    /// The numbers of the nodes that finish a path.
    leaves: Vec<usize>,
}

impl Layout {
    pub(super) fn new(tree: &Tree, names: usize) -> Layout {
        let order = tree.depth_first();
        let (mut numbers, mut bindings, mut leaves) =
            (vec![0; order.len()], vec![Vec::new(); names], Vec::new());
        for (number, &index) in order.iter().enumerate() {
            let node = &tree.nodes[index];
            numbers[index] = number;
            leaves.extend(node.finishes.then_some(number));
            for (name, value) in node
                .bindings
                .iter()
                .filter(|_| !matches!(node.kind, Kind::Join))
            {
                bindings[name.0].push((number, value.clone()));
            }
        }
        let mut ends: Vec<_> = (1..=order.len()).collect();
        for (number, &node) in order.iter().enumerate().rev() {
            let parent = numbers[tree.nodes[node].at.node];
            ends[parent] = ends[parent].max(ends[number]);
        }
        Layout {
            order,
            numbers,
            ends,
            bindings,
            leaves,
        }
    }

    /// The numbers of `node` and all that follows from it: its own subtree, and then those of the
    /// joins that it leads to.
    fn onwards(&self, tree: &Tree, node: usize) -> impl Iterator<Item = Range<usize>> {
        let from = std::iter::successors(Some(node), |&node| tree.join_after(node));
        from.map(|node| self.numbers[node]..self.ends[self.numbers[node]])
    }

    pub(super) fn below(
        &self,
        tree: &Tree,
        node: usize,
        name: Name,
    ) -> impl Iterator<Item = &Value> {
        let all = &self.bindings[name.0];
        let from = move |limit| all.partition_point(|&(number, _)| number < limit);
        let under = self
            .onwards(tree, node)
            .flat_map(move |range| &all[from(range.start + 1)..from(range.end)]);
        under.map(|(_, value)| value)
    }

    pub(super) fn finals(&self, tree: &Tree, node: usize, name: Name) -> Vec<Value> {
        let from = |limit| self.leaves.partition_point(|&number| number < limit);
        let leaves = self
            .onwards(tree, node)
            .flat_map(|range| &self.leaves[from(range.start)..from(range.end)]);
        leaves
            .flat_map(|&leaf| tree.last_values(self.order[leaf], 0, name))
            .collect()
    }
}
