//! The prefix tree of a batch's tokens, and how sorted sequences are split into such batches.

use std::collections::HashMap;
use std::ops::Range;

struct Node {
    token: u32,
    parent: Option<u32>,
    position: u32,
    /// The index of the variant that this node is computed with.
    variant: usize,
}

/// Sequences with the same variant share the nodes of their common prefix. A node's index is both
/// its row in the activations and its slot in the KV cache. A parent always comes before its
/// children.
#[derive(Default)]
pub(crate) struct PrefixTree {
    nodes: Vec<Node>,
    /// Finds a node by its variant, parent and token.
    children: HashMap<(usize, Option<u32>, u32), u32>,
}

impl PrefixTree {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node for `token` after `parent`, which is added if it does not exist yet.
    pub fn child(&mut self, variant: usize, parent: Option<usize>, token: u32) -> usize {
        let parent = parent.map(|parent| parent as u32);
        let node = self
            .children
            .entry((variant, parent, token))
            .or_insert_with(|| {
                let position = parent.map_or(0, |parent| self.nodes[parent as usize].position + 1);
                self.nodes.push(Node {
                    token,
                    parent,
                    position,
                    variant,
                });
                self.nodes.len() as u32 - 1
            });
        *node as usize
    }

    /// Adds a sequence, and returns the node of each of its tokens.
    pub fn insert(&mut self, variant: usize, tokens: &[u32]) -> Vec<usize> {
        let mut path = Vec::with_capacity(tokens.len());
        for &token in tokens {
            path.push(self.child(variant, path.last().copied(), token));
        }
        path
    }

    /// Keeps later tokens from reusing the nodes so far. The sampler needs this because it does
    /// not keep a node's logits, so a reply that arrives at an old node must compute it again.
    pub fn stop_sharing(&mut self) {
        self.children.clear();
    }

    pub fn tokens(&self, rows: Range<usize>) -> Vec<u32> {
        self.nodes[rows].iter().map(|node| node.token).collect()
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

    /// Splits `rows` into runs with the same variant. The ranges are relative to `rows.start`.
    pub fn variant_runs(&self, rows: Range<usize>) -> Vec<(Range<usize>, usize)> {
        let mut start = 0;
        let runs = self.nodes[rows].chunk_by(|a, b| a.variant == b.variant);
        runs.map(|run| {
            start += run.len();
            (start - run.len()..start, run[0].variant)
        })
        .collect()
    }
}

pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// What one of a sorted list of sequences adds to the tree.
#[derive(Clone, Copy)]
pub(crate) struct Branch {
    /// The length of the prefix that it has in common with the previous sequence.
    pub shared: usize,
    /// The number of tokens after that prefix.
    pub new: usize,
}

/// Splits the list into batches that each hold a first sequence and at most `budget` more tokens.
/// The first is not counted, so that the replies to a prompt longer than the budget still share it.
pub(crate) fn split_batches(branches: &[Branch], budget: usize) -> Vec<Range<usize>> {
    let mut batches = Vec::new();
    let mut start = 0;
    while start < branches.len() {
        let mut end = start + 1;
        let mut size = 0;
        while end < branches.len() && size + branches[end].new <= budget {
            size += branches[end].new;
            end += 1;
        }
        if end < branches.len() {
            // A prefix that is shared across a cut is computed twice. So cut at the point in the
            // second half of the batch where that prefix is shortest.
            let candidates = (start + end).div_ceil(2).max(start + 1)..=end;
            end = candidates
                .rev()
                .min_by_key(|&cut| branches[cut].shared)
                .unwrap_or(end);
        }
        batches.push(start..end);
        start = end;
    }
    batches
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
        assert_eq!(tree.variant_runs(3..7), [(0..2, 0), (2..4, 1)]);
    }

    #[test]
    fn batches_end_between_prompts_where_they_can() {
        // Two prompts of 50 tokens, each with four replies of 10.
        let group =
            [(0, 60), (50, 10), (50, 10), (50, 10)].map(|(shared, new)| Branch { shared, new });
        let branches = [group, group].concat();
        assert_eq!(split_batches(&branches, 105), [0..4, 4..8]);
        assert_eq!(split_batches(&branches, 120).len(), 1);
        assert_eq!(split_batches(&branches, 10), [0..2, 2..4, 4..6, 6..8]);
        assert_eq!(split_batches(&branches, 0).len(), 8);
    }
}
