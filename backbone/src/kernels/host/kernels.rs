//! [`Kernels`] for anything that has the host's operations.

use candle_core::{D, DType, Device, Result, Tensor};

use super::draw::draw_tokens;
use super::ops::HostOps;
use crate::kernels::arguments::{
    Ancestry, Attended, BlockMatrix, Direction, Draw, Drawn, Heads, Input, LinearCall, Logits,
    LossTerm, Rotation, Scaled,
};
use crate::kernels::interface::Kernels;
use crate::kernels::named::NamedTensors;
use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::QuantizedWeights;

pub(crate) struct HostMask<M> {
    visible: M,
    /// By row.
    nodes: Vec<usize>,
    slots: usize,
}

fn value(Scaled { tensor, scale }: Scaled<Tensor>) -> Result<Tensor> {
    if scale == 1.0 {
        Ok(tensor)
    } else {
        tensor * scale
    }
}

/// A row for each part of `x` that `weight` normalises.
fn by_norm(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    x.reshape(((), weight.elem_count()))
}

impl<H: HostOps> Kernels for H {
    type Tensor = Tensor;
    type Matrix = H::Matrix;
    type Mask = HostMask<H::Mask>;
    type Logprobs = Tensor;

    const PASS_ROWS: usize = 512;
    // About as many as a CPU's cache holds.
    const LOGITS_ROWS: usize = 64;
    const STACKS_PROJECTIONS: bool = false;

    fn upload(&self, host: &Tensor) -> Result<Tensor> {
        host.reshape(((), host.dim(D::Minus1)?))
    }

    fn pack(&self, tensors: Vec<(String, Vec<usize>, Scaled<Tensor>)>) -> Result<NamedTensors> {
        let named = tensors
            .into_iter()
            .map(|(name, shape, tensor)| Ok((name, value(tensor)?.reshape(shape)?)));
        named.collect::<Result<_>>().map(NamedTensors::Host)
    }

    fn zeros(&self, size: [usize; 2]) -> Result<Tensor> {
        Tensor::zeros(&size, DType::F32, &Device::Cpu)
    }

    fn load_matrix(&self, weight: &Tensor) -> Result<Self::Matrix> {
        HostOps::load_matrix(self, weight)
    }

    fn load_quantized(&self, weights: &QuantizedWeights) -> Result<Option<Self::Matrix>> {
        HostOps::load_quantized(self, weights).map(Some)
    }

    fn load_factors(&self, factors: Vec<BlockMatrix<Tensor>>) -> Result<Vec<Tensor>> {
        let assemble = |BlockMatrix { columns, blocks }: BlockMatrix<Tensor>| {
            let rows = blocks.into_iter().map(|(first, block)| {
                let after = columns - first - block.tensor.dim(1)?;
                value(block)?.pad_with_zeros(1, first, after)
            });
            Tensor::cat(&rows.collect::<Result<Vec<_>>>()?, 0)
        };
        factors.into_iter().map(assemble).collect()
    }

    fn kv_cache(&self, size: [usize; 2], smaller: Option<Tensor>) -> Result<Tensor> {
        let cache = self.zeros(size)?;
        if let Some(smaller) = smaller {
            cache.slice_set(&smaller, 0, 0)?;
        }
        Ok(cache)
    }

    fn embed(&self, matrix: &Self::Matrix, ids: &[u32]) -> Result<Tensor> {
        HostOps::embed(self, matrix, ids)
    }

    fn evaluate(&self, input: Input<Tensor>) -> Result<Tensor> {
        match input {
            Input::Plain(x) => Ok(x.clone()),
            Input::Normed { x, weight, eps } => self
                .rms_norm(&by_norm(x, weight)?, weight, eps)?
                .reshape(x.shape()),
            Input::Activated(activation, [gate, up]) => self.glu(activation, gate, up),
        }
    }

    fn linear(&self, call: LinearCall<Tensor, Self::Matrix>) -> Result<(Tensor, Vec<Tensor>)> {
        let x = self.evaluate(call.input)?;
        let addend = match (call.bias, call.addend) {
            (Some(bias), Some(addend)) => Some(addend.broadcast_add(bias)?),
            (Some(bias), None) => Some(bias.expand((x.dim(0)?, bias.dim(1)?))?.contiguous()?),
            (None, addend) => addend.cloned(),
        };
        HostOps::linear(
            self,
            &x,
            call.matrix,
            call.direction,
            call.loras,
            addend.as_ref(),
        )
    }

    fn transposed_matmul(&self, a: &Tensor, b: &Tensor, addend: Option<Tensor>) -> Result<Tensor> {
        HostOps::transposed_matmul(self, a, b, addend)
    }

    fn rms_norm_backward(
        &self,
        dy: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        eps: f32,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (dys, xs) = (by_norm(dy, weight)?, by_norm(x, weight)?);
        HostOps::rms_norm_backward(self, &dys, &xs, weight, eps, addend)?.reshape(x.shape())
    }

    fn glu_backward(
        &self,
        activation: Activation,
        dy: &Tensor,
        [gate, up]: &[Tensor; 2],
    ) -> Result<[Tensor; 2]> {
        HostOps::glu_backward(self, activation, dy, gate, up)
    }

    fn attention_mask(&self, ancestry: Ancestry, _: Heads, _: bool) -> Result<Self::Mask> {
        let visible = ancestry.nodes.iter().map(|&node| ancestry.visible(node));
        let slots = ancestry.parents.len();
        Ok(HostMask {
            visible: HostOps::attention_mask(self, visible.collect(), slots)?,
            nodes: ancestry.nodes.to_vec(),
            slots,
        })
    }

    fn rope(
        &self,
        [q, k, v]: [Tensor; 3],
        Rotation { cos, sin, head_dim }: &Rotation<Tensor>,
        direction: Direction,
        cache: Option<(&[Tensor; 2], &Self::Mask)>,
    ) -> Result<[Tensor; 3]> {
        let sin = match direction {
            Direction::Forward => sin.clone(),
            Direction::Backward => sin.neg()?,
        };
        let rotate = |x| HostOps::rope(self, x, cos, &sin, *head_dim);
        let (q, k) = (rotate(q)?, rotate(k)?);
        let Some(([keys, values], mask)) = cache else {
            return Ok([q, k, v]);
        };
        let store = |cached: &Tensor, new: &Tensor| {
            let mut row = 0;
            for run in mask.nodes.chunk_by(|&a, &b| a + 1 == b) {
                cached.slice_set(&new.narrow(0, row, run.len())?, 0, run[0])?;
                row += run.len();
            }
            cached.narrow(0, 0, mask.slots)
        };
        Ok([q, store(keys, &k)?, store(values, &v)?])
    }

    fn attention(
        &self,
        qkv: &[Tensor; 3],
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<Attended<Tensor>> {
        let y = HostOps::attention(self, qkv.each_ref(), &mask.visible, scoring)?;
        Ok(Attended { y, log_sums: None })
    }

    fn attention_backward(
        &self,
        dy: &Tensor,
        qkv: &[Tensor; 3],
        _: &Attended<Tensor>,
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<[Tensor; 3]> {
        HostOps::attention_backward(self, dy, qkv.each_ref(), &mask.visible, scoring)
    }

    fn draw(&self, logits: Logits<Tensor>, draws: &[(usize, Draw)]) -> Result<Vec<Drawn>> {
        let logprobs = HostOps::log_softmax(self, logits.values, &logits.rows, logits.eos_ids)?;
        draw_tokens(self, &logprobs, draws)
    }

    fn log_softmax(
        &self,
        logits: Logits<Tensor>,
        targets: &[(usize, u32)],
    ) -> Result<(Tensor, Vec<f32>)> {
        let logprobs = HostOps::log_softmax(self, logits.values, &logits.rows, logits.eos_ids)?;
        let scores = targets
            .iter()
            .map(|&(row, token)| logprobs.get(row)?.get(token as usize)?.to_scalar());
        let scores = scores.collect::<Result<_>>()?;
        Ok((logprobs, scores))
    }

    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[LossTerm]) -> Result<Tensor> {
        HostOps::log_softmax_backward(self, logprobs, terms)
    }
}
