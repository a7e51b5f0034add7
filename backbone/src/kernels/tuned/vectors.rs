//! Arithmetic on single rows, from which attention, adapters and the row-wise ops are built.
//! All of it is inlined into a `per_isa` body.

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

    /// The first `len` elements of a row.
    #[inline(always)]
    pub fn get(self, row: u32, len: usize) -> &'a [f32] {
        &self.data[row as usize * self.stride..][..len]
    }
}

/// `output[i] = x · rows[which[i]]`
#[inline(always)]
pub(super) fn dots<V: Lanes>(x: &[f32], rows: Rows, which: &[u32], output: &mut [f32]) {
    let whole = x.len() - x.len() % V::WIDTH;
    for (which, output) in which.chunks(4).zip(output.chunks_mut(4)) {
        let last = which.len() - 1;
        let four = [
            rows.get(which[0], x.len()),
            rows.get(which[last.min(1)], x.len()),
            rows.get(which[last.min(2)], x.len()),
            rows.get(which[last], x.len()),
        ];
        // SAFETY: all five slices hold `whole` elements or more, and `V` comes from `per_isa`.
        let mut sums = unsafe {
            let mut sums = [V::splat(0.0); 4];
            let mut at = 0;
            while at < whole {
                let x = V::load(x.as_ptr().add(at));
                for (sum, row) in sums.iter_mut().zip(four) {
                    *sum = x.mul_add(V::load(row.as_ptr().add(at)), *sum);
                }
                at += V::WIDTH;
            }
            V::sums(sums)
        };
        for at in whole..x.len() {
            for (sum, row) in sums.iter_mut().zip(four) {
                *sum += x[at] * row[at];
            }
        }
        match <&mut [f32; 4]>::try_from(&mut *output) {
            Ok(output) => *output = sums,
            Err(_) => output.copy_from_slice(&sums[..=last]),
        }
    }
}

/// `output += Σ weights[i] * rows[which[i]]`
#[inline(always)]
pub(super) fn mix<V: Lanes>(weights: &[f32], rows: Rows, which: &[u32], output: &mut [f32]) {
    let done = mix_columns::<V, 8>(weights, rows, which, output, 0);
    let done = mix_columns::<V, 4>(weights, rows, which, output, done);
    let done = mix_columns::<V, 1>(weights, rows, which, output, done);
    for at in done..output.len() {
        for (weight, &row) in weights.iter().zip(which) {
            output[at] += weight * rows.get(row, at + 1)[at];
        }
    }
}

/// [`mix`] on as many whole groups of `N` vectors as lie beyond `at`; returns where they end.
#[inline(always)]
fn mix_columns<V: Lanes, const N: usize>(
    weights: &[f32],
    rows: Rows,
    which: &[u32],
    output: &mut [f32],
    mut at: usize,
) -> usize {
    while at + N * V::WIDTH <= output.len() {
        // SAFETY: `output` and each row are sliced to cover the `N` vectors, and `V` comes from
        // `per_isa`.
        unsafe {
            let output = output[at..].as_mut_ptr();
            let mut sums = [V::splat(0.0); N];
            for (&weight, &row) in weights.iter().zip(which) {
                let row = rows.get(row, at + N * V::WIDTH).as_ptr().add(at);
                let weight = V::splat(weight);
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = weight.mul_add(V::load(row.add(i * V::WIDTH)), *sum);
                }
            }
            for (i, sum) in sums.into_iter().enumerate() {
                let output = output.add(i * V::WIDTH);
                V::load(output).add(sum).store(output);
            }
        }
        at += N * V::WIDTH;
    }
    at
}

/// `rows[which[i]] += weights[i] * x`, on contiguous rows as long as `x`.
#[inline(always)]
pub(super) fn scatter<V: Lanes>(weights: &[f32], x: &[f32], which: &[u32], rows: &mut [f32]) {
    let whole = x.len() - x.len() % V::WIDTH;
    for (&weight, &row) in weights.iter().zip(which) {
        let row = &mut rows[row as usize * x.len()..][..x.len()];
        let mut at = 0;
        while at < whole {
            // SAFETY: both slices hold `whole` elements or more, and `V` comes from `per_isa`.
            unsafe {
                let place = row.as_mut_ptr().add(at);
                let x = V::load(x.as_ptr().add(at));
                V::splat(weight).mul_add(x, V::load(place)).store(place);
            }
            at += V::WIDTH;
        }
        for at in whole..x.len() {
            row[at] += weight * x[at];
        }
    }
}

/// Folds `term(a[i], b[i])` with `join` in sixteen independent lanes, an order that the compiler
/// may vectorise.
#[inline(always)]
pub(super) fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut lanes = [start; 16];
    let (a, a_rest) = a.as_chunks::<16>();
    let (b, b_rest) = b.as_chunks::<16>();
    for (a, b) in a.iter().zip(b) {
        for i in 0..16 {
            lanes[i] = join(lanes[i], term(a[i], b[i]));
        }
    }
    // Hidden from the optimiser, which would otherwise shape the loop above after this fold.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for i in 0..width {
            lanes[i] = join(lanes[i], lanes[i + width]);
        }
    }
    let rest = a_rest.iter().zip(b_rest);
    rest.fold(lanes[0], |all, (&a, &b)| join(all, term(a, b)))
}

#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |a, b| a * b, |a, b| a + b)
}

#[inline(always)]
pub(super) fn sum(x: &[f32]) -> f32 {
    reduce(x, x, 0.0, |x, _| x, |a, b| a + b)
}

#[inline(always)]
pub(super) fn max(x: &[f32]) -> f32 {
    reduce(x, x, f32::MIN, |x, _| x, |a, b| if b > a { b } else { a })
}

/// `e^x` to about one unit in the last place, without branches or calls, so that it vectorises.
/// Below `e^-60` it is 0, which keeps slow subnormal numbers out of later products.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts, the first short enough that its product with `n` is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let clamped = x.clamp(-60.0, 60.0);
    let shifted = clamped * std::f32::consts::LOG2_E + ROUND;
    let n = shifted - ROUND;
    let r = clamped - n * LN_2[0] - n * LN_2[1];
    let mut series = 1.0 / 5040.0;
    for coefficient in [
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
        1.0,
    ] {
        series = series * r + coefficient;
    }
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -60.0 { 0.0 } else { series * power }
}
