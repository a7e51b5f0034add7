//! Means with 95% confidence intervals.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{plural, thousands};

/// The standard normal quantile for a two-sided 95% interval.
pub const Z_95: f64 = 1.96;

/// Running sums over some values, enough to give their mean and its interval.
///
/// Values may come in clusters, such as the replays of one deterministic episode or the rewards
/// within one episode. A cluster is not as much evidence as that many independent values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunningStats {
    pub count: usize,
    sum: f64,
    squares: f64,
    /// The number of values that are not the first of their cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    repeats: usize,
    /// The number of pairs of values that share a cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pairs: u64,
    /// Whether any value lay outside 0 to 1.
    #[serde(default, skip_serializing_if = "is_default")]
    unbounded: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl RunningStats {
    pub fn add(&mut self, value: f64) {
        self.add_repeat(value, 0);
    }

    /// Adds a value to a cluster that already has `earlier` values, which it was bound to equal.
    pub fn add_repeat(&mut self, value: f64, earlier: usize) {
        self.merge(Self {
            count: 1,
            sum: value,
            squares: value * value,
            repeats: earlier.min(1),
            pairs: earlier as u64,
            unbounded: !(0.0..=1.0).contains(&value),
        });
    }

    /// Adds correlated values, such as the rewards of one episode, as one cluster at their mean.
    pub fn add_cluster(&mut self, values: &[f64]) {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        for earlier in 0..values.len() {
            self.add_repeat(mean, earlier);
        }
        self.unbounded |= values.iter().any(|value| !(0.0..=1.0).contains(value));
    }

    pub fn merge(&mut self, other: Self) {
        self.repeats += other.repeats;
        self.pairs += other.pairs;
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
        self.unbounded |= other.unbounded;
    }

    pub fn mean(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    /// Whether the values differ by more than rounding error.
    pub fn varies(self) -> bool {
        self.mean()
            .is_some_and(|mean| self.squares / self.count as f64 - mean * mean > 1e-10)
    }

    /// The statistics of `1 - value` over the same values.
    pub fn complement(self) -> Self {
        let count = self.count as f64;
        Self {
            sum: count - self.sum,
            squares: count - 2.0 * self.sum + self.squares,
            ..self
        }
    }

    /// For values from 0 to 1 the interval is Agresti and Coull's, which adds about two 0s and two
    /// 1s, so that "0 of 20" does not claim certainty. Otherwise it is Student's.
    pub fn estimate(self) -> Option<Estimate> {
        if self.unbounded {
            return self.t_interval();
        }
        let mean = self.mean()?;
        let weight = self.effective_weight();
        let count = self.count as f64 * weight + Z_95 * Z_95;
        let adjusted_mean = |sum: f64| (sum * weight + Z_95 * Z_95 / 2.0) / count;
        let centre = adjusted_mean(self.sum);
        let variance = adjusted_mean(self.squares) - centre * centre;
        let margin = Z_95 * (variance / count).sqrt();
        let low = (centre - margin).clamp(0.0, mean.clamp(0.0, 1.0));
        let high = (centre + margin).clamp(mean.clamp(0.0, 1.0), 1.0);
        Some(self.to_estimate(mean, low, high))
    }

    /// The mean with Student's t interval.
    pub fn t_interval(self) -> Option<Estimate> {
        let mean = self.mean()?;
        let weight = self.effective_weight();
        let count = self.count as f64 * weight;
        let degrees = count - 1.0;
        // The Cornish-Fisher series of the t quantile, with its last two terms fitted to 1 and 2 degrees.
        let terms = [1.785, 1.21, 2.556, 2.823, 2.372, Z_95];
        let t = terms.iter().fold(0.0, |sum, term| sum / degrees + term);
        let variance = (self.squares - self.sum * mean).max(0.0) * weight / degrees;
        let margin = t * (variance / count).sqrt();
        Some(self.to_estimate(mean, mean - margin, mean + margin))
    }

    /// Whether a step could have produced these counts. Corrupt ones would overflow in a merge.
    pub(crate) fn is_plausible(&self) -> bool {
        let count = self.count as u64;
        count < 1 << 30 && self.repeats <= self.count && self.pairs <= count * count
    }

    /// Kish's effective sample size, divided by the count.
    fn effective_weight(self) -> f64 {
        self.count as f64 / (self.count as f64 + 2.0 * self.pairs as f64)
    }

    fn to_estimate(self, mean: f64, low: f64, high: f64) -> Estimate {
        Estimate {
            mean,
            low,
            high,
            episodes: self.count,
            distinct: (self.repeats > 0).then(|| self.count - self.repeats),
        }
    }
}

impl FromIterator<f64> for RunningStats {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut stats = Self::default();
        for value in values {
            stats.add(value);
        }
        stats
    }
}

/// A mean and its 95% interval. With a single value the bounds are not finite, and are null in JSON.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    pub episodes: usize,
    /// How many of the episodes differ, if some only repeat another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distinct: Option<usize>,
}

impl Estimate {
    /// Maps an estimate that was scaled to 0 to 1 back to its original `range`.
    pub fn unscaled(self, range: [f64; 2]) -> Self {
        Self {
            mean: unscale(self.mean, range),
            low: unscale(self.low, range),
            high: unscale(self.high, range),
            ..self
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = f.precision().unwrap_or(3);
        write!(f, "{:.digits$}", self.mean)?;
        if self.low.is_finite() {
            write!(f, " ({:.digits$} to {:.digits$})", self.low, self.high)?;
        }
        Ok(())
    }
}

/// An [`Estimate`] as the run folder stores it, with `None` for a number that is not finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub mean: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The number of episodes that gave a value.
    pub episodes: usize,
    /// How many of them differ, if some only repeat another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distinct: Option<usize>,
}

impl Interval {
    pub(crate) fn bounds(&self) -> Option<[f64; 2]> {
        Some([self.low?, self.high?])
    }

    /// Maps an interval that was scaled to 0 to 1 back to its original `range`.
    pub(crate) fn unscaled(self, range: [f64; 2]) -> Self {
        Self {
            mean: self.mean.map(|mean| unscale(mean, range)),
            low: self.low.map(|low| unscale(low, range)),
            high: self.high.map(|high| unscale(high, range)),
            ..self
        }
    }

    /// Such as "2,000 episodes, 36 distinct".
    pub(crate) fn describe_episodes(&self) -> String {
        let episodes = plural(self.episodes, "episode");
        match self.distinct {
            Some(distinct) => format!("{episodes}, {} distinct", thousands(distinct as f64)),
            None => episodes,
        }
    }
}

impl From<Estimate> for Interval {
    fn from(estimate: Estimate) -> Self {
        let finite = |value: f64| value.is_finite().then_some(value);
        Self {
            mean: finite(estimate.mean),
            low: finite(estimate.low),
            high: finite(estimate.high),
            episodes: estimate.episodes,
            distinct: estimate.distinct,
        }
    }
}

fn unscale(value: f64, [min, max]: [f64; 2]) -> f64 {
    min + value * (max - min)
}

/// The mean of some values, or `None` of none. Dividing each first keeps a huge sum finite.
pub(crate) fn mean(values: &[f64]) -> Option<f64> {
    let terms = values.iter().map(|value| value / values.len() as f64);
    terms.reduce(|sum, term| sum + term)
}

/// The least and the greatest of some values.
pub(crate) fn min_max(values: &[f64]) -> Option<[f64; 2]> {
    let min = values.iter().copied().reduce(f64::min)?;
    let max = values.iter().copied().reduce(f64::max)?;
    Some([min, max])
}

/// At most `limit` indices into a list of this `length`, evenly spaced from the first to the last.
pub fn evenly_spaced(length: usize, limit: usize) -> Vec<usize> {
    let count = length.min(limit);
    (0..count)
        .map(|index| index * (length - 1) / (count - 1).max(1))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_no_new_evidence() {
        for values in [[0.0, 0.0, 1.0, 1.0, 1.0], [2.0, 3.0, 4.0, 5.0, 6.0]] {
            let once = RunningStats::from_iter(values).estimate().unwrap();
            let mut stats = RunningStats::default();
            for earlier in 0..40 {
                values
                    .iter()
                    .for_each(|&value| stats.add_repeat(value, earlier));
            }
            let repeated = stats.estimate().unwrap();
            assert_eq!((repeated.episodes, repeated.distinct), (200, Some(5)));
            assert_eq!(repeated.to_string(), once.to_string());
        }
    }

    #[test]
    fn intervals_match_the_tables() {
        let successes = |wins, games| {
            (0..games)
                .map(|game| f64::from(game < wins))
                .collect::<Vec<_>>()
        };
        for (values, [low, high]) in [
            (successes(0, 20), [0.0, 0.190]),
            (successes(15, 50), [0.190, 0.438]),
            // Mean 4 and standard error 1/√2; Student's quantile at 4 degrees is 2.776.
            (vec![2.0, 3.0, 4.0, 5.0, 6.0], [2.037, 5.963]),
        ] {
            let estimate = RunningStats::from_iter(values).estimate().unwrap();
            let tolerance = 0.012 * (high - low);
            assert!(
                (estimate.low - low).abs() < tolerance && (estimate.high - high).abs() < tolerance,
                "{estimate}"
            );
        }
        assert_eq!(
            RunningStats::from_iter([7.0])
                .estimate()
                .unwrap()
                .to_string(),
            "7.000"
        );
        assert!(RunningStats::default().estimate().is_none());
    }
}
