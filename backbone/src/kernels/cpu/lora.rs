//! The matrix products in which one dimension is as small as a LoRA rank.

use super::simd::per_isa;
use super::small_matmul::{Rows, StridedMatrix, add_weighted_rows, dot_rows};

/// The largest dimension that these products handle in one pass.
pub(super) const MAX_THIN_WIDTH: usize = 64;
/// How many output rows are computed together.
pub(super) const ROW_GROUP: usize = 4;

/// The indices 0, 1, 2 and so on, which select every row of a block.
const ALL_ROWS: [u32; MAX_THIN_WIDTH] = {
    let mut rows = [0; MAX_THIN_WIDTH];
    let mut row = 0;
    while row < MAX_THIN_WIDTH {
        rows[row] = row as u32;
        row += 1;
    }
    rows
};

per_isa! {
    /// Computes `hidden = x downᵀ` and `y += hidden up` for a few rows. The rows of `hidden` lie
    /// `stride` apart.
    pub(super) fn add_lora_term<V>(
        x: &[f32], factors: [Rows; 2], hidden: &mut [f32], stride: usize, y: &mut [f32],
    ) {
        let [down, up] = factors;
        let rank = down.data.len() / down.stride;
        for first in (0..rank).step_by(MAX_THIN_WIDTH) {
            let indices = &ALL_ROWS[..MAX_THIN_WIDTH.min(rank - first)];
            let down = down.skip(first * down.stride);
            let up = up.skip(first * up.stride);
            let hidden = &mut hidden[first..];
            dot_rows::<V>(x, down.select(indices, down.stride), hidden, stride);
            let weights = StridedMatrix { data: hidden, strides: [stride, 1] };
            add_weighted_rows::<V>(weights, up.select(indices, up.stride), y);
        }
    }
}

per_isa! {
    /// `sum += aᵀ b`, for as many columns of `a` as `sum` has rows.
    pub(super) fn thin_transposed_matmul<V>(a: Rows, b: Rows, sum: &mut [f32]) {
        // The hardware prefetcher can follow this many rows of `b` at a time.
        const BLOCK: usize = 12;
        for (block, data) in b.data.chunks(BLOCK * b.stride).enumerate() {
            let rows = Rows { data, ..b }.select(&ALL_ROWS[..data.len() / b.stride], b.stride);
            let data = &a.data[block * BLOCK * a.stride..];
            add_weighted_rows::<V>(StridedMatrix { data, strides: [1, a.stride] }, rows, sum);
        }
    }
}
