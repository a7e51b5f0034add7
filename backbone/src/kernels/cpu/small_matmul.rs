//! Small matrix products with selected rows of a matrix, which are not worth packing. Attention
//! uses them for the keys and values of a token's ancestors, and LoRA for its factors. All of them
//! are inlined into `per_isa` bodies.
//!
//! A few rows of the left-hand side are computed together, so that they share each load. The
//! grouping does not change the order of any sum.

use super::simd::SimdVector;

/// A row-major matrix, whose rows begin `stride` elements apart.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub data: &'a [f32],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.data[row * self.stride..][..self.stride]
    }

    /// Starts `offset` elements later, for example at the columns of one attention head.
    pub fn skip(self, offset: usize) -> Self {
        Self {
            data: &self.data[offset..],
            stride: self.stride,
        }
    }

    /// The first `width` elements of the rows at `indices`. Panics if any is out of bounds.
    #[inline(always)]
    pub fn select(self, indices: &'a [u32], width: usize) -> SelectedRows<'a> {
        let last = indices.iter().fold(0, |last, &row| last.max(row)) as usize;
        assert!(!indices.is_empty() && last * self.stride + width <= self.data.len());
        SelectedRows {
            rows: self,
            indices,
            width,
        }
    }
}

/// Rows whose bounds have been checked.
#[derive(Clone, Copy)]
pub(super) struct SelectedRows<'a> {
    rows: Rows<'a>,
    indices: &'a [u32],
    width: usize,
}

impl SelectedRows<'_> {
    /// The pointer is valid for `width` elements if `row` is one of `indices`.
    #[inline(always)]
    fn start(self, row: u32) -> *const f32 {
        self.rows
            .data
            .as_ptr()
            .wrapping_add(row as usize * self.rows.stride)
    }
}

/// Splits `0..count` into groups and runs `body` for each. `first` is the start of the group, and
/// `G` is its size as a constant, so that the loops over it are unrolled.
macro_rules! in_groups {
    ($count:expr, $max_size:expr, |$first:ident, $g:ident| $body:expr) => {
        let mut $first = 0;
        while $first < $count {
            let size = ($count - $first).min($max_size);
            match size {
                1 => {
                    const $g: usize = 1;
                    $body
                }
                2 => {
                    const $g: usize = 2;
                    $body
                }
                3 => {
                    const $g: usize = 3;
                    $body
                }
                _ => {
                    const $g: usize = 4;
                    $body
                }
            }
            $first += size;
        }
    };
}

/// `output[i * stride + j] = x[i] · selected[j]`, where the rows of `x` are as wide as the
/// selected ones.
#[inline(always)]
pub(super) fn dot_rows<V: SimdVector>(
    x: &[f32],
    selected: SelectedRows,
    output: &mut [f32],
    stride: usize,
) {
    in_groups!(x.len() / selected.width, V::ROWS / 2, |first, G| {
        dot_rows_group::<V, G>(
            &x[first * selected.width..],
            selected,
            &mut output[first * stride..],
            stride,
        )
    });
}

#[inline(always)]
fn dot_rows_group<V: SimdVector, const G: usize>(
    x: &[f32],
    selected: SelectedRows,
    output: &mut [f32],
    stride: usize,
) {
    let SelectedRows { indices, width, .. } = selected;
    assert!(x.len() >= G * width && output.len() >= (G - 1) * stride + indices.len());
    let vectorised = width - width % V::WIDTH;
    let last = indices.len() - 1;
    for first in (0..indices.len()).step_by(4) {
        let rows = [
            selected.start(indices[first]),
            selected.start(indices[last.min(first + 1)]),
            selected.start(indices[last.min(first + 2)]),
            selected.start(indices[last.min(first + 3)]),
        ];
        // SAFETY: the assertion covers `x` and `output`, `select` the rows, and `V` comes from
        // `per_isa`.
        unsafe {
            let mut sums = [[V::splat(0.0); 4]; G];
            let mut column = 0;
            while column < vectorised {
                for (i, sums) in sums.iter_mut().enumerate() {
                    let x = V::load(x.as_ptr().add(i * width + column));
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = x.mul_add(V::load(row.add(column)), *sum);
                    }
                }
                column += V::WIDTH;
            }
            for (i, sums) in sums.into_iter().enumerate() {
                let sums = V::sums(sums);
                let output = output.as_mut_ptr().add(i * stride + first);
                if first + 3 <= last {
                    output.cast::<[f32; 4]>().write(sums);
                } else {
                    output.copy_from_nonoverlapping(sums.as_ptr(), last + 1 - first);
                }
            }
        }
    }
    for column in vectorised..width {
        for (j, &row) in indices.iter().enumerate() {
            for i in 0..G {
                output[i * stride + j] += x[i * width + column]
                    * selected.rows.data[row as usize * selected.rows.stride + column];
            }
        }
    }
}

/// A matrix whose element `(i, j)` lies at `i * strides[0] + j * strides[1]`.
#[derive(Clone, Copy)]
pub(super) struct StridedMatrix<'a> {
    pub data: &'a [f32],
    pub strides: [usize; 2],
}

impl StridedMatrix<'_> {
    #[inline(always)]
    fn offset(self, i: usize, j: usize) -> usize {
        i * self.strides[0] + j * self.strides[1]
    }
}

/// `output[i] += Σ weights[i, j] * selected[j]`, where the rows of `output` are as wide as the
/// selected ones.
#[inline(always)]
pub(super) fn add_weighted_rows<V: SimdVector>(
    weights: StridedMatrix,
    selected: SelectedRows,
    output: &mut [f32],
) {
    let SelectedRows {
        rows,
        indices,
        width,
    } = selected;
    in_groups!(output.len() / width, V::ROWS / 2, |first, G| {
        let weights = StridedMatrix {
            data: &weights.data[weights.offset(first, 0)..],
            ..weights
        };
        let output = &mut output[first * width..][..G * width];
        let done = add_weighted_columns::<V, G, 4>(weights, selected, output, 0);
        let done = add_weighted_columns::<V, G, 1>(weights, selected, output, done);
        for column in done..width {
            for (j, &row) in indices.iter().enumerate() {
                for i in 0..G {
                    output[i * width + column] += weights.data[weights.offset(i, j)]
                        * rows.data[row as usize * rows.stride + column];
                }
            }
        }
    });
}

/// Does [`add_weighted_rows`] for the columns from `column` on, `N` vectors at a time. Returns the
/// first column that is left over.
#[inline(always)]
fn add_weighted_columns<V: SimdVector, const G: usize, const N: usize>(
    weights: StridedMatrix,
    selected: SelectedRows,
    output: &mut [f32],
    mut column: usize,
) -> usize {
    let SelectedRows { indices, width, .. } = selected;
    assert!(
        output.len() >= G * width && weights.offset(G - 1, indices.len() - 1) < weights.data.len()
    );
    while column + N * V::WIDTH <= width {
        // SAFETY: the assertion covers `output` and `weights`, `select` the rows, and `V` comes
        // from `per_isa`.
        unsafe {
            let mut sums = [[V::splat(0.0); N]; G];
            for (j, &row) in indices.iter().enumerate() {
                let row = selected.start(row).add(column);
                for (i, sums) in sums.iter_mut().enumerate() {
                    let weight = V::splat(*weights.data.get_unchecked(weights.offset(i, j)));
                    for (n, sum) in sums.iter_mut().enumerate() {
                        *sum = weight.mul_add(V::load(row.add(n * V::WIDTH)), *sum);
                    }
                }
            }
            for (i, sums) in sums.into_iter().enumerate() {
                for (n, sum) in sums.into_iter().enumerate() {
                    let output = output.as_mut_ptr().add(i * width + column + n * V::WIDTH);
                    V::load(output).add(sum).store(output);
                }
            }
        }
        column += N * V::WIDTH;
    }
    column
}

/// `output[indices[j]] += Σ weights[i * stride + j] * x[i]`, on rows that are all `width` long.
#[inline(always)]
pub(super) fn scatter_add<V: SimdVector>(
    weights: Rows,
    x: &[f32],
    indices: &[u32],
    output: &mut [f32],
    width: usize,
) {
    // This only checks the bounds.
    Rows {
        data: output,
        stride: width,
    }
    .select(indices, width);
    in_groups!(x.len() / width, V::ROWS / 2, |first, G| {
        let weights = Rows {
            data: &weights.data[first * weights.stride..],
            ..weights
        };
        let x = &x[first * width..][..G * width];
        // SAFETY: `select` has checked the rows of `output`.
        let done = unsafe {
            let done = scatter_add_columns::<V, G, 4>(weights, x, indices, output, 0);
            scatter_add_columns::<V, G, 1>(weights, x, indices, output, done)
        };
        for column in done..width {
            for (j, &row) in indices.iter().enumerate() {
                for i in 0..G {
                    output[row as usize * width + column] +=
                        weights.data[i * weights.stride + j] * x[i * width + column];
                }
            }
        }
    });
}

/// Does [`scatter_add`] for the columns from `column` on, `N` vectors at a time. Returns the first
/// column that is left over.
///
/// # Safety
/// `x` must be `G` rows, and `output` must hold the rows `indices` of that width.
#[inline(always)]
unsafe fn scatter_add_columns<V: SimdVector, const G: usize, const N: usize>(
    weights: Rows,
    x: &[f32],
    indices: &[u32],
    output: &mut [f32],
    mut column: usize,
) -> usize {
    let width = x.len() / G;
    assert!(weights.data.len() >= (G - 1) * weights.stride + indices.len());
    while column + N * V::WIDTH <= width {
        // SAFETY: the caller vouches for `x` and `output`, the assertion covers `weights`, and `V`
        // comes from `per_isa`.
        unsafe {
            let mut inputs = [[V::splat(0.0); N]; G];
            for (i, inputs) in inputs.iter_mut().enumerate() {
                for (n, inputs) in inputs.iter_mut().enumerate() {
                    *inputs = V::load(x.as_ptr().add(i * width + column + n * V::WIDTH));
                }
            }
            for (j, &row) in indices.iter().enumerate() {
                let mut factors = [V::splat(0.0); G];
                for (i, factor) in factors.iter_mut().enumerate() {
                    *factor = V::splat(*weights.data.get_unchecked(i * weights.stride + j));
                }
                for n in 0..N {
                    let target = output
                        .as_mut_ptr()
                        .add(row as usize * width + column + n * V::WIDTH);
                    let mut sum = V::load(target);
                    for (factor, inputs) in factors.iter().zip(&inputs) {
                        sum = factor.mul_add(inputs[n], sum);
                    }
                    sum.store(target);
                }
            }
        }
        column += N * V::WIDTH;
    }
    column
}
