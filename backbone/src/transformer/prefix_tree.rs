//! The prefix tree of a batch's tokens.

use std::collections::HashMap;
use std::ops::Range;

use crate::kernels::Ancestry;

/// Sequences with the same variant share the nodes of their common prefix. A node's index is its slot
/// in the KV cache. Until one is removed, a parent always comes before its children.
#[derive(Default)]
pub(crate) struct PrefixTree {
    /// These four are by node. A variant is the index of what the node is computed with.
    tokens: Vec<u32>,
    variants: Vec<usize>,
    parents: Vec<u32>,
    positions: Vec<u32>,
    /// Finds a node by its variant, parent and token.
    children: HashMap<(usize, Option<u32>, u32), u32>,
    /// The indices of removed nodes, which new ones take first.
    free: Vec<usize>,
}

impl PrefixTree {
    /// Every node's index is less than this.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn find(&self, variant: usize, parent: Option<usize>, token: u32) -> Option<usize> {
        let key = (variant, parent.map(|parent| parent as u32), token);
        self.children.get(&key).map(|&node| node as usize)
    }

    /// The node for `token` after `parent`, which is added if it does not exist yet.
    pub fn child(&mut self, variant: usize, parent: Option<usize>, token: u32) -> usize {
        let key = (variant, parent.map(|parent| parent as u32), token);
        *self.children.entry(key).or_insert_with(|| {
            let node = self.free.pop().unwrap_or_else(|| {
                self.variants.push(0);
                for list in [&mut self.tokens, &mut self.parents, &mut self.positions] {
                    list.push(0);
                }
                self.tokens.len() - 1
            });
            self.tokens[node] = token;
            self.variants[node] = variant;
            self.parents[node] = key.1.unwrap_or(0);
            self.positions[node] = parent.map_or(0, |parent| self.positions[parent] + 1);
            node as u32
        }) as usize
    }

    pub fn remove(&mut self, leaf: usize) {
        let parent = self.parent(leaf).map(|parent| parent as u32);
        self.children
            .remove(&(self.variants[leaf], parent, self.tokens[leaf]));
        self.free.push(leaf);
    }

    /// Adds a sequence, and returns the node of each of its tokens.
    pub fn insert(&mut self, variant: usize, tokens: &[u32]) -> Vec<usize> {
        let mut path = Vec::with_capacity(tokens.len());
        for &token in tokens {
            path.push(self.child(variant, path.last().copied(), token));
        }
        path
    }

    pub fn tokens(&self, nodes: &[usize]) -> Vec<u32> {
        nodes.iter().map(|&node| self.tokens[node]).collect()
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        (self.positions[node] > 0).then(|| self.parents[node] as usize)
    }

    pub fn variant(&self, node: usize) -> usize {
        self.variants[node]
    }

    pub fn position(&self, node: usize) -> u32 {
        self.positions[node]
    }

    pub fn ancestry<'a>(&'a self, nodes: &'a [usize], window: usize) -> Ancestry<'a> {
        Ancestry {
            parents: &self.parents,
            positions: &self.positions,
            nodes,
            window,
        }
    }

    /// Splits `nodes` into runs with the same variant.
    pub fn variant_runs(&self, nodes: &[usize]) -> Vec<(Range<usize>, usize)> {
        let mut start = 0;
        let runs = nodes.chunk_by(|&a, &b| self.variant(a) == self.variant(b));
        runs.map(|run| {
            start += run.len();
            (start - run.len()..start, self.variant(run[0]))
        })
        .collect()
    }
}

pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_held_once_per_version() {
        let mut tree = PrefixTree::default();
        assert_eq!(tree.insert(0, &[5, 6, 7]), [0, 1, 2]);
        assert_eq!(tree.insert(0, &[5, 6, 8, 7]), [0, 1, 3, 4]);
        assert_eq!(tree.insert(1, &[5, 6]), [5, 6]);
        assert_eq!(tree.ancestry(&[], usize::MAX).visible(4), [0, 1, 3, 4]);
        assert_eq!(tree.ancestry(&[], 2).visible(4), [3, 4]);
        assert_eq!(tree.variant_runs(&[3, 4, 5, 6]), [(0..2, 0), (2..4, 1)]);
    }
}
