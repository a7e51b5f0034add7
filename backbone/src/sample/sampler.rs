//! The decoding loop, on a prefix tree with a KV cache that lives for one batch.
//!
//! Replies share their nodes for as long as they draw the same tokens, and a finished reply costs
//! nothing more.

use std::ops::Range;

use super::draw::draw_tokens;
use super::generation::Generation;
use super::request::{Reply, SampleRequest};
use crate::Result;
use crate::kernels::Kernels;
use crate::transformer::{
    Adapter, Branch, ForwardPass, KvCache, Network, PrefixTree, Variant, common_prefix,
    decoder_layer, group_by_row, lm_head, max_logits_rows, split_batches,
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
    let variant = |index: usize| {
        let (request, adapter) = requests[index];
        let is_long = network.model.config.is_long(&request.ids);
        (adapter.map(|_| request.version), is_long)
    };
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&index| (variant(index), &requests[index].0.ids));

    let mut variants = Vec::new();
    let mut generations = Vec::new();
    let mut branches = Vec::new();
    for same_variant in order.chunk_by(|&a, &b| variant(a) == variant(b)) {
        let mut previous: &[u32] = &[];
        for &index in same_variant {
            let (request, _) = requests[index];
            network.model.check_ids(&request.ids)?;
            for tokens in &request.given {
                network.model.check_ids(tokens)?;
            }
            for sample in 0..request.seeds.len() {
                let shared = common_prefix(previous, &request.ids);
                // A reply's last token is never fed back in, so it needs no slot.
                let new = request.ids.len() - shared + request.max_tokens().saturating_sub(1);
                branches.push(Branch { shared, new });
                generations.push(Generation::new(request, index, variants.len(), sample));
                previous = &request.ids;
            }
        }
        variants.push(Variant {
            adapter: requests[same_variant[0]].1,
            is_long: variant(same_variant[0]).1,
        });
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
            variants: &variants,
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
    variants: &'a [Variant<'a>],
    generations: &'a mut [Generation<'r>],
    tree: PrefixTree,
    /// One for each layer.
    caches: Vec<KvCache>,
}

impl<K: Kernels> Batch<'_, '_, K> {
    fn decode(mut self) -> Result<()> {
        for generation in &mut *self.generations {
            let prompt = &generation.request.ids;
            if let Some([before_last @ .., _]) = generation.given {
                let ids = [prompt, before_last].concat();
                let path = self.tree.insert(generation.variant_index, &ids);
                generation.given_nodes = path[prompt.len() - 1..].to_vec();
            } else if generation.request.max_tokens() > 0 {
                let path = self.tree.insert(generation.variant_index, prompt);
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
                generation.given_nodes.clear();
                if generation.node.is_some() {
                    let token = generation.advance(&self.network.model)?;
                    generation.node = token.map(|token| {
                        self.tree
                            .child(generation.variant_index, generation.node, token)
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
            self.variants,
            &self.tree,
            rows.clone(),
        )?;
        let mut hidden = pass.embed()?;
        for (layer, cache) in self.caches.iter().enumerate() {
            (hidden, _) = decoder_layer(&pass, layer, &hidden, Some(cache))?;
        }
        let waiting = self
            .generations
            .iter()
            .enumerate()
            .flat_map(|(index, generation)| {
                let here = generation.waiting().filter(|(node, _)| rows.contains(node));
                here.map(move |(node, distribution)| (node - rows.start, distribution, index))
            });
        for wanted in group_by_row(waiting).chunks(max_logits_rows(self.kernels.device())) {
            let (logprobs, _) = lm_head(&pass, &hidden, wanted)?;
            draw_tokens(self.kernels, &logprobs, wanted, self.generations)?;
        }
        Ok(())
    }
}
