//! The decoding loop, with continuous batching on a KV cache that outlives the call.
//!
//! Replies share their nodes for as long as they draw the same tokens. When one ends, the next that
//! waits takes its place.

use std::collections::HashMap;

use super::draw::draw_tokens;
use super::generation::Generation;
use super::prefix_cache::PrefixCache;
use super::request::{Reply, SampleRequest};
use crate::Result;
use crate::kernels::Kernels;
use crate::transformer::{
    ActivationCache, Caches, ForwardPass, LoadedVersion, Network, Stream, Variant, Wanted,
    common_prefix, decoder_layer, group_by_row, layer_devices, lm_head,
};
use crate::weights::VersionId;

/// A [`Variant`] by name: the version if it has an adapter, and whether the prompt is long. All
/// versions without an adapter compute the same, so they count as one and share their prefixes.
type VariantKey = (Option<VersionId>, bool);

/// What is kept between the calls that use one network. It is valid for as long as every version that
/// it has met stays loaded.
pub(crate) struct Sampler<K: Kernels> {
    cache: PrefixCache,
    /// The keys and values of the cache's nodes, for each layer.
    layers: Vec<[K::Tensor; 2]>,
    /// The nodes refer to these by index.
    variants: Vec<VariantKey>,
}

impl<K: Kernels> Sampler<K> {
    pub fn new() -> Self {
        Self {
            cache: PrefixCache::default(),
            layers: Vec::new(),
            variants: Vec::new(),
        }
    }

    /// How many slots the KV cache has.
    pub fn slots(&self) -> usize {
        self.cache.capacity
    }

    /// The replies to generate for requests whose versions all use `network`, in the order to start them.
    pub fn prepare<'r>(
        &mut self,
        network: &Network<K>,
        versions: &HashMap<VersionId, LoadedVersion<K>>,
        requests: &[&'r SampleRequest],
    ) -> Result<Vec<Generation<'r>>> {
        let mut order = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            for tokens in request.given.iter().chain([&request.ids]) {
                network.model.check_ids(tokens)?;
            }
            let adapter = versions[&request.version].adapter.as_ref();
            let is_long = network.model.config.is_long(&request.ids);
            let variant = self.variant_index((adapter.map(|_| request.version), is_long));
            order.push((variant, &request.ids, index));
        }
        // Sorting makes an adapter's rows adjacent, and lets similar prompts run at the same time.
        order.sort();
        let mut generations = Vec::new();
        for (variant, _, index) in order {
            let samples = 0..requests[index].seeds.len();
            let generation = |sample| Generation::new(requests[index], index, variant, sample);
            generations.extend(samples.map(generation));
        }
        Ok(generations)
    }

    /// Each reply with the index of its request. Those of one request are in the order of its seeds.
    /// The cache must have grown to fit. After an error, the sampler must not be used again.
    pub fn sample(
        &mut self,
        network: &Network<K>,
        versions: &HashMap<VersionId, LoadedVersion<K>>,
        activations: &mut ActivationCache,
        mut generations: Vec<Generation>,
    ) -> Result<Vec<(usize, Reply)>> {
        let variant = |&(version, is_long): &VariantKey| Variant {
            adapter: version.and_then(|id| versions[&id].adapter.as_ref()),
            is_long,
        };
        let mut trained = vec![None; self.variants.len()];
        for generation in generations.iter().filter(|each| each.request.is_trained) {
            let index = generation.variant_index;
            let (config, version) = (&network.model.config, generation.request.version);
            trained[index].get_or_insert_with(|| {
                Wanted::new(config, version, &variant(&self.variants[index]))
            });
        }
        let batch = Batch {
            trained,
            activations,
            network,
            variants: self.variants.iter().map(variant).collect(),
            cache: &mut self.cache,
            layers: &self.layers,
            generations: &mut generations,
            running: Vec::new(),
        };
        batch.decode()?;
        let finished = generations.into_iter();
        Ok(finished
            .map(|each| (each.request_index, each.reply))
            .collect())
    }

    fn variant_index(&mut self, key: VariantKey) -> usize {
        let known = self.variants.iter().position(|&known| known == key);
        known.unwrap_or_else(|| {
            self.variants.push(key);
            self.variants.len() - 1
        })
    }

    /// The size at which the cache has room for `generations` beside what it holds, if the limit allows.
    pub fn slots_for(&self, generations: &[Generation], batch_tokens: usize) -> usize {
        let mut wanted = self.cache.tree.len();
        let mut longest = 0;
        let mut previous = (0, &[][..]);
        for generation in generations {
            let (variant, ids) = (generation.variant_index, &generation.request.ids[..]);
            let length = ids.len() + generation.request.max_tokens().saturating_sub(1);
            let shared = (previous.0 == variant).then(|| common_prefix(previous.1, ids));
            wanted += length - shared.unwrap_or(0);
            longest = longest.max(length);
            previous = (variant, ids);
        }
        let (slots, limit) = (self.slots(), batch_tokens + longest);
        if slots >= wanted.min(limit) {
            return slots;
        }
        // Growing copies the cache, so it at least doubles.
        wanted.max(2 * slots).min(limit)
    }

    pub fn grow(&mut self, network: &Network<K>, slots: usize) -> Result<()> {
        if slots > self.slots() {
            self.cache.capacity = slots;
            let mut old = std::mem::take(&mut self.layers).into_iter();
            let size = [slots, network.model.config.kv_size()];
            for (_, kernels) in layer_devices(&network.stages) {
                let [keys, values] = old.next().map_or([None, None], |old| old.map(Some));
                let layer = [
                    kernels.kv_cache(size, keys)?,
                    kernels.kv_cache(size, values)?,
                ];
                self.layers.push(layer);
            }
        }
        Ok(())
    }
}

struct Batch<'a, 'r, K: Kernels> {
    network: &'a Network<K>,
    variants: Vec<Variant<'a, K::Tensor>>,
    /// By variant. It is `None` for one that will not be trained.
    trained: Vec<Option<Wanted>>,
    activations: &'a mut ActivationCache,
    cache: &'a mut PrefixCache,
    layers: &'a [[K::Tensor; 2]],
    generations: &'a mut [Generation<'r>],
    /// The indices of the generations that have started and not yet ended.
    running: Vec<usize>,
}

impl<K: Kernels> Batch<'_, '_, K> {
    /// Each round computes one token of each running reply, and the prompts of those that start.
    fn decode(mut self) -> Result<()> {
        let mut next = 0;
        loop {
            next = self.start_from(next);
            if self.running.is_empty() {
                return Ok(());
            }
            for nodes in self.cache.take_queue().chunks(K::PASS_ROWS) {
                self.forward_and_draw(nodes)?;
            }
            for index in std::mem::take(&mut self.running) {
                let generation = &mut self.generations[index];
                let last = generation.nodes[generation.nodes.len() - 1];
                match generation.advance(&self.network.model)? {
                    Some(token) => {
                        let variant = generation.variant_index;
                        generation.nodes[0] = self.cache.extend(variant, Some(last), token);
                        self.running.push(index);
                    }
                    None => self.cache.release(last),
                }
            }
        }
    }

    /// Starts generations for as long as every reply has room to reach its greatest length. Returns
    /// the index of the first that has to wait.
    fn start_from(&mut self, first: usize) -> usize {
        let running = self.running.iter().map(|&index| &self.generations[index]);
        let mut reserved: usize = running.map(Generation::slots_to_come).sum();
        for (index, generation) in self.generations.iter_mut().enumerate().skip(first) {
            if generation.request.max_tokens() == 0 {
                continue;
            }
            let (ids, outputs) = generation.input();
            let variant = generation.variant_index;
            reserved += generation.slots_to_come();
            if self.cache.room_after(variant, &ids) < Some(reserved) {
                return index;
            }
            generation.nodes = self.cache.hold(variant, &ids, outputs);
            self.running.push(index);
        }
        self.generations.len()
    }

    /// Computes `nodes`, and draws a token for every reply that waits at one of them.
    fn forward_and_draw(&mut self, nodes: &[usize]) -> Result<()> {
        let tree = &self.cache.tree;
        let passes = ForwardPass::for_each_stage(self.network, &self.variants, tree, nodes, false)?;
        let stages = &self.network.stages;
        let mut stream = Stream::new(passes[0].embed()?, 0);
        let mut recording = self.activations.record(tree, nodes, &self.trained);
        for (stage, pass) in passes.iter().enumerate() {
            let input = stream.on(stages, stage)?;
            let output = pass.kernels.recurring(|| {
                pass.layers.clone().try_fold(input, |x, layer| {
                    let caches = Caches::Sampling(&self.layers[layer], &mut recording);
                    Ok(decoder_layer(pass, layer, &x, caches)?.0)
                })
            })?;
            stream = Stream::new(output, stage);
        }
        let hidden = stream.on(stages, 0)?;
        self.activations.keep(recording);
        let rows: &HashMap<usize, usize> = &nodes.iter().copied().zip(0..).collect();
        let waiting = self.running.iter().flat_map(|&index| {
            let generation = &self.generations[index];
            let nodes = generation.nodes.iter().enumerate();
            nodes.filter_map(move |(output, node)| {
                Some((*rows.get(node)?, generation.distribution(output), index))
            })
        });
        for wanted in group_by_row(waiting).chunks(K::LOGITS_ROWS) {
            let (logits, _) = lm_head(&passes[0], &hidden, wanted)?;
            draw_tokens(passes[0].kernels, logits, wanted, self.generations)?;
        }
        Ok(())
    }
}
