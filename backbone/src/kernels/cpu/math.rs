//! Reductions and `exp`, written so that the compiler vectorises them inside a `per_isa` body.

/// Folds `term(a[i], b[i])` with `join`. It keeps sixteen independent partial results, because
/// the compiler may not reorder a single running sum and so could not vectorise it.
#[inline(always)]
pub(super) fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut partials = [start; 16];
    let (a, a_rest) = a.as_chunks::<16>();
    let (b, b_rest) = b.as_chunks::<16>();
    for (a, b) in a.iter().zip(b) {
        for i in 0..16 {
            partials[i] = join(partials[i], term(a[i], b[i]));
        }
    }
    // Without `black_box`, the optimiser would lay out the loop above to suit this final fold.
    let mut partials = std::hint::black_box(partials);
    for width in [8, 4, 2, 1] {
        for i in 0..width {
            partials[i] = join(partials[i], partials[i + width]);
        }
    }
    let rest = a_rest.iter().zip(b_rest);
    rest.fold(partials[0], |all, (&a, &b)| join(all, term(a, b)))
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
    // Adding this constant rounds to an integer, and leaves that integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 is split in two, and the first part is short enough that its product with `n` is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    // With `x = n ln 2 + r`, the result is `2^n` times the Taylor series of `e^r`.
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

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}
