//! Drawing the next tokens from their log-probabilities.
//!
//! A whole row is too large to copy from the device for every token. So a draw first picks a block
//! of the vocabulary by the block's total probability, and then copies only that block.

use std::collections::{BTreeMap, BTreeSet};

use candle_core::Tensor;
use rand::RngExt;

use super::generation::Generation;
use super::truncation::{Candidates, Truncation};
use crate::kernels::{Kernels, VOCAB_BLOCK};
use crate::transformer::{LogitsRow, gather};
use crate::{Error, Result};

/// A draw that has picked its block, and still has to pick a token in it.
struct BlockDraw {
    generation: usize,
    row: usize,
    block: usize,
    /// Where the draw fell in the block, from 0 to 1.
    point: f64,
    entropy: f32,
}

/// Adds one token to every reader of `rows`. The readers are indices into `generations`.
pub(super) fn draw_tokens(
    kernels: &impl Kernels,
    logprobs: &Tensor,
    rows: &[LogitsRow<usize>],
    generations: &mut [Generation],
) -> Result<()> {
    let [block_probs, entropies] = kernels.block_probs_and_entropy(logprobs)?;
    let block_probs = block_probs.to_vec2::<f32>()?;
    let entropies = entropies.to_vec2::<f32>()?;

    let mut draws = Vec::new();
    let mut fixed = Vec::new();
    for (row, LogitsRow { readers, .. }) in rows.iter().enumerate() {
        let mut cached: Option<(Truncation, Candidates)> = None;
        for &index in readers {
            let Generation {
                request,
                rng,
                reply,
                given,
                ..
            } = &mut generations[index];
            // Every kind of draw does this, which also detects probabilities that are NaN.
            let (block, point) = pick(&block_probs[row], rng.random()).ok_or_else(not_numbers)?;
            if given.is_some() || request.sampling.temperature == 0.0 {
                let token = match given {
                    Some(tokens) => tokens[reply.tokens.len()],
                    None => logprobs.get(row)?.argmax(0)?.to_scalar()?,
                };
                reply.tokens.push(token);
                reply.entropy += f64::from(entropies[row][0]);
                fixed.push((index, row * logprobs.dim(1)? + token as usize));
            } else if let Some(truncation) = request.sampling.truncation {
                // Only top-k and top-p need the whole row on the host.
                let (_, candidates) = match &mut cached {
                    Some(known) if known.0 == truncation => known,
                    other => {
                        other.insert((truncation, truncation.apply(&logprobs.get(row)?.to_vec1()?)))
                    }
                };
                let (chosen, _) = pick(&candidates.probs, rng.random()).ok_or_else(not_numbers)?;
                reply.tokens.push(candidates.tokens[chosen]);
                reply.logprobs.push(candidates.probs[chosen].ln());
                reply.entropy += candidates.entropy;
                reply.candidates.push(candidates.tokens.clone());
            } else {
                draws.push(BlockDraw {
                    generation: index,
                    row,
                    block,
                    point,
                    entropy: entropies[row][0],
                });
            }
        }
    }
    if !fixed.is_empty() {
        let values = gather(logprobs, fixed.iter().map(|&(_, offset)| offset))?;
        for ((index, _), logprob) in fixed.into_iter().zip(values) {
            generations[index].reply.logprobs.push(logprob);
        }
    }
    draw_in_blocks(logprobs, &draws, generations)
}

fn draw_in_blocks(
    logprobs: &Tensor,
    draws: &[BlockDraw],
    generations: &mut [Generation],
) -> Result<()> {
    if draws.is_empty() {
        return Ok(());
    }
    // One copy fetches all the blocks, each once, however many draws fell in it.
    let vocab_size = logprobs.dim(1)?;
    let tokens_in = |block: usize| block * VOCAB_BLOCK..vocab_size.min((block + 1) * VOCAB_BLOCK);
    let wanted: BTreeSet<_> = draws.iter().map(|draw| (draw.row, draw.block)).collect();
    let indices = wanted
        .iter()
        .flat_map(|&(row, block)| tokens_in(block).map(move |token| row * vocab_size + token));
    let gathered = gather(logprobs, indices)?;

    let mut blocks = BTreeMap::new();
    let mut start = 0;
    for (row, block) in wanted {
        let logprobs = &gathered[start..][..tokens_in(block).len()];
        start += logprobs.len();
        let probs: Vec<f32> = logprobs.iter().map(|logprob| logprob.exp()).collect();
        blocks.insert((row, block), (logprobs, probs));
    }
    for draw in draws {
        let (logprobs, probs) = &blocks[&(draw.row, draw.block)];
        let (offset, _) = pick(probs, draw.point).ok_or_else(not_numbers)?;
        let reply = &mut generations[draw.generation].reply;
        reply
            .tokens
            .push((draw.block * VOCAB_BLOCK + offset) as u32);
        reply.logprobs.push(logprobs[offset]);
        reply.entropy += f64::from(draw.entropy);
    }
    Ok(())
}

fn not_numbers() -> Error {
    Error::Failure("the model's probabilities are not numbers; try a lower `lr`".to_owned())
}

/// Lays the weights end to end and finds the one at `point`, which runs from 0 to 1. Returns its
/// index, and where in it the point lies, again from 0 to 1. A weight of 0 is never picked.
fn pick(weights: &[f32], point: f64) -> Option<(usize, f64)> {
    let total: f64 = weights.iter().map(|&weight| f64::from(weight)).sum();
    if !total.is_finite() {
        return None;
    }
    let mut remaining = point * total;
    let mut last = None;
    for (index, &weight) in weights.iter().enumerate() {
        let weight = f64::from(weight);
        if weight > 0.0 {
            if remaining < weight {
                return Some((index, remaining / weight));
            }
            remaining -= weight;
            last = Some((index, 1.0));
        }
    }
    last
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
