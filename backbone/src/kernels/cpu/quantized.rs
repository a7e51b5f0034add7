//! The matrix product with weights of 8 or 4 bits.
//!
//! One panel at a time is widened to f32, in a buffer that stays in the cache. So the result is
//! exactly that of an f32 product with the rounded weights, and the backward pass needs no second
//! copy of them.

use std::ops::Range;

use super::matmul::{MAX_DEPTH, Panel, Product, tile_shape};
use super::parallel::{self, SharedOutput};
use super::simd::{Isa, SimdVector, per_isa};
use super::thread_pool::run_tasks;
use crate::kernels::arguments::Direction;
use crate::model::quantization::{BLOCK, Quantization, QuantizedWeights};

/// The most columns that a panel has, with any instruction set.
const MAX_PANEL_WIDTH: usize = 32;

/// Stored as panels of outputs, each two SIMD vectors wide and padded with zeros.
pub(crate) struct QuantizedMatrix {
    isa: Isa,
    format: Quantization,
    pub outputs: usize,
    pub inputs: usize,
    width: usize,
    /// `[panels, inputs, width]`. With 4 bits, a byte holds two weights that are a vector apart.
    bytes: Vec<i8>,
    /// `[panels, blocks, width]`
    scales: Vec<f32>,
}

impl QuantizedMatrix {
    pub(super) fn pack(isa: Isa, weights: &QuantizedWeights) -> Self {
        let &QuantizedWeights {
            format,
            outputs,
            inputs,
            ..
        } = weights;
        let width = 2 * tile_shape(isa).1;
        let panels = outputs.div_ceil(width);
        let blocks = inputs.div_ceil(BLOCK);
        let stride = width * format.bits() / 8;
        let mut bytes = vec![0; panels * inputs * stride];
        parallel::edit_rows(&mut bytes, inputs * stride, inputs * 512, |panel, bytes| {
            let rows = weights.integers.chunks(inputs).skip(panel * width);
            for (column, row) in rows.take(width).enumerate() {
                let (mask, shift) = match format {
                    Quantization::Q8_0 => (-1, 0),
                    Quantization::Q4_0 => (0xf, 4 * (column / stride)),
                };
                let bytes = bytes[column % stride..].iter_mut().step_by(stride);
                for (byte, integer) in bytes.zip(row) {
                    *byte |= (integer & mask) << shift;
                }
            }
        });
        let mut scales = vec![0.0; panels * blocks * width];
        for (output, row) in weights.scales.chunks(blocks).enumerate() {
            for (block, &scale) in row.iter().enumerate() {
                scales[(output / width * blocks + block) * width + output % width] = scale;
            }
        }
        Self {
            isa,
            format,
            outputs,
            inputs,
            width,
            bytes,
            scales,
        }
    }

    /// The number of bytes in one row of a panel.
    #[inline(always)]
    fn stride(&self) -> usize {
        self.width * self.format.bits() / 8
    }

    /// Copies the weights of one output.
    pub(super) fn read_row(&self, output: usize, row: &mut [f32]) {
        let mut panel = vec![0.0; self.inputs * self.width];
        forward_panel(
            self.isa,
            self,
            output / self.width,
            0..self.inputs,
            &mut panel,
        );
        for (weight, panel_row) in row.iter_mut().zip(panel.chunks(self.width)) {
            *weight = panel_row[output % self.width];
        }
    }

    /// Adds the product of the contiguous `left` and this matrix to `output`.
    pub(super) fn multiply(&self, left: &[f32], direction: Direction, output: &mut [f32]) {
        let (depth, columns) = match direction {
            Direction::Forward => (self.inputs, self.outputs),
            Direction::Backward => (self.outputs, self.inputs),
        };
        let rows = output.len() / columns;
        assert!(rows > 0 && left.len() == rows * depth);
        let panels = columns.div_ceil(self.width);
        let work = rows.max(tile_shape(self.isa).0) * depth * columns;
        let tasks = parallel::task_count(work).min(panels);
        let product = Product {
            left,
            strides: [depth, 1],
            output: &SharedOutput::new(output),
            columns,
        };
        run_tasks(tasks, &|task| {
            let mut buffer = vec![0.0; depth.min(MAX_DEPTH) * self.width];
            for k in (0..depth).step_by(MAX_DEPTH) {
                let depth = k..depth.min(k + MAX_DEPTH);
                for index in parallel::part(panels, tasks, task) {
                    let widen = match direction {
                        Direction::Forward => forward_panel,
                        Direction::Backward => backward_panel,
                    };
                    widen(self.isa, self, index, depth.clone(), &mut buffer);
                    let next = ((index + 1) * self.inputs + k) * self.stride();
                    let panel = Panel {
                        index,
                        depth: depth.clone(),
                        words: buffer.as_ptr().cast(),
                        bf16: false,
                        next: self.bytes.as_ptr().wrapping_add(next).cast(),
                        next_stride: usize::from(direction == Direction::Forward) * self.stride(),
                    };
                    // SAFETY: the size of `left` was checked above, the buffer has the panel's rows at
                    // full width, and the panel's columns of the output are this task's alone.
                    unsafe { product.add_panel(self.isa, 0..rows, &panel) };
                }
            }
        });
    }
}

/// Writes some inputs' rows of a panel as f32. They start with a block, or lie within one.
#[inline(always)]
fn widen<V: SimdVector>(
    matrix: &QuantizedMatrix,
    panel: usize,
    inputs: Range<usize>,
    to: &mut [f32],
) {
    let width = 2 * V::WIDTH;
    let blocks = matrix.inputs.div_ceil(BLOCK);
    for (start, to) in inputs
        .clone()
        .step_by(BLOCK)
        .zip(to.chunks_mut(BLOCK * width))
    {
        let scales = &matrix.scales[(panel * blocks + start / BLOCK) * width..][..width];
        let [first, end] =
            [start, inputs.end].map(|k| (panel * matrix.inputs + k) * matrix.stride());
        let bytes = &matrix.bytes[first..end];
        let rows = to.chunks_exact_mut(width);
        // SAFETY: the caller is compiled for `V`, and each slice has as many elements as are used.
        unsafe {
            let scales = [
                V::load(scales.as_ptr()),
                V::load(scales[V::WIDTH..].as_ptr()),
            ];
            for (row, bytes) in rows.zip(bytes.chunks_exact(matrix.stride())) {
                let bytes = bytes.as_ptr();
                let [low, high] = match matrix.format {
                    Quantization::Q8_0 => {
                        [V::load_bytes(bytes), V::load_bytes(bytes.add(V::WIDTH))]
                    }
                    Quantization::Q4_0 => V::load_nibbles(bytes),
                };
                low.mul(scales[0]).store(row.as_mut_ptr());
                high.mul(scales[1]).store(row[V::WIDTH..].as_mut_ptr());
            }
        }
    }
}

per_isa! {
    fn forward_panel<V>(matrix: &QuantizedMatrix, panel: usize, inputs: Range<usize>, to: &mut [f32]) {
        widen::<V>(matrix, panel, inputs, to);
    }
}

per_isa! {
    /// Writes some outputs' rows of a panel of the transpose, one square at a time.
    fn backward_panel<V>(matrix: &QuantizedMatrix, panel: usize, outputs: Range<usize>, to: &mut [f32]) {
        let width = 2 * V::WIDTH;
        let inputs = panel * width..matrix.inputs.min((panel + 1) * width);
        let mut square = [0.0; MAX_PANEL_WIDTH * MAX_PANEL_WIDTH];
        for (first, to) in outputs.step_by(width).zip(to.chunks_mut(width * width)) {
            widen::<V>(matrix, first / width, inputs.clone(), &mut square);
            for (output, row) in to.chunks_exact_mut(width).take(width).enumerate() {
                for (input, weight) in row.iter_mut().enumerate() {
                    *weight = square[input * width + output];
                }
            }
        }
    }
}
