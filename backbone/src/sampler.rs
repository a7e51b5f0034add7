//! Batched sampling on the token tree, with a KV cache that lives for one batch.
//!
//! Replies that have drawn the same tokens so far are still one branch, and finished ones leave.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use candle_core::Tensor;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::kernels::{BLOCK, Distribution, Kernels, Support};
use crate::network::{Adapter, Network};
use crate::transformer::{Pass, Readout, caches, gather, readouts};
use crate::tree::{Branch, Tree, batches, common_prefix};
use crate::truncation::Kept;
use crate::{Choices, Error, Model, Result, Truncation, VersionId};

/// How a reply is drawn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampling {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// Until a reply is this long, no end token can be drawn and no `stop` counts.
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// Texts that end a reply.
    pub stop: Vec<String>,
    pub truncation: Option<Truncation>,
}

/// A request for one reply per seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    pub version: VersionId,
    pub ids: Arc<[u32]>,
    pub sampling: Arc<Sampling>,
    /// With these, only `temperature` and `truncation` count of the sampling settings.
    pub choices: Option<Arc<Choices>>,
    pub seeds: Vec<[u8; 32]>,
}

impl Prompt {
    pub fn max_tokens(&self) -> usize {
        self.choices
            .as_ref()
            .map_or(self.sampling.max_tokens, |choices| choices.longest())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// Everything that was drawn, with the end token or the `stop` text if there was one.
    pub tokens: Vec<u32>,
    /// Under the distribution that each token was drawn from; 0 at temperature 0.
    pub logprobs: Vec<f32>,
    /// The sum of those distributions' entropies, in nats.
    pub entropy: f64,
    /// Under a truncation, the tokens that each was drawn among. Training keeps to the same ones.
    pub kept: Vec<Arc<[u32]>>,
    /// Whether `max_tokens` ended it.
    pub cut_off: bool,
    /// Without the end token, and cut before the `stop` text.
    pub text: String,
}

/// The most rows in one pass, which bounds the activations while a long prompt is read.
pub(crate) const PASS_ROWS: usize = 512;

/// One reply in the making.
struct Sample<'a> {
    prompt: &'a Prompt,
    /// The index of its adapter.
    version: usize,
    /// The places of the prompt in the request and of the seed in the prompt.
    place: [usize; 2],
    random: ChaCha8Rng,
    reply: Reply,
    /// The node whose output gives the next token; `None` once the reply is complete.
    node: Option<usize>,
}

/// Samples prompts that all run on `network`, each with its adapter if it has one.
pub(crate) fn sample<K: Kernels>(
    kernels: &K,
    network: &Network<K>,
    prompts: &[(&Prompt, Option<&Adapter>)],
    batch_tokens: usize,
) -> Result<Vec<Vec<Reply>>> {
    // Sorted, so that an adapter's rows are adjacent and like prompts fall in one batch. All
    // versions without an adapter are the network itself, and share their prefixes.
    let key = |index: usize| {
        let (prompt, adapter) = prompts[index];
        (adapter.map(|_| prompt.version), &prompt.ids)
    };
    let mut order: Vec<usize> = (0..prompts.len()).collect();
    order.sort_by_key(|&index| key(index));

    let (mut adapters, mut samples, mut branches) = (Vec::new(), Vec::new(), Vec::new());
    for same_version in order.chunk_by(|&a, &b| key(a).0 == key(b).0) {
        let mut before: &[u32] = &[];
        for &index in same_version {
            let prompt = prompts[index].0;
            network.model.check(&prompt.ids)?;
            for (place, &seed) in prompt.seeds.iter().enumerate() {
                let shared = common_prefix(before, &prompt.ids);
                let own = prompt.ids.len() - shared + prompt.max_tokens().saturating_sub(1);
                before = &prompt.ids;
                branches.push(Branch { shared, own });
                samples.push(Sample {
                    prompt,
                    version: adapters.len(),
                    place: [index, place],
                    random: ChaCha8Rng::from_seed(seed),
                    reply: Reply::default(),
                    node: None,
                });
            }
        }
        adapters.push(prompts[same_version[0]].1);
    }

    for batch in batches(&branches, batch_tokens) {
        let own: usize = branches[batch.clone()]
            .iter()
            .map(|branch| branch.own)
            .sum();
        let slots = branches[batch.start].shared + own;
        sample_batch(kernels, network, &adapters, &mut samples[batch], slots)?;
    }
    samples.sort_by_key(|sample| sample.place);
    let mut replies = vec![Vec::new(); prompts.len()];
    for sample in samples {
        replies[sample.place[0]].push(sample.reply);
    }
    Ok(replies)
}

fn sample_batch<K: Kernels>(
    kernels: &K,
    network: &Network<K>,
    adapters: &[Option<&Adapter>],
    samples: &mut [Sample],
    slots: usize,
) -> Result<()> {
    let caches = caches(kernels, &network.model.config, slots)?;
    let mut tree = Tree::default();
    for sample in samples.iter_mut().filter(|s| s.prompt.max_tokens() > 0) {
        sample.node = tree.insert(sample.version, &sample.prompt.ids).pop();
    }
    let mut computed = 0;
    while computed < tree.len() {
        while computed < tree.len() {
            let rows = computed..tree.len().min(computed + PASS_ROWS);
            computed = rows.end;
            let pass = Pass::new(kernels, network, adapters, &tree, rows.clone())?;
            let mut hidden = pass.embed()?;
            for (layer, cache) in caches.iter().enumerate() {
                hidden = pass.block(layer, &hidden, Some(cache))?.0;
            }
            for readouts in waiting(samples, rows).chunks(pass.logit_rows()) {
                draw(&pass, &hidden, readouts, samples)?;
            }
        }
        tree.seal();
        for sample in samples.iter_mut().filter(|sample| sample.node.is_some()) {
            let token = sample.advance(&network.model)?;
            sample.node = token.map(|token| tree.child(sample.version, sample.node, token));
        }
    }
    Ok(())
}

/// The samples whose next token comes from one of `rows`.
fn waiting(samples: &[Sample], rows: Range<usize>) -> Vec<Readout<usize>> {
    readouts(samples.iter().enumerate().filter_map(|(index, sample)| {
        let node = sample.node.filter(|node| rows.contains(node))?;
        let sampling = &sample.prompt.sampling;
        let distribution = Distribution {
            temperature: if sampling.temperature > 0.0 {
                sampling.temperature
            } else {
                1.0
            },
            support: Support::after(
                &sample.reply.tokens,
                sampling.min_tokens,
                sample.prompt.choices.as_deref(),
            ),
        };
        Some((node - rows.start, distribution, index))
    }))
}

/// Adds a token to each sample that `readouts` name. The logits stay on the device: a draw picks a
/// block of the vocabulary by its total probability, and then reads only that block.
fn draw<K: Kernels>(
    pass: &Pass<K>,
    hidden: &Tensor,
    readouts: &[Readout<usize>],
    samples: &mut [Sample],
) -> Result<()> {
    let vocab = pass.config.vocab;
    let rows = Tensor::from_iter(readouts.iter().map(|r| r.row as u32), hidden.device())?;
    let (logprobs, _) = pass.logprobs(&pass.select(hidden, &rows)?[1], readouts)?;
    let [blocks, entropies] = pass.kernels.mass(&logprobs)?;
    let (blocks, entropies) = (blocks.to_vec2::<f32>()?, entropies.to_vec2::<f32>()?);
    let broken =
        || Error::Failure("the model's probabilities are not numbers; try a lower `lr`".to_owned());

    // For each draw at a temperature: its sample, its row, its block, and a point within that.
    let mut draws = Vec::new();
    for (row, readout) in readouts.iter().enumerate() {
        let mut kept: Option<(Truncation, Kept)> = None;
        for &index in &readout.uses {
            let sample = &mut samples[index];
            let (block, point) = pick(&blocks[row], sample.random.random()).ok_or_else(broken)?;
            let Sampling {
                temperature,
                truncation,
                ..
            } = *sample.prompt.sampling;
            if let Some(truncation) = truncation.filter(|_| temperature > 0.0) {
                // This alone reads a whole row to the host.
                if kept.as_ref().is_none_or(|(known, _)| *known != truncation) {
                    kept = Some((truncation, truncation.apply(&logprobs.get(row)?.to_vec1()?)));
                }
                let (_, kept) = kept.as_ref().ok_or_else(broken)?;
                let (place, _) = pick(&kept.probs, sample.random.random()).ok_or_else(broken)?;
                sample.reply.tokens.push(kept.tokens[place]);
                sample.reply.logprobs.push(kept.probs[place].ln());
                sample.reply.entropy += kept.entropy;
                sample.reply.kept.push(kept.tokens.clone());
            } else if temperature > 0.0 {
                draws.push((index, row, block, point));
            } else {
                sample
                    .reply
                    .tokens
                    .push(logprobs.get(row)?.argmax(0)?.to_scalar()?);
                sample.reply.logprobs.push(0.0);
            }
        }
    }
    if draws.is_empty() {
        return Ok(());
    }
    // Each block is read once, however many draws fell in it.
    let wanted: BTreeSet<_> = draws
        .iter()
        .map(|&(_, row, block, _)| (row, block))
        .collect();
    let tokens = |block: usize| block * BLOCK..vocab.min((block + 1) * BLOCK);
    let places = wanted
        .iter()
        .flat_map(|&(row, block)| tokens(block).map(move |t| row * vocab + t));
    let gathered = gather(&logprobs, places)?;
    let (mut read, mut rest) = (BTreeMap::new(), &gathered[..]);
    for (row, block) in wanted {
        let logprobs;
        (logprobs, rest) = rest.split_at(tokens(block).len());
        let probs: Vec<f32> = logprobs.iter().map(|logprob| logprob.exp()).collect();
        read.insert((row, block), (logprobs, probs));
    }
    for (index, row, block, point) in draws {
        let (logprobs, probs) = &read[&(row, block)];
        let (offset, _) = pick(probs, point).ok_or_else(broken)?;
        let reply = &mut samples[index].reply;
        reply.tokens.push((block * BLOCK + offset) as u32);
        reply.logprobs.push(logprobs[offset]);
        reply.entropy += f64::from(entropies[row][0]);
    }
    Ok(())
}

/// The item that `point`, from 0 to 1, falls in when the weights are laid end to end, and how far
/// into that item it lies. An item of weight 0 is never picked.
fn pick(weights: &[f32], point: f64) -> Option<(usize, f64)> {
    let total: f64 = weights.iter().map(|&weight| f64::from(weight)).sum();
    if !total.is_finite() {
        return None;
    }
    let mut left = point * total;
    let mut last = None;
    for (index, &weight) in weights
        .iter()
        .enumerate()
        .filter(|(_, weight)| **weight > 0.0)
    {
        let weight = f64::from(weight);
        if left < weight {
            return Some((index, left / weight));
        }
        left -= weight;
        last = Some((index, 1.0));
    }
    last
}

impl Sample<'_> {
    /// The token just drawn, if the reply goes on after it.
    fn advance(&mut self, model: &Model) -> Result<Option<u32>> {
        let Sampling {
            min_tokens,
            max_tokens,
            stop,
            ..
        } = &*self.prompt.sampling;
        let Reply {
            tokens,
            text,
            logprobs,
            cut_off,
            ..
        } = &mut self.reply;
        let last = tokens[tokens.len() - 1];
        if let Some(choices) = &self.prompt.choices {
            let Some(index) = choices.decided(tokens) else {
                return Ok(Some(last));
            };
            tokens.clone_from(&choices.tokens[index]);
            text.clone_from(&choices.texts[index]);
            logprobs.resize(tokens.len(), 0.0);
            return Ok(None);
        }
        let ended = model.ends.contains(&last);
        let complete = ended || tokens.len() >= *max_tokens;
        if !complete && stop.is_empty() && model.stops.is_empty() {
            return Ok(Some(last));
        }
        // A character cut in half decodes as U+FFFD, and is not settled yet.
        let settled = text.trim_end_matches(char::REPLACEMENT_CHARACTER).len();
        *text = model
            .chat
            .decode(&tokens[..tokens.len() - usize::from(ended)])?;
        let found = stop.iter().chain(&model.stops).filter_map(|stop| {
            let from =
                text.ceil_char_boundary((settled + 1).saturating_sub(stop.len()).min(text.len()));
            text[from..].find(stop).map(|at| from + at)
        });
        match found.min().filter(|_| tokens.len() >= *min_tokens) {
            Some(at) => text.truncate(at),
            None if complete => *cut_off = !ended,
            None => return Ok(Some(last)),
        }
        if model.chat.plain {
            // The space before the reply and the line breaks after it are the layout's.
            *text = text.trim().to_owned();
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::pick;

    #[test]
    fn a_point_picks_by_cumulative_weight() {
        let weights = [0.0, 1.0, 0.0, 3.0, 0.0];
        assert_eq!(pick(&weights, 0.0), Some((1, 0.0)));
        assert_eq!(pick(&weights, 0.625), Some((3, 0.5)));
        assert_eq!(pick(&weights, 1.0), Some((3, 1.0)));
        assert_eq!(pick(&[0.0], 0.5), None);
        assert_eq!(pick(&[1.0, f32::NAN], 0.5), None);
    }
}
