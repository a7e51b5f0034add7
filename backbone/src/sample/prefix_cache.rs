//! Decides which token has which slot of the KV cache, and which tokens must be computed.
//!
//! The cache is a prefix tree with a fixed number of nodes. A reply that is being generated holds
//! its path from the root. When it ends, its nodes stay for any later prompt that begins alike, until
//! their slots are needed. The branch that was released first then goes first, from its leaf up.

use std::collections::VecDeque;

use crate::transformer::PrefixTree;

const NEW: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Usage {
    /// How many paths that are held go through the node.
    holders: u32,
    children: u32,
    is_queued: bool,
}

#[derive(Default)]
pub(super) struct PrefixCache {
    pub tree: PrefixTree,
    /// The most nodes that the tree may have. It can be raised at any time.
    pub capacity: usize,
    /// One for each node.
    usage: Vec<Usage>,
    held: usize,
    /// Every leaf that nobody holds is here. Some entries have been taken into use again since.
    released: VecDeque<usize>,
    /// The nodes to compute next, each with its position if it is cached and [`NEW`] if not.
    queue: Vec<(usize, u32)>,
}

impl PrefixCache {
    /// How many slots would be left if `tokens` were held too, or `None` if they do not fit.
    pub fn room_after(&self, variant: usize, tokens: &[u32]) -> Option<usize> {
        let mut parent = None;
        let already_held = tokens.iter().take_while(|&&token| {
            parent = self.tree.find(variant, parent, token);
            parent.is_some_and(|node| self.usage[node].holders > 0)
        });
        (self.capacity - self.held + already_held.count()).checked_sub(tokens.len())
    }

    /// Holds a sequence, which must fit, and returns the nodes of its last `outputs` tokens. Those are
    /// computed even if they are cached, because the cache has only their keys and values.
    pub fn hold(&mut self, variant: usize, tokens: &[u32], outputs: usize) -> Vec<usize> {
        let (before, last) = tokens.split_at(tokens.len() - outputs);
        let mut parent = None;
        for &token in before {
            parent = Some(self.hold_child(variant, parent, token));
        }
        let extend = |&token| {
            let node = self.extend(variant, parent, token);
            *parent.insert(node)
        };
        last.iter().map(extend).collect()
    }

    /// Makes a path that is held one token longer, and has that token computed.
    pub fn extend(&mut self, variant: usize, parent: Option<usize>, token: u32) -> usize {
        let node = self.hold_child(variant, parent, token);
        self.enqueue(node, self.tree.position(node));
        node
    }

    /// Lets go of the path that ends at `last`.
    pub fn release(&mut self, last: usize) {
        self.released.push_back(last);
        for node in std::iter::successors(Some(last), |&node| self.tree.parent(node)) {
            self.usage[node].holders -= 1;
            self.held -= usize::from(self.usage[node].holders == 0);
        }
    }

    /// The nodes that must now be computed. Those of one variant are adjacent, and each comes after its
    /// ancestors.
    pub fn take_queue(&mut self) -> Vec<usize> {
        let tree = &self.tree;
        self.queue
            .sort_by_key(|&(node, order)| (tree.variant(node), order));
        let dequeue = |(node, _): (usize, u32)| {
            self.usage[node].is_queued = false;
            node
        };
        self.queue.drain(..).map(dequeue).collect()
    }

    fn enqueue(&mut self, node: usize, order: u32) {
        if !std::mem::replace(&mut self.usage[node].is_queued, true) {
            self.queue.push((node, order));
        }
    }

    fn hold_child(&mut self, variant: usize, parent: Option<usize>, token: u32) -> usize {
        let node = self.tree.find(variant, parent, token).unwrap_or_else(|| {
            if self.tree.len() == self.capacity {
                self.evict();
            }
            let node = self.tree.child(variant, parent, token);
            self.usage.resize(self.tree.len(), Usage::default());
            if let Some(parent) = parent {
                self.usage[parent].children += 1;
            }
            self.enqueue(node, NEW);
            node
        });
        self.held += usize::from(self.usage[node].holders == 0);
        self.usage[node].holders += 1;
        node
    }

    fn evict(&mut self) {
        let usage = &self.usage;
        let is_unused = |&node: &usize| usage[node].holders + usage[node].children == 0;
        let leaf = std::iter::from_fn(|| self.released.pop_front())
            .find(is_unused)
            .expect("the sampler holds no more nodes than fit");
        if let Some(parent) = self.tree.parent(leaf) {
            self.usage[parent].children -= 1;
            self.released.push_front(parent);
        }
        self.tree.remove(leaf);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holds and releases a sequence, and returns the tokens that had to be computed.
    fn computed(cache: &mut PrefixCache, variant: usize, tokens: &[u32]) -> Vec<u32> {
        let last = cache.hold(variant, tokens, 1)[0];
        let queue = cache.take_queue();
        cache.release(last);
        cache.tree.tokens(&queue)
    }

    fn cache(capacity: usize) -> PrefixCache {
        PrefixCache {
            capacity,
            ..PrefixCache::default()
        }
    }

    #[test]
    fn a_conversations_earlier_turns_are_not_computed_again() {
        let cache = &mut cache(20);
        assert_eq!(computed(cache, 0, &[1, 2, 3]), [1, 2, 3]);
        assert_eq!(computed(cache, 1, &[1, 2, 3, 4]), [1, 2, 3, 4]);
        assert_eq!(computed(cache, 0, &[1, 2, 3, 4, 5]), [4, 5]);
        assert_eq!(computed(cache, 0, &[1, 2, 3]), [3]);
    }

    #[test]
    fn a_node_is_computed_after_its_ancestors() {
        let cache = &mut cache(20);
        computed(cache, 0, &[1, 2, 3]);
        cache.hold(0, &[1, 2, 3, 4], 2);
        cache.hold(0, &[1, 2, 3, 4, 5], 4);
        let queue = cache.take_queue();
        assert_eq!(cache.tree.tokens(&queue), [2, 3, 4, 5]);
    }

    #[test]
    fn the_oldest_branch_is_evicted_from_its_end() {
        let cache = &mut cache(6);
        computed(cache, 0, &[1, 2, 3]);
        computed(cache, 0, &[4, 5, 6]);
        computed(cache, 0, &[7]);
        assert_eq!(computed(cache, 0, &[4, 5, 6]), [6]);
        assert_eq!(computed(cache, 0, &[1, 2, 3, 8]), [3, 8]);
        assert_eq!(cache.tree.len(), 6);
    }

    #[test]
    fn a_path_that_is_held_keeps_its_slots_until_it_is_released() {
        let cache = &mut cache(5);
        let last = cache.hold(0, &[1, 2, 3], 1)[0];
        cache.take_queue();
        assert_eq!(cache.room_after(0, &[1, 2, 9]), Some(1));
        assert_eq!(cache.room_after(0, &[7, 8, 9]), None);
        for token in 10..20 {
            computed(cache, 0, &[token, token]);
        }
        assert_eq!(computed(cache, 0, &[1, 2, 3, 4]), [4]);
        cache.release(last);
        assert_eq!(cache.room_after(0, &[7, 8, 9]), Some(2));
    }
}
