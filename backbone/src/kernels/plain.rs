//! Every operation in candle's device-generic ops: what a GPU runs, and what the tuned CPU
//! kernels are checked against. Nothing here reads a tensor back to the host.

use candle_core::{D, DType, Device, Result, Tensor};

use super::{BARRED, BLOCK, Direction, Distribution, Kernels, LowRank, Term, row_weights};

pub(crate) struct Plain {
    pub device: Device,
    /// The type of the weight matrices and of their products. Everything else is f32.
    pub dtype: DType,
}

impl Plain {
    /// `[rows, slots]` attention weights for each key head and each query head in its group:
    /// `[key heads, group * rows, slots]`.
    fn weights(q: &Tensor, k: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (key_heads, queries, head) = q.dims3()?;
        let (rows, slots) = mask.dims2()?;
        let scores = (q / (head as f64).sqrt())?
            .matmul(&k.t()?)?
            .reshape(((), rows, slots))?
            .broadcast_add(mask)?;
        let exp = scores
            .broadcast_sub(&scores.max_keepdim(D::Minus1)?)?
            .exp()?;
        exp.broadcast_div(&exp.sum_keepdim(D::Minus1)?)?
            .reshape((key_heads, queries, slots))
    }
}

/// `[rows, heads * head]` to `[key heads, group * rows, head]`.
fn by_head(x: &Tensor, key_heads: usize, head: usize) -> Result<Tensor> {
    x.reshape((x.dim(0)?, (), head))?
        .transpose(0, 1)?
        .contiguous()?
        .reshape((key_heads, (), head))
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

fn plus(x: Tensor, onto: Option<&Tensor>) -> Result<Tensor> {
    match onto {
        Some(onto) => x + onto,
        None => Ok(x),
    }
}

impl Kernels for Plain {
    type Matrix = Tensor;
    /// `[rows, slots]`, added to the scores.
    type Mask = Tensor;

    fn device(&self) -> &Device {
        &self.device
    }

    fn matrix(&self, weight: &Tensor) -> Result<Tensor> {
        weight.to_dtype(self.dtype)?.to_device(&self.device)
    }

    fn embed(&self, matrix: &Tensor, ids: &[u32]) -> Result<Tensor> {
        matrix
            .index_select(&Tensor::new(ids, &self.device)?, 0)?
            .to_dtype(DType::F32)
    }

    fn linear(
        &self,
        x: &Tensor,
        matrix: &Tensor,
        direction: Direction,
        adapters: &[LowRank],
        onto: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let matrix = match direction {
            Direction::Forward => matrix.t()?,
            Direction::Backward => matrix.clone(),
        };
        let product = x.to_dtype(self.dtype)?.matmul(&matrix)?;
        let y = plus(product.to_dtype(DType::F32)?, onto)?;
        let mut inners = Vec::new();
        for LowRank { rows, down, up } in adapters {
            let inner = x.narrow(0, rows.start, rows.len())?.matmul(&down.t()?)?;
            let sum = (y.narrow(0, rows.start, rows.len())? + inner.matmul(up)?)?;
            y.slice_set(&sum, 0, rows.start)?;
            inners.push(inner);
        }
        Ok((y, inners))
    }

    fn outer(&self, a: &Tensor, b: &Tensor, onto: Option<Tensor>) -> Result<Tensor> {
        plus(a.t()?.matmul(b)?, onto.as_ref())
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
        onto: Option<&Tensor>,
    ) -> Result<Tensor> {
        let scale = inverse_rms(x, eps)?;
        let unit = x.broadcast_mul(&scale)?;
        let dunit = dy.broadcast_mul(weight)?;
        let along = unit.broadcast_mul(&(&dunit * &unit)?.mean_keepdim(1)?)?;
        plus((dunit - along)?.broadcast_mul(&scale)?, onto)
    }

    fn rotate(&self, x: Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (rows, half) = cos.dims2()?;
        let heads = x.reshape((rows, (), 2 * half))?;
        let (a, b) = (heads.narrow(2, 0, half)?, heads.narrow(2, half, half)?);
        let (cos, sin) = (cos.unsqueeze(1)?, sin.unsqueeze(1)?);
        let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
        let second = (b.broadcast_mul(&cos)? + a.broadcast_mul(&sin)?)?;
        Tensor::cat(&[first, second], 2)?.reshape(x.shape())
    }

    fn mask(&self, visible: Vec<Vec<u32>>, slots: usize) -> Result<Tensor> {
        // Sent as bytes, a quarter of the traffic.
        let mut hidden = vec![1u8; visible.len() * slots];
        for (row, visible) in hidden.chunks_mut(slots).zip(&visible) {
            for &slot in visible {
                row[slot as usize] = 0;
            }
        }
        Tensor::from_vec(hidden, (visible.len(), slots), &self.device)?.to_dtype(DType::F32)?
            * f64::from(BARRED)
    }

    fn attention(&self, qkv: [&Tensor; 3], mask: &Tensor, head: usize) -> Result<Tensor> {
        let key_heads = qkv[1].dim(1)? / head;
        let [q, k, v] = qkv.map(|x| by_head(x, key_heads, head));
        by_row(&Self::weights(&q?, &k?, mask)?.matmul(&v?)?, mask.dim(0)?)
    }

    fn attention_backward(
        &self,
        dy: &Tensor,
        qkv: [&Tensor; 3],
        mask: &Tensor,
        head: usize,
    ) -> Result<[Tensor; 3]> {
        let (rows, slots) = mask.dims2()?;
        let key_heads = qkv[1].dim(1)? / head;
        let [q, k, v] = qkv.map(|x| by_head(x, key_heads, head));
        let (q, k, v, dy) = (q?, k?, v?, by_head(dy, key_heads, head)?);
        let weights = Self::weights(&q, &k, mask)?;
        let dweights = dy.matmul(&v.t()?)?;
        let centred = dweights.broadcast_sub(&(&dweights * &weights)?.sum_keepdim(2)?)?;
        let dscores = ((centred * &weights)? / (head as f64).sqrt())?;
        Ok([
            by_row(&dscores.matmul(&k)?, rows)?,
            by_row(&dscores.t()?.matmul(&q)?, slots)?,
            by_row(&weights.t()?.matmul(&dy)?, slots)?,
        ])
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        gate.silu()? * up
    }

    fn swiglu_backward(&self, dy: &Tensor, gate: &Tensor, up: &Tensor) -> Result<[Tensor; 2]> {
        let sigmoid = (gate.neg()?.exp()? + 1.0)?.recip()?;
        let silu = (gate * &sigmoid)?;
        let slope = (&sigmoid + (&silu * (1.0 - &sigmoid)?)?)?;
        Ok([((dy * up)? * slope)?, (dy * silu)?])
    }

    fn log_softmax(&self, logits: Tensor, rows: &[Distribution], ends: &[u32]) -> Result<Tensor> {
        let column = |value: fn(&Distribution) -> f32| {
            Tensor::from_iter(rows.iter().map(value), &self.device)?.unsqueeze(1)
        };
        let mut is_end = vec![0f32; logits.dim(1)?];
        for &end in ends {
            is_end[end as usize] = 1.0;
        }
        let bars = column(|row| if row.may_end { 0.0 } else { BARRED })?
            .broadcast_mul(&Tensor::new(is_end, &self.device)?.unsqueeze(0)?)?;
        let tempered = (logits.broadcast_div(&column(|row| row.temperature)?)? + bars)?;
        let shifted = tempered.broadcast_sub(&tempered.max_keepdim(1)?)?;
        shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(1)?.log()?)
    }

    fn mass(&self, logprobs: &Tensor) -> Result<[Tensor; 2]> {
        let (rows, vocab) = logprobs.dims2()?;
        let probs = logprobs.exp()?;
        let blocks = probs
            .pad_with_zeros(1, 0, vocab.next_multiple_of(BLOCK) - vocab)?
            .reshape((rows, (), BLOCK))?
            .sum(2)?;
        Ok([blocks, (probs * logprobs)?.sum_keepdim(1)?.neg()?])
    }

    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[Term]) -> Result<Tensor> {
        let (rows, vocab) = logprobs.dims2()?;
        let totals = Tensor::from_vec(row_weights(terms, rows), (rows, 1), &self.device)?;
        let places = terms
            .iter()
            .map(|term| (term.row * vocab) as u32 + term.token);
        let weights = terms.iter().map(|term| term.weight);
        logprobs
            .exp()?
            .broadcast_mul(&totals.neg()?)?
            .flatten_all()?
            .index_add(
                &Tensor::from_iter(places, &self.device)?,
                &Tensor::from_iter(weights, &self.device)?,
                0,
            )?
            .reshape((rows, vocab))
    }
}
