//! Turns a series into points, and smooths or downsamples them for drawing.

use super::axis::MAX_MAGNITUDE;
use crate::load::Series;

/// Fewer points than this are too few to smooth.
pub const MIN_POINTS_TO_SMOOTH: usize = 12;
/// About one per pixel. More would only make the file larger.
const MAX_POINTS: usize = 400;

pub type Point = (f64, f64);

pub fn to_points(series: &Series) -> Vec<Point> {
    let point =
        |(&step, value): (&u64, &f64)| (step as f64, value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE));
    series.iter().map(point).collect()
}

/// Keeps both ends, and the lowest and highest point of each chunk, so that spikes survive.
pub fn downsample(points: &[Point]) -> Vec<Point> {
    let by_value = |a: &&Point, b: &&Point| a.1.total_cmp(&b.1);
    let mut kept: Vec<Point> = points
        .chunks((2 * points.len()).div_ceil(MAX_POINTS).max(1))
        .flat_map(|chunk| [chunk.iter().min_by(by_value), chunk.iter().max_by(by_value)])
        .chain([points.first(), points.last()])
        .flatten()
        .copied()
        .collect();
    kept.sort_by(|a, b| a.0.total_cmp(&b.0));
    kept.dedup();
    kept
}

/// A moving average with triangular weights. It is centred, because a trailing one would show
/// every change later than it happened.
pub fn moving_average(points: &[Point]) -> Vec<Point> {
    let last = points.len().saturating_sub(1);
    let radius = points.len().isqrt().div_ceil(2).max(points.len() / 100);
    let average = |centre: usize| {
        let window = centre.saturating_sub(radius)..=(centre + radius).min(last);
        let weight = |index: usize| (radius + 1 - index.abs_diff(centre)) as f64;
        let total: f64 = window.clone().map(weight).sum();
        let mean = window.map(|index| weight(index) / total * points[index].1);
        (points[centre].0, mean.sum())
    };
    let stride = points.len().div_ceil(MAX_POINTS).max(1);
    (0..points.len())
        .filter(|&index| index % stride == 0 || index == last)
        .map(average)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spike(length: u32, at: u32) -> Vec<Point> {
        let point = |step| (f64::from(step), if step == at { 9.0 } else { 0.0 });
        (1..=length).map(point).collect()
    }

    #[test]
    fn smoothing_spreads_a_spike_evenly_around_its_step() {
        let expected = [0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 2.0, 1.0, 0.0, 0.0, 0.0, 0.0];
        let smoothed = moving_average(&spike(12, 6));
        assert_eq!(smoothed.len(), expected.len());
        for ((_, value), expected) in smoothed.into_iter().zip(expected) {
            assert!((value - expected).abs() < 1e-12, "{value} != {expected}");
        }
    }

    #[test]
    fn downsampling_keeps_spikes_and_ends_and_leaves_short_lines_alone() {
        let kept = downsample(&spike(10_000, 4_321));
        assert!(kept.len() <= MAX_POINTS + 2);
        assert!(kept.contains(&(4_321.0, 9.0)));
        assert_eq!((kept[0].0, kept[kept.len() - 1].0), (1.0, 10_000.0));
        assert_eq!(downsample(&spike(40, 7)), spike(40, 7));
    }
}
