//! The GPU's implementation of [`Kernels`].

use std::sync::Arc;

use candle_core::{Result, Tensor};

use super::attention::{self, GpuMask};
use super::linear;
use super::logits::{self, GpuLogprobs};
use crate::error::is_out_of_memory;
use crate::kernels::arguments::{
    Ancestry, Attended, BlockMatrix, Direction, Draw, Drawn, Heads, Input, LinearCall, Logits,
    LossTerm, Rotation, Scaled,
};
use crate::kernels::gpu::{
    Gpu, GpuTensor, GpuTensors, Precision, arguments, copy_each, gemm, row_threads,
};
use crate::kernels::interface::Kernels;
use crate::kernels::named::NamedTensors;
use crate::kernels::tensor::DeviceTensor;
use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::QuantizedWeights;

#[derive(Clone)]
pub(crate) struct CudaKernels(pub Arc<Gpu>);

impl Kernels for CudaKernels {
    type Tensor = GpuTensor;
    type Matrix = GpuTensor;
    type Mask = GpuMask;
    type Logprobs = GpuLogprobs;

    const PASS_ROWS: usize = 4096;
    const LOGITS_ROWS: usize = 1024;
    const STACKS_PROJECTIONS: bool = true;

    fn recurring<T>(&self, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.recurring(pass)
    }

    fn upload(&self, host: &Tensor) -> Result<GpuTensor> {
        GpuTensor::upload(&self.0, host)
    }

    fn resident(&self, tensors: &GpuTensors, name: &str) -> Option<GpuTensor> {
        tensors.get(name).filter(|_| tensors.is_on(&self.0))
    }

    fn pack(&self, tensors: Vec<(String, Vec<usize>, Scaled<GpuTensor>)>) -> Result<NamedTensors> {
        match GpuTensors::pack(&self.0, &tensors) {
            // A fully trained model's gradient may not fit twice.
            Err(error) if is_out_of_memory(&error) => {
                let on_host = tensors
                    .into_iter()
                    .map(|(name, shape, Scaled { tensor, scale })| {
                        Ok((name, (tensor.to_host()? * scale)?.reshape(shape)?))
                    });
                on_host.collect::<Result<_>>().map(NamedTensors::Host)
            }
            packed => packed.map(NamedTensors::Gpu),
        }
    }

    fn zeros(&self, size: [usize; 2]) -> Result<GpuTensor> {
        GpuTensor::zeros(&self.0, size, Precision::F32)
    }

    fn load_matrix(&self, weight: &GpuTensor) -> Result<GpuTensor> {
        linear::operand(weight)
    }

    fn load_quantized(&self, _: &QuantizedWeights) -> Result<Option<GpuTensor>> {
        Ok(None)
    }

    fn load_factors(&self, factors: Vec<BlockMatrix<GpuTensor>>) -> Result<Vec<GpuTensor>> {
        let size = |BlockMatrix { columns, blocks }: &BlockMatrix<GpuTensor>| {
            let rows = blocks.iter().map(|(_, block)| block.tensor.size()[0]);
            [rows.sum(), *columns]
        };
        // cuBLAS is fastest on matrices that start at a multiple of 128 bytes.
        let room = |[rows, columns]: [usize; 2]| (rows * columns).next_multiple_of(64);
        let total = factors.iter().map(size).map(room).sum();
        let all = GpuTensor::zeros(&self.0, [1, total], self.0.precision)?;
        let (mut loaded, mut copies, mut first) = (Vec::new(), Vec::new(), 0);
        for factor in &factors {
            let matrix = all.carve(first, size(factor));
            first += room(matrix.size());
            let mut row = 0;
            for (column, Scaled { tensor, scale }) in &factor.blocks {
                copies.push((matrix.view([row, *column], tensor.size()), tensor, *scale));
                row += tensor.size()[0];
            }
            loaded.push(matrix);
        }
        copy_each(&self.0, &copies)?;
        Ok(loaded)
    }

    fn kv_cache(&self, size: [usize; 2], smaller: Option<GpuTensor>) -> Result<GpuTensor> {
        let cache = GpuTensor::new(&self.0, size, self.0.precision)?;
        if let Some(smaller) = smaller {
            let first_rows = cache.view([0, 0], smaller.size());
            copy_each(&self.0, &[(first_rows, &smaller, 1.0)])?;
        }
        Ok(cache)
    }

    fn embed(&self, matrix: &GpuTensor, ids: &[u32]) -> Result<GpuTensor> {
        matrix.select_rows(ids)
    }

    fn evaluate(&self, input: Input<GpuTensor>) -> Result<GpuTensor> {
        linear::evaluate(input)
    }

    fn linear(
        &self,
        call: LinearCall<GpuTensor, GpuTensor>,
    ) -> Result<(GpuTensor, Vec<GpuTensor>)> {
        linear::linear(&call)
    }

    fn transposed_matmul(
        &self,
        a: &GpuTensor,
        b: &GpuTensor,
        addend: Option<GpuTensor>,
    ) -> Result<GpuTensor> {
        let accumulates = addend.is_some();
        let size = [a.size()[1], b.size()[1]];
        let sum = addend.map_or_else(|| GpuTensor::new(&self.0, size, Precision::F32), Ok)?;
        let (a, b) = (linear::operand(a)?, linear::operand(b)?);
        gemm(&sum, &a.transposed()?, &b, accumulates)?;
        Ok(sum)
    }

    fn rms_norm_backward(
        &self,
        dy: &GpuTensor,
        x: &GpuTensor,
        weight: &GpuTensor,
        eps: f32,
        addend: Option<&GpuTensor>,
    ) -> Result<GpuTensor> {
        let dx = GpuTensor::new(&self.0, x.size(), x.precision)?;
        let ([rows, columns], [_, width]) = (x.size(), weight.size());
        let arguments = arguments![[&dx, dy, x, weight], addend, eps];
        let grid = [rows, columns / width];
        self.0
            .launch("rms_norm_backward", grid, row_threads(width), arguments)?;
        Ok(dx)
    }

    fn glu_backward(
        &self,
        activation: Activation,
        dy: &GpuTensor,
        gate_and_up: &[GpuTensor; 2],
    ) -> Result<[GpuTensor; 2]> {
        let [rows, width] = dy.size();
        let both = GpuTensor::new(&self.0, [rows, 2 * width], self.0.precision)?;
        let gradients = both.split_columns([width; 2]);
        let arguments = arguments![&gradients, dy, gate_and_up, activation.coefficients()];
        self.0
            .launch("glu_backward", [rows, 1], row_threads(width), arguments)?;
        Ok(gradients)
    }

    fn attention_mask(
        &self,
        ancestry: Ancestry,
        heads: Heads,
        has_backward: bool,
    ) -> Result<GpuMask> {
        GpuMask::new(&self.0, ancestry, heads, has_backward)
    }

    fn rope(
        &self,
        qkv: [GpuTensor; 3],
        rotation: &Rotation<GpuTensor>,
        direction: Direction,
        cache: Option<(&[GpuTensor; 2], &GpuMask)>,
    ) -> Result<[GpuTensor; 3]> {
        attention::rope(qkv, rotation, direction, cache)
    }

    fn attention(
        &self,
        qkv: &[GpuTensor; 3],
        mask: &GpuMask,
        scoring: Scoring,
    ) -> Result<Attended<GpuTensor>> {
        attention::forward(qkv, mask, scoring)
    }

    fn attention_backward(
        &self,
        dy: &GpuTensor,
        qkv: &[GpuTensor; 3],
        attended: &Attended<GpuTensor>,
        mask: &GpuMask,
        scoring: Scoring,
    ) -> Result<[GpuTensor; 3]> {
        attention::backward(dy, qkv, attended, mask, scoring)
    }

    fn draw(&self, logits: Logits<GpuTensor>, draws: &[(usize, Draw)]) -> Result<Vec<Drawn>> {
        Ok(logits::draw(logits, draws)?.1)
    }

    fn log_softmax(
        &self,
        logits: Logits<GpuTensor>,
        targets: &[(usize, u32)],
    ) -> Result<(GpuLogprobs, Vec<f32>)> {
        let given = targets
            .iter()
            .map(|&(row, token)| (row, Draw::Given(token)));
        let (logprobs, drawn) = logits::draw(logits, &Vec::from_iter(given))?;
        Ok((logprobs, drawn.iter().map(|each| each.logprob).collect()))
    }

    fn log_softmax_backward(&self, logprobs: GpuLogprobs, terms: &[LossTerm]) -> Result<GpuTensor> {
        logits::backward(&logprobs, terms)
    }
}
