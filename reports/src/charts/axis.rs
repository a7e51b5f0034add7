//! Axes with round ticks. plotters' own axes put ticks between whole steps, leave the ends of the
//! data without a tick, and collapse when the data is constant.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};

/// Values are drawn within plus and minus this, so that their differences and sums stay finite.
pub const MAX_MAGNITUDE: f64 = 1e300;
/// Keeps a quotient such as 0.6 / 0.2, which is almost a whole number, from gaining or losing a tick.
const EPSILON: f64 = 1e-6;

#[derive(Clone)]
pub struct Axis {
    low: f64,
    high: f64,
    tick_spacing: f64,
}

impl Axis {
    /// From step 0 to `last`, with ticks on whole steps only.
    pub fn steps(last: u64) -> Self {
        let high = last.max(1) as f64;
        let tick_spacing = round_up(high / 6.0).max(1.0);
        Self {
            low: 0.0,
            high,
            tick_spacing,
        }
    }

    /// Covers `values`, and starts and ends on a tick.
    pub fn covering(values: impl Iterator<Item = f64>) -> Self {
        let (mut min, mut max) = values
            .map(|value| value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE))
            .fold((MAX_MAGNITUDE, -MAX_MAGNITUDE), |(min, max), value| {
                (min.min(value), max.max(value))
            });
        // A constant has no scale of its own, and rounding noise must not fill the chart.
        if max - min <= 1e-6 * max.abs().max(min.abs()) {
            min = min.min(0.0);
            max = max.max(0.0);
        }
        if max - min < 1.0 / MAX_MAGNITUDE {
            min = 0.0;
            max = 1.0;
        }
        let tick_spacing = round_up((max - min) / 5.0);
        Self {
            low: (min / tick_spacing + EPSILON).floor() * tick_spacing,
            high: (max / tick_spacing - EPSILON).ceil() * tick_spacing,
            tick_spacing,
        }
    }

    /// Formats `tick` with just the digits that tell it from its neighbours.
    pub fn label(&self, tick: f64) -> String {
        let exponent = |value: f64| (value.abs().log10() + EPSILON).floor() as i32;
        let last_digit = exponent(self.tick_spacing);
        if tick == 0.0 {
            "0".into()
        } else if (-5..6).contains(&last_digit) {
            format!("{tick:.*}", (-last_digit).max(0) as usize)
        } else {
            format!("{tick:.*e}", (exponent(tick) - last_digit).max(0) as usize)
        }
    }

    pub fn ends(&self) -> [f64; 2] {
        [self.low, self.high]
    }

    /// How far along the axis `value` lies, from 0 to 1.
    pub fn fraction(&self, value: f64) -> f64 {
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    pub fn ticks(&self) -> impl Iterator<Item = f64> {
        let first = (self.low / self.tick_spacing).round() as i64;
        let last = (self.high / self.tick_spacing + EPSILON).floor() as i64;
        (first..=last).map(|index| index as f64 * self.tick_spacing)
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    let fits = |factor: &f64| value / power <= factor + EPSILON;
    power * [1.0, 2.0, 5.0].into_iter().find(fits).unwrap_or(10.0)
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.fraction(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() {
            return Vec::new();
        }
        self.ticks().collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> String {
        let labels: Vec<_> = axis.ticks().map(|tick| axis.label(tick)).collect();
        labels.join(" ")
    }

    #[test]
    fn step_ticks_are_whole() {
        for (last, ticks) in [
            (0, "0 1"),
            (3, "0 1 2 3"),
            (43, "0 10 20 30 40"),
            (10_000, "0 2000 4000 6000 8000 10000"),
        ] {
            assert_eq!(labels(&Axis::steps(last)), ticks);
        }
    }

    #[test]
    fn value_ticks_are_round_and_cover_the_values() {
        for (values, ticks) in [
            ([0.59, 0.98], "0.5 0.6 0.7 0.8 0.9 1.0"),
            ([-0.3, 0.6], "-0.4 -0.2 0 0.2 0.4 0.6"),
            ([0.0, 0.0], "0 0.2 0.4 0.6 0.8 1.0"),
            ([0.3, 0.1 + 0.2], "0 0.1 0.2 0.3"),
            ([-3.0, -3.0], "-3 -2 -1 0"),
            ([1e-9, 2.4e-9], "1.0e-9 1.5e-9 2.0e-9 2.5e-9"),
            ([0.0, 5e-324], "0 0.2 0.4 0.6 0.8 1.0"),
            ([f64::MIN, f64::MAX], "-1.0e300 -5e299 0 5e299 1.0e300"),
        ] {
            assert_eq!(labels(&Axis::covering(values.into_iter())), ticks);
        }
    }
}
