//! Every operation in terms of candle's own, which is what the CPU's are tested against.

use candle_core::{D, DType, Device, Result, Tensor};

use super::ops::{HostOps, MASKED, VOCAB_BLOCK};
use crate::kernels::arguments::{Direction, Distribution, LoraTerm, LossTerm, Support, row_totals};
use crate::model::layer::{Activation, Scoring};

#[derive(Clone)]
pub(crate) struct ReferenceOps;

/// The softmax of the attention scores, as `[kv_heads, group * rows, slots]`. A group is the query
/// heads that share one key and value head. With a cap, this also returns `tanh(scores / cap)`.
fn attention_weights(
    q: &Tensor,
    k: &Tensor,
    mask: &Tensor,
    scoring: Scoring,
) -> Result<(Tensor, Option<Tensor>)> {
    let (rows, slots) = mask.dims2()?;
    let mut scores = (q * f64::from(scoring.scale))?.matmul(&k.t()?)?;
    let mut tanh = None;
    if let Some(cap) = scoring.cap.map(f64::from) {
        scores = (&*tanh.insert((scores / cap)?.tanh()?) * cap)?;
    }
    let masked = scores.reshape(((), rows, slots))?.broadcast_add(mask)?;
    let exp = masked
        .broadcast_sub(&masked.max_keepdim(D::Minus1)?)?
        .exp()?;
    let weights = exp.broadcast_div(&exp.sum_keepdim(D::Minus1)?)?;
    Ok((weights.reshape(scores.shape())?, tanh))
}

/// The factor by which an activation multiplies `x`.
fn activation_sigmoid(activation: Activation, x: &Tensor) -> Result<Tensor> {
    let [a, b] = activation.coefficients().map(f64::from);
    ((x.sqr()?.affine(-b, -a)? * x)?.exp()? + 1.0)?.recip()
}

/// Reshapes `[rows, heads * head_dim]` to `[kv_heads, group * rows, head_dim]`.
fn by_head(x: &Tensor, kv_heads: usize, head_dim: usize) -> Result<Tensor> {
    x.reshape((x.dim(0)?, (), head_dim))?
        .transpose(0, 1)?
        .contiguous()?
        .reshape((kv_heads, (), head_dim))
}

/// The inverse of [`by_head`].
fn by_row(x: &Tensor, rows: usize) -> Result<Tensor> {
    x.reshape(((), rows, x.dim(2)?))?
        .transpose(0, 1)?
        .contiguous()?
        .reshape((rows, ()))
}

fn inverse_rms(x: &Tensor, eps: f32) -> Result<Tensor> {
    (x.sqr()?.mean_keepdim(1)? + f64::from(eps))?
        .sqrt()?
        .recip()
}

/// Adds `values` to the elements at `indices`, which index the flattened tensor.
fn add_at(x: &Tensor, indices: Vec<u32>, values: Vec<f32>) -> Result<Tensor> {
    let indices = Tensor::new(indices, x.device())?;
    let values = Tensor::new(values, x.device())?;
    x.flatten_all()?
        .index_add(&indices, &values, 0)?
        .reshape(x.shape())
}

/// Splits `x` and the mask into blocks of rows, so that the memory for the attention weights grows
/// only with the number of slots. Each block of the mask comes as a term to add to the scores.
fn row_blocks<'a>(
    x: &'a Tensor,
    mask: &'a Tensor,
) -> impl Iterator<Item = Result<(Tensor, Tensor)>> + 'a {
    const ROWS: usize = 512;
    let rows = mask.dims()[0];
    (0..rows).step_by(ROWS).map(move |first| {
        let len = ROWS.min(rows - first);
        let masked = mask.narrow(0, first, len)?.to_dtype(DType::F32)?;
        Ok((x.narrow(0, first, len)?, (masked * f64::from(MASKED))?))
    })
}

fn plus(x: Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
    match addend {
        Some(addend) => x + addend,
        None => Ok(x),
    }
}

impl HostOps for ReferenceOps {
    type Matrix = Tensor;
    /// `[rows, slots]` bytes: 1 where a row does not attend to a slot.
    type Mask = Tensor;

    fn load_matrix(&self, weight: &Tensor) -> Result<Tensor> {
        weight.to_dtype(DType::F32)
    }

    fn embed(&self, matrix: &Tensor, ids: &[u32]) -> Result<Tensor> {
        matrix.index_select(&Tensor::new(ids, &Device::Cpu)?, 0)
    }

    fn linear(
        &self,
        x: &Tensor,
        matrix: &Tensor,
        direction: Direction,
        loras: &[LoraTerm<Tensor>],
        addend: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let matrix = match direction {
            Direction::Forward => matrix.t()?,
            Direction::Backward => matrix.clone(),
        };
        let y = plus(x.matmul(&matrix)?, addend)?;
        let mut lora_hidden = Vec::new();
        for LoraTerm { rows, down, up, .. } in loras {
            let hidden = x.narrow(0, rows.start, rows.len())?.matmul(&down.t()?)?;
            let sum = (y.narrow(0, rows.start, rows.len())? + hidden.matmul(up)?)?;
            y.slice_set(&sum, 0, rows.start)?;
            lora_hidden.push(hidden);
        }
        Ok((y, lora_hidden))
    }

    fn transposed_matmul(&self, a: &Tensor, b: &Tensor, addend: Option<Tensor>) -> Result<Tensor> {
        plus(a.t()?.matmul(b)?, addend.as_ref())
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
        x.broadcast_mul(&inverse_rms(x, eps)?)?
            .broadcast_mul(weight)
    }

    fn rms_norm_backward(
        &self,
        dy: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        eps: f32,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let scale = inverse_rms(x, eps)?;
        let normed = x.broadcast_mul(&scale)?;
        let dnormed = dy.broadcast_mul(weight)?;
        let projection = normed.broadcast_mul(&(&dnormed * &normed)?.mean_keepdim(1)?)?;
        plus((dnormed - projection)?.broadcast_mul(&scale)?, addend)
    }

    fn rope(&self, x: Tensor, cos: &Tensor, sin: &Tensor, head_dim: usize) -> Result<Tensor> {
        let (rows, half) = cos.dims2()?;
        let heads = x.reshape((rows, (), head_dim))?;
        let a = heads.narrow(2, 0, half)?;
        let b = heads.narrow(2, half, half)?;
        let cos = cos.unsqueeze(1)?;
        let sin = sin.unsqueeze(1)?;
        let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
        let second = (b.broadcast_mul(&cos)? + a.broadcast_mul(&sin)?)?;
        let mut parts = vec![first, second];
        if 2 * half < head_dim {
            parts.push(
                heads
                    .narrow(2, 2 * half, head_dim - 2 * half)?
                    .contiguous()?,
            );
        }
        Tensor::cat(&parts, 2)?.reshape(x.shape())
    }

    fn attention_mask(&self, visible: Vec<Vec<u32>>, slots: usize) -> Result<Tensor> {
        let mut masked = vec![1u8; visible.len() * slots];
        for (row, visible) in masked.chunks_mut(slots).zip(&visible) {
            for &slot in visible {
                row[slot as usize] = 0;
            }
        }
        Tensor::from_vec(masked, (visible.len(), slots), &Device::Cpu)
    }

    fn attention(
        &self,
        [q, k, v]: [&Tensor; 3],
        mask: &Tensor,
        scoring: Scoring,
    ) -> Result<Tensor> {
        let head_dim = scoring.head_dim;
        let kv_heads = k.dim(1)? / head_dim;
        let k = by_head(k, kv_heads, head_dim)?;
        let v = by_head(v, kv_heads, head_dim)?;
        let outputs = row_blocks(q, mask).map(|block| {
            let (q, mask) = block?;
            let q = by_head(&q, kv_heads, head_dim)?;
            let (weights, _) = attention_weights(&q, &k, &mask, scoring)?;
            by_row(&weights.matmul(&v)?, mask.dim(0)?)
        });
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }

    fn attention_backward(
        &self,
        dy: &Tensor,
        [q, k, v]: [&Tensor; 3],
        mask: &Tensor,
        scoring: Scoring,
    ) -> Result<[Tensor; 3]> {
        let head_dim = scoring.head_dim;
        let slots = mask.dim(1)?;
        let kv_heads = k.dim(1)? / head_dim;
        let k = by_head(k, kv_heads, head_dim)?;
        let v = by_head(v, kv_heads, head_dim)?;
        let mut dq = Vec::new();
        let mut dk = k.zeros_like()?;
        let mut dv = v.zeros_like()?;
        let mut done = 0;
        for block in row_blocks(q, mask) {
            let (q, mask) = block?;
            let rows = mask.dim(0)?;
            let q = by_head(&q, kv_heads, head_dim)?;
            let dy = by_head(&dy.narrow(0, done, rows)?, kv_heads, head_dim)?;
            done += rows;
            let (weights, tanh) = attention_weights(&q, &k, &mask, scoring)?;
            let dweights = dy.matmul(&v.t()?)?;
            let centred = dweights.broadcast_sub(&(&dweights * &weights)?.sum_keepdim(2)?)?;
            let mut dscores = ((centred * &weights)? * f64::from(scoring.scale))?;
            if let Some(tanh) = tanh {
                dscores = (dscores * (1.0 - tanh.sqr()?)?)?;
            }
            dq.push(by_row(&dscores.matmul(&k)?, rows)?);
            dk = (dk + dscores.t()?.matmul(&q)?)?;
            dv = (dv + weights.t()?.matmul(&dy)?)?;
        }
        Ok([
            Tensor::cat(&dq, 0)?,
            by_row(&dk, slots)?,
            by_row(&dv, slots)?,
        ])
    }

    fn glu(&self, activation: Activation, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        let activated = match activation {
            Activation::Silu => gate.silu()?,
            Activation::GeluTanh => gate.gelu()?,
        };
        activated * up
    }

    fn glu_backward(
        &self,
        activation: Activation,
        dy: &Tensor,
        gate: &Tensor,
        up: &Tensor,
    ) -> Result<[Tensor; 2]> {
        let [a, b] = activation.coefficients().map(f64::from);
        let sigmoid = activation_sigmoid(activation, gate)?;
        let activated = (gate * &sigmoid)?;
        let inner_slope = gate.sqr()?.affine(3.0 * b, a)?;
        let slope = (&sigmoid + ((&activated * (1.0 - &sigmoid)?)? * inner_slope)?)?;
        Ok([((dy * up)? * slope)?, (dy * activated)?])
    }

    fn log_softmax(
        &self,
        logits: Tensor,
        rows: &[Distribution],
        eos_ids: &[u32],
    ) -> Result<Tensor> {
        let column = |value: fn(&Distribution) -> f32| {
            Tensor::from_iter(rows.iter().map(value), &Device::Cpu)?.unsqueeze(1)
        };
        // Each row starts as all masked or all allowed, and then its few exceptions are changed.
        let vocab = logits.dim(1)?;
        let mut indices = Vec::new();
        let mut changes = Vec::new();
        for (row, distribution) in rows.iter().enumerate() {
            let (tokens, change) = match &distribution.support {
                Support::All => continue,
                Support::NoEos => (eos_ids, MASKED),
                Support::Only(tokens) => (&tokens[..], -MASKED),
            };
            indices.extend(tokens.iter().map(|token| (row * vocab) as u32 + token));
            changes.resize(indices.len(), change);
        }
        let mut scaled = logits.broadcast_div(&column(|row| row.temperature)?)?;
        if !indices.is_empty() {
            let row_mask = column(|row| {
                if matches!(row.support, Support::Only(_)) {
                    MASKED
                } else {
                    0.0
                }
            })?;
            let mask = row_mask.broadcast_as(logits.shape())?.contiguous()?;
            scaled = (scaled + add_at(&mask, indices, changes)?)?;
        }
        let shifted = scaled.broadcast_sub(&scaled.max_keepdim(1)?)?;
        shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(1)?.log()?)
    }

    fn block_probs_and_entropy(&self, logprobs: &Tensor) -> Result<[Tensor; 2]> {
        let (rows, vocab) = logprobs.dims2()?;
        let probs = logprobs.exp()?;
        let blocks = probs
            .pad_with_zeros(1, 0, vocab.next_multiple_of(VOCAB_BLOCK) - vocab)?
            .reshape((rows, (), VOCAB_BLOCK))?
            .sum(2)?;
        Ok([blocks, (probs * logprobs)?.sum_keepdim(1)?.neg()?])
    }

    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[LossTerm]) -> Result<Tensor> {
        let (rows, vocab) = logprobs.dims2()?;
        let [logprob_weights, entropy_weights] =
            row_totals(terms, rows).map(|sums| Tensor::from_vec(sums, (rows, 1), &Device::Cpu));
        let probs = logprobs.exp()?;
        let mut gradient = probs.broadcast_mul(&logprob_weights?.neg()?)?;
        if terms.iter().any(|term| term.entropy_weight != 0.0) {
            let weighted = (&probs * logprobs)?;
            let centred = (&weighted - probs.broadcast_mul(&weighted.sum_keepdim(1)?)?)?;
            gradient = (gradient + centred.broadcast_mul(&entropy_weights?)?)?;
        }
        let indices = terms
            .iter()
            .map(|term| (term.row * vocab) as u32 + term.token);
        add_at(
            &gradient,
            indices.collect(),
            terms.iter().map(|term| term.logprob_weight).collect(),
        )
    }
}
