//! Small matrix products against chosen rows of a matrix, which need no packing: attention's
//! visits to a token's ancestors, and an adapter's factors. All are inlined into `per_isa` bodies.
//!
//! A few rows of the left-hand side go together and share each load. How they are grouped does not
//! change the order of any sum.

use super::lanes::Lanes;

/// Rows of a matrix, or the same columns of each: one head of the cached keys, say.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub data: &'a [f32],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.data[row * self.stride..][..self.stride]
    }

    /// The same rows from this column on.
    pub fn from(self, column: usize) -> Self {
        Self {
            data: &self.data[column..],
            stride: self.stride,
        }
    }

    /// The rows numbered `which`, each `width` long.
    #[inline(always)]
    pub fn choose(self, which: &'a [u32], width: usize) -> Chosen<'a> {
        let last = which.iter().fold(0, |last, &row| last.max(row)) as usize;
        assert!(!which.is_empty() && last * self.stride + width <= self.data.len());
        Chosen {
            rows: self,
            which,
            width,
        }
    }
}

/// Rows whose bounds have been checked.
#[derive(Clone, Copy)]
pub(super) struct Chosen<'a> {
    rows: Rows<'a>,
    which: &'a [u32],
    width: usize,
}

impl Chosen<'_> {
    /// Valid for `width` elements.
    #[inline(always)]
    fn start(self, row: u32) -> *const f32 {
        self.rows
            .data
            .as_ptr()
            .wrapping_add(row as usize * self.rows.stride)
    }
}

/// Runs `body` for `0..count` in groups: `first` is a group's start and the constant `G` its size.
macro_rules! in_groups {
    ($count:expr, $most:expr, |$first:ident, $g:ident| $body:expr) => {
        let mut $first = 0;
        while $first < $count {
            let size = ($count - $first).min($most);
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

/// `output[i * stride + j] = x[i] · chosen[j]`, where `x` is rows as wide as the chosen ones.
#[inline(always)]
pub(super) fn dots<V: Lanes>(x: &[f32], chosen: Chosen, output: &mut [f32], stride: usize) {
    in_groups!(x.len() / chosen.width, V::ROWS / 2, |first, G| {
        dots_group::<V, G>(
            &x[first * chosen.width..],
            chosen,
            &mut output[first * stride..],
            stride,
        )
    });
}

#[inline(always)]
fn dots_group<V: Lanes, const G: usize>(
    x: &[f32],
    chosen: Chosen,
    output: &mut [f32],
    stride: usize,
) {
    let Chosen { which, width, .. } = chosen;
    assert!(x.len() >= G * width && output.len() >= (G - 1) * stride + which.len());
    let (whole, last) = (width - width % V::WIDTH, which.len() - 1);
    for first in (0..which.len()).step_by(4) {
        let rows = [
            chosen.start(which[first]),
            chosen.start(which[last.min(first + 1)]),
            chosen.start(which[last.min(first + 2)]),
            chosen.start(which[last.min(first + 3)]),
        ];
        // SAFETY: the assertion covers `x` and `output`, `choose` the rows, and `V` comes from
        // `per_isa`.
        unsafe {
            let mut sums = [[V::splat(0.0); 4]; G];
            let mut at = 0;
            while at < whole {
                for (i, sums) in sums.iter_mut().enumerate() {
                    let x = V::load(x.as_ptr().add(i * width + at));
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = x.mul_add(V::load(row.add(at)), *sum);
                    }
                }
                at += V::WIDTH;
            }
            for (i, sums) in sums.into_iter().enumerate() {
                let (sums, output) = (V::sums(sums), output.as_mut_ptr().add(i * stride + first));
                if first + 3 <= last {
                    output.cast::<[f32; 4]>().write(sums);
                } else {
                    output.copy_from_nonoverlapping(sums.as_ptr(), last + 1 - first);
                }
            }
        }
    }
    for at in whole..width {
        for (j, &row) in which.iter().enumerate() {
            for i in 0..G {
                output[i * stride + j] +=
                    x[i * width + at] * chosen.rows.data[row as usize * chosen.rows.stride + at];
            }
        }
    }
}

/// A matrix whose element `(i, j)` lies at `i * strides[0] + j * strides[1]`.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub data: &'a [f32],
    pub strides: [usize; 2],
}

impl Weights<'_> {
    #[inline(always)]
    fn place(self, i: usize, j: usize) -> usize {
        i * self.strides[0] + j * self.strides[1]
    }
}

/// `output[i] += Σ weights[i, j] * chosen[j]`, where `output` is rows as wide as the chosen ones.
#[inline(always)]
pub(super) fn mix<V: Lanes>(weights: Weights, chosen: Chosen, output: &mut [f32]) {
    let Chosen { rows, which, width } = chosen;
    in_groups!(output.len() / width, V::ROWS / 2, |first, G| {
        let weights = Weights {
            data: &weights.data[weights.place(first, 0)..],
            ..weights
        };
        let output = &mut output[first * width..][..G * width];
        let done = mix_columns::<V, G, 4>(weights, chosen, output, 0);
        let done = mix_columns::<V, G, 1>(weights, chosen, output, done);
        for at in done..width {
            for (j, &row) in which.iter().enumerate() {
                for i in 0..G {
                    output[i * width + at] += weights.data[weights.place(i, j)]
                        * rows.data[row as usize * rows.stride + at];
                }
            }
        }
    });
}

/// [`mix`] on as many whole runs of `N` vectors as lie beyond `at`; returns where they end.
#[inline(always)]
fn mix_columns<V: Lanes, const G: usize, const N: usize>(
    weights: Weights,
    chosen: Chosen,
    output: &mut [f32],
    mut at: usize,
) -> usize {
    let Chosen { which, width, .. } = chosen;
    assert!(
        output.len() >= G * width && weights.place(G - 1, which.len() - 1) < weights.data.len()
    );
    while at + N * V::WIDTH <= width {
        // SAFETY: the assertion covers `output` and `weights`, `choose` the rows, and `V` comes
        // from `per_isa`.
        unsafe {
            let mut sums = [[V::splat(0.0); N]; G];
            for (j, &row) in which.iter().enumerate() {
                let row = chosen.start(row).add(at);
                for (i, sums) in sums.iter_mut().enumerate() {
                    let weight = V::splat(*weights.data.get_unchecked(weights.place(i, j)));
                    for (n, sum) in sums.iter_mut().enumerate() {
                        *sum = weight.mul_add(V::load(row.add(n * V::WIDTH)), *sum);
                    }
                }
            }
            for (i, sums) in sums.into_iter().enumerate() {
                for (n, sum) in sums.into_iter().enumerate() {
                    let output = output.as_mut_ptr().add(i * width + at + n * V::WIDTH);
                    V::load(output).add(sum).store(output);
                }
            }
        }
        at += N * V::WIDTH;
    }
    at
}

/// `output[which[j]] += Σ weights[i * stride + j] * x[i]`, on rows that are all `width` long.
#[inline(always)]
pub(super) fn scatter<V: Lanes>(
    weights: Rows,
    x: &[f32],
    which: &[u32],
    output: &mut [f32],
    width: usize,
) {
    Rows {
        data: output,
        stride: width,
    }
    .choose(which, width);
    in_groups!(x.len() / width, V::ROWS / 2, |first, G| {
        let weights = Rows {
            data: &weights.data[first * weights.stride..],
            ..weights
        };
        let x = &x[first * width..][..G * width];
        // SAFETY: `choose` has checked the rows of `output`.
        let done = unsafe {
            let done = scatter_columns::<V, G, 4>(weights, x, which, output, 0);
            scatter_columns::<V, G, 1>(weights, x, which, output, done)
        };
        for at in done..width {
            for (j, &row) in which.iter().enumerate() {
                for i in 0..G {
                    output[row as usize * width + at] +=
                        weights.data[i * weights.stride + j] * x[i * width + at];
                }
            }
        }
    });
}

/// [`scatter`] on as many whole runs of `N` vectors as lie beyond `at`; returns where they end.
///
/// # Safety
/// `x` must be `G` rows, and `output` must hold the rows `which` of that width.
#[inline(always)]
unsafe fn scatter_columns<V: Lanes, const G: usize, const N: usize>(
    weights: Rows,
    x: &[f32],
    which: &[u32],
    output: &mut [f32],
    mut at: usize,
) -> usize {
    let width = x.len() / G;
    assert!(weights.data.len() >= (G - 1) * weights.stride + which.len());
    while at + N * V::WIDTH <= width {
        // SAFETY: the caller's, the assertion, and that `V` comes from `per_isa`.
        unsafe {
            let mut held = [[V::splat(0.0); N]; G];
            for (i, held) in held.iter_mut().enumerate() {
                for (n, held) in held.iter_mut().enumerate() {
                    *held = V::load(x.as_ptr().add(i * width + at + n * V::WIDTH));
                }
            }
            for (j, &row) in which.iter().enumerate() {
                let mut factors = [V::splat(0.0); G];
                for (i, factor) in factors.iter_mut().enumerate() {
                    *factor = V::splat(*weights.data.get_unchecked(i * weights.stride + j));
                }
                for n in 0..N {
                    let place = output
                        .as_mut_ptr()
                        .add(row as usize * width + at + n * V::WIDTH);
                    let mut sum = V::load(place);
                    for (factor, held) in factors.iter().zip(&held) {
                        sum = factor.mul_add(held[n], sum);
                    }
                    sum.store(place);
                }
            }
        }
        at += N * V::WIDTH;
    }
    at
}
