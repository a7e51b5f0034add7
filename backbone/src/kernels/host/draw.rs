//! Drawing tokens from their log-probabilities.

use candle_core::{Result, Tensor};

use super::ops::{HostOps, VOCAB_BLOCK};
use super::truncation::Candidates;
use crate::kernels::arguments::{Draw, Drawn, Truncation};

/// A draw first picks a block of the vocabulary by its total probability, and then a token in it.
pub(super) fn draw_tokens(
    ops: &impl HostOps,
    logprobs: &Tensor,
    draws: &[(usize, Draw)],
) -> Result<Vec<Drawn>> {
    let [block_probs, entropies] = ops.block_probs_and_entropy(logprobs)?;
    let block_probs = block_probs.to_vec2::<f32>()?;
    let entropies = entropies.to_vec2::<f32>()?;
    let mut truncated: Option<((usize, Truncation), Candidates)> = None;
    let mut all = Vec::new();
    for &(row, draw) in draws {
        let logprobs = logprobs.get(row)?;
        let drawn = |token: usize| -> Result<_> {
            Ok(Drawn {
                token: token as u32,
                logprob: logprobs.get(token)?.to_scalar()?,
                entropy: entropies[row][0].into(),
                candidates: None,
            })
        };
        let found = match draw {
            _ if pick(&block_probs[row], 0.0).is_none() => None,
            Draw::Given(token) => Some(drawn(token as usize)?),
            Draw::Greedy => Some(drawn(logprobs.argmax(0)?.to_scalar::<u32>()? as usize)?),
            Draw::Random(point) => pick_token(&logprobs, &block_probs[row], point)?
                .map(drawn)
                .transpose()?,
            Draw::Truncated(point, truncation) => {
                let (_, candidates) = match &mut truncated {
                    Some(known) if known.0 == (row, truncation) => known,
                    other => {
                        other.insert(((row, truncation), truncation.apply(&logprobs.to_vec1()?)))
                    }
                };
                pick(&candidates.probs, point).map(|(chosen, _)| Drawn {
                    token: candidates.tokens[chosen],
                    logprob: candidates.probs[chosen].ln(),
                    entropy: candidates.entropy,
                    candidates: Some(candidates.tokens.clone()),
                })
            }
        };
        all.push(found.unwrap_or(Drawn {
            token: 0,
            logprob: f32::NAN,
            entropy: f64::NAN,
            candidates: None,
        }));
    }
    Ok(all)
}

fn pick_token(logprobs: &Tensor, block_probs: &[f32], point: f64) -> Result<Option<usize>> {
    let Some((block, point)) = pick(block_probs, point) else {
        return Ok(None);
    };
    let first = block * VOCAB_BLOCK;
    let block = logprobs.narrow(0, first, VOCAB_BLOCK.min(logprobs.elem_count() - first))?;
    // `choices` rule out nearly every token, and libm takes a slow path where the result rounds to 0.
    let exp = |logprob: f32| if logprob < -104.0 { 0.0 } else { logprob.exp() };
    let probs: Vec<f32> = block.to_vec1()?.into_iter().map(exp).collect();
    Ok(pick(&probs, point).map(|(offset, _)| first + offset))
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
