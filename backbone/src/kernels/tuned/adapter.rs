//! The products in which one side is as thin as an adapter's rank.

use super::gathered::{Rows, Weights, dots, mix};
use super::lanes::per_isa;

/// The widest that a side may be and still count as thin.
pub(super) const THIN: usize = 64;
/// The rows that go together.
pub(super) const GROUP: usize = 4;

/// 0, 1, 2 and so on: every row of a block.
const EVERY: [u32; THIN] = {
    let (mut rows, mut row) = ([0; THIN], 0);
    while row < THIN {
        rows[row] = row as u32;
        row += 1;
    }
    rows
};

per_isa! {
    /// `inner = x downᵀ` and `y += inner up`, for a few rows. Those of `inner` lie `stride` apart.
    pub(super) fn low_rank<V>(x: &[f32], factors: [Rows; 2], inner: &mut [f32], stride: usize, y: &mut [f32]) {
        let [down, up] = factors;
        let rank = down.data.len() / down.stride;
        for first in (0..rank).step_by(THIN) {
            let which = &EVERY[..THIN.min(rank - first)];
            let (down, up) = (down.from(first * down.stride), up.from(first * up.stride));
            let inner = &mut inner[first..];
            dots::<V>(x, down.choose(which, down.stride), inner, stride);
            mix::<V>(Weights { data: inner, strides: [stride, 1] }, up.choose(which, up.stride), y);
        }
    }
}

per_isa! {
    /// `sum += aᵀ b`, for as many columns of `a` as `sum` has rows.
    pub(super) fn thin_outer<V>(a: Rows, b: Rows, sum: &mut [f32]) {
        // Few enough rows of `b` at a time for the processor to fetch each one ahead.
        const BLOCK: usize = 12;
        for (block, data) in b.data.chunks(BLOCK * b.stride).enumerate() {
            let rows = Rows { data, ..b }.choose(&EVERY[..data.len() / b.stride], b.stride);
            let data = &a.data[block * BLOCK * a.stride..];
            mix::<V>(Weights { data, strides: [1, a.stride] }, rows, sum);
        }
    }
}
