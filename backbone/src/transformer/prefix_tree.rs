//! The prefix tree of a batch's tokens.

use std::collections::HashMap;
use std::ops::Range;

struct Node {
    token: u32,
    parent: Option<u32>,
    position: u32,
    /// The index of the variant that this node is computed with.
    variant: usize,
}

impl Node {
    fn key(&self) -> (usize, Option<u32>, u32) {
        (self.variant, self.parent, self.token)
    }
}

/// Sequences with the same variant share the nodes of their common prefix. A node's index is its slot
/// in the KV cache. Until one is removed, a parent always comes before its children.
#[derive(Default)]
pub(crate) struct PrefixTree {
    nodes: Vec<Node>,
    /// Finds a node by its variant, parent and token.
    children: HashMap<(usize, Option<u32>, u32), u32>,
    /// The indices of removed nodes, which new ones take first.
    free: Vec<usize>,
}

impl PrefixTree {
    /// Every node's index is less than this.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn find(&self, variant: usize, parent: Option<usize>, token: u32) -> Option<usize> {
        let key = (variant, parent.map(|parent| parent as u32), token);
        self.children.get(&key).map(|&node| node as usize)
    }

    /// The node for `token` after `parent`, which is added if it does not exist yet.
    pub fn child(&mut self, variant: usize, parent: Option<usize>, token: u32) -> usize {
        let node = Node {
            token,
            parent: parent.map(|parent| parent as u32),
            position: parent.map_or(0, |parent| self.nodes[parent].position + 1),
            variant,
        };
        *self.children.entry(node.key()).or_insert_with(|| {
            let index = self.free.pop().unwrap_or(self.nodes.len());
            match self.nodes.get_mut(index) {
                Some(removed) => *removed = node,
                None => self.nodes.push(node),
            }
            index as u32
        }) as usize
    }

    pub fn remove(&mut self, leaf: usize) {
        self.children.remove(&self.nodes[leaf].key());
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
        nodes.iter().map(|&node| self.nodes[node].token).collect()
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        self.nodes[node].parent.map(|parent| parent as usize)
    }

    pub fn variant(&self, node: usize) -> usize {
        self.nodes[node].variant
    }

    pub fn position(&self, node: usize) -> u32 {
        self.nodes[node].position
    }

    /// The nodes that `node` attends to: the last `window` on the path from the root to it.
    pub fn visible(&self, node: usize, window: usize) -> Vec<u32> {
        let mut path = vec![0; window.min(self.position(node) as usize + 1)];
        let mut node = node as u32;
        for slot in path.iter_mut().rev() {
            *slot = node;
            node = self.nodes[node as usize].parent.unwrap_or(0);
        }
        path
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
        assert_eq!(tree.visible(4, usize::MAX), [0, 1, 3, 4]);
        assert_eq!(tree.visible(4, 2), [3, 4]);
        assert_eq!(tree.variant_runs(&[3, 4, 5, 6]), [(0..2, 0), (2..4, 1)]);
    }
}
