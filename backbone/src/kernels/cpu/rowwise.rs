//! The fused operations on one token's row.

use super::math::{dot, exp, max, reduce, sigmoid, sum};
use super::simd::per_isa;
use crate::kernels::arguments::{Distribution, Support};
use crate::kernels::host::{MASKED, VOCAB_BLOCK};

#[inline(always)]
fn inverse_rms(x: &[f32], eps: f32) -> f32 {
    1.0 / (dot(x, x) / x.len() as f32 + eps).sqrt()
}

per_isa! {
    pub(super) fn rms_norm<V>(x: &[f32], weight: &[f32], eps: f32, y: &mut [f32]) {
        let scale = inverse_rms(x, eps);
        for ((y, x), weight) in y.iter_mut().zip(x).zip(weight) {
            *y = x * scale * weight;
        }
    }
}

per_isa! {
    pub(super) fn rms_norm_backward<V>(
        dy: &[f32], x: &[f32], weight: &[f32], eps: f32, dx: &mut [f32],
    ) {
        let scale = inverse_rms(x, eps);
        for ((dx, dy), weight) in dx.iter_mut().zip(dy).zip(weight) {
            *dx = dy * weight;
        }
        let projection = dot(dx, x) * scale * scale / x.len() as f32;
        for (dx, x) in dx.iter_mut().zip(x) {
            *dx = (*dx - x * projection) * scale;
        }
    }
}

per_isa! {
    pub(super) fn rope<V>(x: &mut [f32], cos: &[f32], sin: &[f32], head_dim: usize) {
        for head in x.chunks_exact_mut(head_dim) {
            let (first, second) = head.split_at_mut(cos.len());
            for (((a, b), cos), sin) in first.iter_mut().zip(second).zip(cos).zip(sin) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
}

per_isa! {
    /// The activation is `x * sigmoid(a * x + b * x³)`, and `coefficients` is `[a, b]`.
    pub(super) fn glu<V>(coefficients: [f32; 2], gate: &[f32], up: &[f32], y: &mut [f32]) {
        let [a, b] = coefficients;
        for ((y, &gate), up) in y.iter_mut().zip(gate).zip(up) {
            *y = gate * sigmoid(gate * (a + b * gate * gate)) * up;
        }
    }
}

per_isa! {
    pub(super) fn glu_backward<V>(
        coefficients: [f32; 2], inputs: [&[f32]; 3], dgate: &mut [f32], dup: &mut [f32],
    ) {
        let [a, b] = coefficients;
        let [dy, gate, up] = inputs;
        let inputs = dy.iter().zip(gate).zip(up);
        for ((dgate, dup), ((dy, &gate), up)) in dgate.iter_mut().zip(dup).zip(inputs) {
            let cubic = b * gate * gate;
            let sigmoid = sigmoid(gate * (a + cubic));
            let activated = gate * sigmoid;
            *dgate = dy * up * (sigmoid + activated * (1.0 - sigmoid) * (a + 3.0 * cubic));
            *dup = dy * activated;
        }
    }
}

per_isa! {
    pub(super) fn log_softmax<V>(logits: &mut [f32], distribution: &Distribution, eos_ids: &[u32]) {
        match &distribution.support {
            Support::All => {}
            Support::NoEos => {
                eos_ids.iter().for_each(|&eos| logits[eos as usize] = f32::NEG_INFINITY);
            }
            Support::Only(tokens) => {
                let kept: Vec<f32> = tokens.iter().map(|&token| logits[token as usize]).collect();
                logits.fill(f32::NEG_INFINITY);
                tokens.iter().zip(kept).for_each(|(&token, logit)| logits[token as usize] = logit);
            }
        }
        let max_logit = max(logits);
        let scale = 1.0 / distribution.temperature;
        // A running f32 sum over the whole vocabulary would lose its small terms, so sum by blocks.
        let mut total = 0f64;
        for block in logits.chunks_mut(VOCAB_BLOCK) {
            let mut probs = [0f32; VOCAB_BLOCK];
            for (logit, prob) in block.iter_mut().zip(&mut probs) {
                *logit = (*logit - max_logit) * scale;
                *prob = exp(*logit);
            }
            total += f64::from(sum(&probs));
        }
        let shift = total.ln() as f32;
        for logit in logits {
            // `f32::max` would hide a logit that is NaN.
            *logit = if *logit < MASKED { MASKED } else { *logit - shift };
        }
    }
}

per_isa! {
    /// Writes the total probability of each block to `blocks`, and returns the entropy.
    pub(super) fn block_probs_and_entropy<V>(logprobs: &[f32], blocks: &mut [f32]) -> f32 {
        let mut entropy = 0.0;
        for (logprobs, block_prob) in logprobs.chunks(VOCAB_BLOCK).zip(blocks) {
            let mut probs = [0f32; VOCAB_BLOCK];
            for (prob, &logprob) in probs.iter_mut().zip(logprobs) {
                *prob = exp(logprob);
            }
            *block_prob = sum(&probs);
            entropy += reduce(&probs[..logprobs.len()], logprobs, 0.0, |p, l| -p * l, |a, b| a + b);
        }
        entropy
    }
}

per_isa! {
    /// Overwrites log-probabilities with the part of the logits' gradient that every token has.
    /// The caller adds the part that only the sampled tokens have.
    pub(super) fn dense_logits_gradient<V>(
        logprobs: &mut [f32], logprob_weight: f32, entropy_weight: f32,
    ) {
        let mut offset = -logprob_weight;
        if entropy_weight != 0.0 {
            let entropy = reduce(logprobs, logprobs, 0.0, |l, _| -exp(l) * l, |a, b| a + b);
            offset += entropy_weight * entropy;
        }
        for logprob in logprobs {
            *logprob = exp(*logprob) * (offset + entropy_weight * *logprob);
        }
    }
}
