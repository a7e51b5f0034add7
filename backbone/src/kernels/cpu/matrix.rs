//! A weight matrix, in either of the forms that the CPU multiplies by.

use std::sync::OnceLock;

use super::matmul::PackedMatrix;
use super::quantized::QuantizedMatrix;
use super::simd::Isa;
use super::small_matmul::Rows;
use crate::kernels::arguments::Direction;

pub(crate) enum CpuMatrix {
    Float {
        forward: PackedMatrix,
        /// The transpose. It is packed when a gradient first needs it, so inference never pays for it.
        backward: OnceLock<PackedMatrix>,
    },
    Quantized(QuantizedMatrix),
}

impl CpuMatrix {
    /// The width of the result when it is applied in this direction.
    pub(super) fn width(&self, direction: Direction) -> usize {
        match (self, direction) {
            (Self::Float { forward, .. }, Direction::Forward) => forward.columns,
            (Self::Float { forward, .. }, Direction::Backward) => forward.depth,
            (Self::Quantized(matrix), Direction::Forward) => matrix.outputs,
            (Self::Quantized(matrix), Direction::Backward) => matrix.inputs,
        }
    }

    pub(super) fn add_product(&self, isa: Isa, x: Rows, direction: Direction, y: &mut [f32]) {
        let packed = match (self, direction) {
            (Self::Quantized(matrix), _) => return matrix.multiply(x.data, direction, y),
            (Self::Float { forward, .. }, Direction::Forward) => forward,
            (Self::Float { forward, backward }, Direction::Backward) => {
                backward.get_or_init(|| {
                    let shape = [forward.columns, forward.depth];
                    PackedMatrix::pack(isa, shape, forward.bf16, |k, i| forward.bits(i, k))
                })
            }
        };
        packed.multiply(x.data, [x.stride, 1], y);
    }

    pub(super) fn read_row(&self, output: usize, row: &mut [f32]) {
        match self {
            Self::Quantized(matrix) => matrix.read_row(output, row),
            Self::Float { forward, .. } => {
                for (k, weight) in row.iter_mut().enumerate() {
                    *weight = f32::from_bits(forward.bits(k, output));
                }
            }
        }
    }
}
