//! The decoding loop, on a prefix tree with a KV cache that lives for one batch.
//!
//! Replies share their nodes for as long as they draw the same tokens, and a finished reply costs
//! nothing more.

use std::ops::Range;

use super::draw::draw_tokens;
use super::generation::DecodeBatch;
use super::request::{Reply, SampleRequest};
use crate::Result;
use crate::kernels::Kernels;
use crate::transformer::{
    Adapter, Branch, ForwardPass, KvCache, Network, PrefixTree, common_prefix, group_by_row,
    lm_head, max_logits_rows, split_batches,
};

/// The most rows in one forward pass, which limits the activations' memory for long prompts.
pub(crate) const MAX_PASS_ROWS: usize = 512;

/// Samples the replies to requests that all use `network`, each with its adapter if it has one.
pub(crate) fn sample<K: Kernels>(
    kernels: &K,
    network: &Network<K>,
    requests: &[(&SampleRequest, Option<&Adapter>)],
    batch_tokens: usize,
) -> Result<Vec<Vec<Reply>>> {
    // Sorting makes an adapter's rows adjacent, and puts similar prompts in one batch. All versions
    // without an adapter compute the same, so they count as one and share their prefixes.
    let version = |index: usize| {
        let (request, adapter) = requests[index];
        adapter.map(|_| request.version)
    };
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&index| (version(index), &requests[index].0.ids));

    let mut adapters = Vec::new();
    let mut generations = Vec::new();
    let mut branches = Vec::new();
    for same_version in order.chunk_by(|&a, &b| version(a) == version(b)) {
        let mut previous: &[u32] = &[];
        for &index in same_version {
            let (request, _) = requests[index];
            network.model.check_ids(&request.ids)?;
            for &seed in &request.seeds {
                let shared = common_prefix(previous, &request.ids);
                // A reply's last token is never fed back in, so it needs no slot.
                let new = request.ids.len() - shared + request.max_tokens().saturating_sub(1);
                branches.push(Branch { shared, new });
                generations.push(DecodeBatch::new(request, index, adapters.len(), seed));
                previous = &request.ids;
            }
        }
        adapters.push(requests[same_version[0]].1);
    }

    for batch in split_batches(&branches, batch_tokens) {
        let new_tokens: usize = branches[batch.clone()]
            .iter()
            .map(|branch| branch.new)
            .sum();
        let slots = branches[batch.start].shared + new_tokens;
        let caches = (0..network.layers.len())
            .map(|_| KvCache::new(kernels.device(), &network.model.config, slots))
            .collect::<Result<_, _>>()?;
        let batch_state = Batch {
            kernels,
            network,
            adapters: &adapters,
            generations: &mut generations[batch],
            tree: PrefixTree::default(),
            caches,
        };
        batch_state.decode()?;
    }

    // The generations of one request are still in the order of its seeds.
    let mut replies = vec![Vec::new(); requests.len()];
    for generation in generations {
        replies[generation.request_index].push(generation.reply);
    }
    Ok(replies)
}

struct Batch<'a, 'r, K: Kernels> {
    kernels: &'a K,
    network: &'a Network<K>,
    adapters: &'a [Option<&'a Adapter>],
    generations: &'a mut [DecodeBatch<'r>],
    tree: PrefixTree,
    /// One for each layer.
    caches: Vec<KvCache>,
}

impl<K: Kernels> Batch<'_, '_, K> {
    fn decode(mut self) -> Result<()> {
        for generation in &mut *self.generations {
            if generation.request.max_tokens() > 0 {
                let path = self
                    .tree
                    .insert(generation.adapter_index, &generation.request.ids);
                generation.node = path.last().copied();
            }
        }
        // Each round computes the new nodes: first the prompts, and then one token per reply.
        let mut computed = 0;
        while computed < self.tree.len() {
            let end = self.tree.len();
            for start in (computed..end).step_by(MAX_PASS_ROWS) {
                self.forward_and_draw(start..end.min(start + MAX_PASS_ROWS))?;
            }
            computed = end;
            self.tree.stop_sharing();
            for generation in &mut *self.generations {
                if generation.node.is_some() {
                    let token = generation.advance(&self.network.model)?;
                    generation.node = token.map(|token| {
                        self.tree
                            .child(generation.adapter_index, generation.node, token)
                    });
                }
            }
        }
        Ok(())
    }

    /// Computes `rows` of the tree, and draws a token for every reply that waits at one of them.
    fn forward_and_draw(&mut self, rows: Range<usize>) -> Result<()> {
        let pass = ForwardPass::new(
            self.kernels,
            self.network,
            self.adapters,
            &self.tree,
            rows.clone(),
        )?;
        let mut hidden = pass.embed()?;
        for (layer, cache) in self.caches.iter().enumerate() {
            (hidden, _) = pass.layer(layer, &hidden, Some(cache))?;
        }
        let waiting = self
            .generations
            .iter()
            .enumerate()
            .filter_map(|(index, generation)| {
                let node = generation.node.filter(|node| rows.contains(node))?;
                Some((node - rows.start, generation.next_distribution(), index))
            });
        for wanted in group_by_row(waiting).chunks(max_logits_rows(self.kernels.device())) {
            let (logprobs, _) = lm_head(&pass, &hidden, wanted)?;
            draw_tokens(self.kernels, &logprobs, wanted, self.generations)?;
        }
        Ok(())
    }
}
