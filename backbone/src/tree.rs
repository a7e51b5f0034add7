//! The token prefix tree, and the cutting of sorted sequences into batches that share much of it.

use std::collections::HashMap;
use std::ops::Range;

struct Node {
    token: u32,
    parent: Option<u32>,
    position: u32,
    /// Which of the batch's versions computes it.
    version: usize,
}

/// Sequences that begin alike under one version share nodes. A node's index is its row in the
/// activations and its slot in the KV cache; a parent always comes before its children.
#[derive(Default)]
pub(crate) struct Tree {
    nodes: Vec<Node>,
    children: HashMap<(usize, Option<u32>, u32), u32>,
}

impl Tree {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The node of `token` after `parent`.
    pub fn child(&mut self, version: usize, parent: Option<usize>, token: u32) -> usize {
        let parent = parent.map(|parent| parent as u32);
        let node = self
            .children
            .entry((version, parent, token))
            .or_insert_with(|| {
                let position = parent.map_or(0, |parent| self.nodes[parent as usize].position + 1);
                self.nodes.push(Node {
                    token,
                    parent,
                    position,
                    version,
                });
                self.nodes.len() as u32 - 1
            });
        *node as usize
    }

    /// The node of each of a sequence's tokens.
    pub fn insert(&mut self, version: usize, tokens: &[u32]) -> Vec<usize> {
        let mut path = Vec::with_capacity(tokens.len());
        for &token in tokens {
            path.push(self.child(version, path.last().copied(), token));
        }
        path
    }

    /// Stops sharing the nodes so far: they have been computed, and their outputs are gone.
    pub fn seal(&mut self) {
        self.children.clear();
    }

    pub fn tokens(&self, rows: Range<usize>) -> Vec<u32> {
        self.nodes[rows].iter().map(|node| node.token).collect()
    }

    pub fn position(&self, node: usize) -> u32 {
        self.nodes[node].position
    }

    /// The last `window` nodes on the path from the root to `node`.
    pub fn visible(&self, node: usize, window: usize) -> Vec<u32> {
        let mut path = vec![0; window.min(self.position(node) as usize + 1)];
        let mut node = node as u32;
        for place in path.iter_mut().rev() {
            *place = node;
            node = self.nodes[node as usize].parent.unwrap_or(0);
        }
        path
    }

    /// The runs of one version among `rows`, counted from the first of them.
    pub fn runs(&self, rows: Range<usize>) -> Vec<(Range<usize>, usize)> {
        let mut start = 0;
        let runs = self.nodes[rows].chunk_by(|a, b| a.version == b.version);
        runs.map(|run| {
            start += run.len();
            (start - run.len()..start, run[0].version)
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
    /// Tokens that it has in common with the one before.
    pub shared: usize,
    /// Tokens beyond those.
    pub own: usize,
}

/// Cuts the list into batches that each hold a first sequence and at most `budget` more tokens.
/// The first is not counted so that a prompt longer than the budget is still shared by its samples.
pub(crate) fn batches(branches: &[Branch], budget: usize) -> Vec<Range<usize>> {
    let mut batches = Vec::new();
    let mut start = 0;
    while start < branches.len() {
        let (mut end, mut size) = (start + 1, 0);
        while end < branches.len() && size + branches[end].own <= budget {
            size += branches[end].own;
            end += 1;
        }
        if end < branches.len() {
            // What is shared across a cut is computed twice, so go back to where that is least.
            let late = (start + end).div_ceil(2).max(start + 1)..=end;
            end = late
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
        let mut tree = Tree::default();
        assert_eq!(tree.insert(0, &[5, 6, 7]), [0, 1, 2]);
        assert_eq!(tree.insert(0, &[5, 6, 8, 7]), [0, 1, 3, 4]);
        assert_eq!(tree.insert(1, &[5, 6]), [5, 6]);
        assert_eq!(tree.visible(4, usize::MAX), [0, 1, 3, 4]);
        assert_eq!(tree.visible(4, 2), [3, 4]);
        assert_eq!(tree.runs(3..7), [(0..2, 0), (2..4, 1)]);
    }

    #[test]
    fn batches_end_between_prompts_where_they_can() {
        // Two prompts of 50 tokens, each with four replies of 10.
        let group =
            [(0, 60), (50, 10), (50, 10), (50, 10)].map(|(shared, own)| Branch { shared, own });
        let branches = [group, group].concat();
        assert_eq!(batches(&branches, 105), [0..4, 4..8]);
        assert_eq!(batches(&branches, 120).len(), 1);
        assert_eq!(batches(&branches, 10), [0..2, 2..4, 4..6, 6..8]);
        assert_eq!(batches(&branches, 0).len(), 8);
    }
}
