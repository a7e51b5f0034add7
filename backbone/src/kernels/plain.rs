//! Every operation in candle's device-generic ops: what a GPU runs, and what the tuned CPU
//! kernels are checked against. Nothing here reads a tensor back to the host.

use candle_core::{D, DType, Device, Result, Tensor};

use super::{BARRED, BLOCK, Direction, Distribution, Kernels, LowRank, Support, Term, row_totals};

pub(crate) struct Plain {
    pub device: Device,
    /// The type of the weight matrices and of their products. Everything else is f32.
    pub dtype: DType,
}

impl Plain {
    /// With bf16 weights, unless the GPU is older than Ampere and has no kernels for them.
    pub fn on_gpu(device: Device) -> Self {
        let probe = || {
            let one = Tensor::ones((1, 1), DType::F32, &device)?.to_dtype(DType::BF16)?;
            one.index_select(&Tensor::new(&[0u32], &device)?, 0)?
                .matmul(&one)
        };
        let dtype = probe().map_or(DType::F32, |_| DType::BF16);
        Self { device, dtype }
    }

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

/// Adds `values` to the elements at `places`, which count through all the rows.
fn add_at(x: &Tensor, places: Vec<u32>, values: Vec<f32>) -> Result<Tensor> {
    let (places, values) = (
        Tensor::new(places, x.device())?,
        Tensor::new(values, x.device())?,
    );
    x.flatten_all()?
        .index_add(&places, &values, 0)?
        .reshape(x.shape())
}

/// `x` and the mask in blocks of rows, so that attention weights grow with the slots alone.
fn blocks<'a>(
    x: &'a Tensor,
    mask: &'a Tensor,
) -> impl Iterator<Item = Result<(Tensor, Tensor)>> + 'a {
    const ROWS: usize = 512;
    let rows = mask.dims()[0];
    (0..rows).step_by(ROWS).map(move |first| {
        let len = ROWS.min(rows - first);
        let hidden = mask.narrow(0, first, len)?.to_dtype(DType::F32)?;
        Ok((x.narrow(0, first, len)?, (hidden * f64::from(BARRED))?))
    })
}

fn plus(x: Tensor, onto: Option<&Tensor>) -> Result<Tensor> {
    match onto {
        Some(onto) => x + onto,
        None => Ok(x),
    }
}

impl Kernels for Plain {
    type Matrix = Tensor;
    /// `[rows, slots]` bytes: 1 where a slot is hidden from a row.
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
        let mut hidden = vec![1u8; visible.len() * slots];
        for (row, visible) in hidden.chunks_mut(slots).zip(&visible) {
            for &slot in visible {
                row[slot as usize] = 0;
            }
        }
        Tensor::from_vec(hidden, (visible.len(), slots), &self.device)
    }

    fn attention(&self, [q, k, v]: [&Tensor; 3], mask: &Tensor, head: usize) -> Result<Tensor> {
        let key_heads = k.dim(1)? / head;
        let (k, v) = (by_head(k, key_heads, head)?, by_head(v, key_heads, head)?);
        let outputs = blocks(q, mask).map(|block| {
            let (q, mask) = block?;
            let weights = Self::weights(&by_head(&q, key_heads, head)?, &k, &mask)?;
            by_row(&weights.matmul(&v)?, mask.dim(0)?)
        });
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }

    fn attention_backward(
        &self,
        dy: &Tensor,
        qkv: [&Tensor; 3],
        mask: &Tensor,
        head: usize,
    ) -> Result<[Tensor; 3]> {
        let ([q, k, v], slots) = (qkv, mask.dim(1)?);
        let key_heads = k.dim(1)? / head;
        let (k, v) = (by_head(k, key_heads, head)?, by_head(v, key_heads, head)?);
        let (mut dq, mut dk, mut dv) = (Vec::new(), k.zeros_like()?, v.zeros_like()?);
        let mut done = 0;
        for block in blocks(q, mask) {
            let (q, mask) = block?;
            let rows = mask.dim(0)?;
            let q = by_head(&q, key_heads, head)?;
            let dy = by_head(&dy.narrow(0, done, rows)?, key_heads, head)?;
            done += rows;
            let weights = Self::weights(&q, &k, &mask)?;
            let dweights = dy.matmul(&v.t()?)?;
            let centred = dweights.broadcast_sub(&(&dweights * &weights)?.sum_keepdim(2)?)?;
            let dscores = ((centred * &weights)? / (head as f64).sqrt())?;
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
        // A row is barred or not as a whole, and then its exceptions are set right.
        let vocab = logits.dim(1)?;
        let (mut places, mut changes) = (Vec::new(), Vec::new());
        for (row, distribution) in rows.iter().enumerate() {
            let (tokens, change) = match &distribution.support {
                Support::All => continue,
                Support::NotEnd => (ends, BARRED),
                Support::Only(tokens) => (&tokens[..], -BARRED),
            };
            places.extend(tokens.iter().map(|token| (row * vocab) as u32 + token));
            changes.resize(places.len(), change);
        }
        let mut tempered = logits.broadcast_div(&column(|row| row.temperature)?)?;
        if !places.is_empty() {
            let whole = column(|row| {
                if matches!(row.support, Support::Only(_)) {
                    BARRED
                } else {
                    0.0
                }
            })?;
            let bars = whole.broadcast_as(logits.shape())?.contiguous()?;
            tempered = (tempered + add_at(&bars, places, changes)?)?;
        }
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
        let [weights, bonuses] =
            row_totals(terms, rows).map(|sums| Tensor::from_vec(sums, (rows, 1), &self.device));
        let probs = logprobs.exp()?;
        let mut gradient = probs.broadcast_mul(&weights?.neg()?)?;
        if terms.iter().any(|term| term.bonus != 0.0) {
            let weighted = (&probs * logprobs)?;
            let centred = (&weighted - probs.broadcast_mul(&weighted.sum_keepdim(1)?)?)?;
            gradient = (gradient + centred.broadcast_mul(&bonuses?)?)?;
        }
        let places = terms
            .iter()
            .map(|term| (term.row * vocab) as u32 + term.token);
        add_at(
            &gradient,
            places.collect(),
            terms.iter().map(|term| term.weight).collect(),
        )
    }
}
