//! Means with 95% intervals.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const Z: f64 = 1.96;

/// Enough of some values to give their mean and its interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub count: usize,
    sum: f64,
    squares: f64,
    /// The values that belong with an earlier one, and so are no new evidence.
    #[serde(default, skip_serializing_if = "is_default")]
    repeats: usize,
    /// The pairs of values that belong together.
    #[serde(default, skip_serializing_if = "is_default")]
    pairs: u64,
    /// Whether any lay outside 0 to 1.
    #[serde(default, skip_serializing_if = "is_default")]
    unbounded: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A figure and its 95% interval, whose ends are null in JSON where one value cannot give them.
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

impl Tally {
    pub fn add(&mut self, value: f64) {
        self.add_repeat(value, 0);
    }

    /// Adds a value that was bound to equal `earlier` values before it.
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

    /// Adds values that vary together, as the rewards of one episode do. They count once, by their mean.
    pub fn add_together(&mut self, values: &[f64]) {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        (0..values.len()).for_each(|earlier| self.add_repeat(mean, earlier));
        self.unbounded |= values.iter().any(|value| !(0.0..=1.0).contains(value));
    }

    /// Whether its values differ by more than rounding.
    pub fn varies(self) -> bool {
        self.mean()
            .is_some_and(|mean| self.squares / self.count as f64 - mean * mean > 1e-10)
    }

    /// The tally of 1 less each value.
    pub fn complement(self) -> Self {
        let count = self.count as f64;
        Self {
            sum: count - self.sum,
            squares: count - 2.0 * self.sum + self.squares,
            ..self
        }
    }

    /// What each value is worth as an independent one, by Kish's effective sample size.
    fn worth(self) -> f64 {
        self.count as f64 / (self.count as f64 + 2.0 * self.pairs as f64)
    }

    fn with_ends(self, low: f64, high: f64) -> Option<Estimate> {
        Some(Estimate {
            mean: self.mean()?,
            low,
            high,
            episodes: self.count,
            distinct: (self.repeats > 0).then(|| self.count - self.repeats),
        })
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

    /// For values from 0 to 1 the interval is Agresti and Coull's, which adds about two 0s and two
    /// 1s, so that "0 of 20" does not claim certainty. Otherwise it is Student's.
    pub fn estimate(self) -> Option<Estimate> {
        if self.unbounded {
            return self.student();
        }
        let count = self.count as f64 * self.worth() + Z * Z;
        let [centre, square] =
            [self.sum, self.squares].map(|sum| (sum * self.worth() + Z * Z / 2.0) / count);
        let margin = Z * ((square - centre * centre) / count).sqrt();
        let mean = self.mean()?;
        self.with_ends(
            (centre - margin).clamp(0.0, mean.clamp(0.0, 1.0)),
            (centre + margin).clamp(mean.clamp(0.0, 1.0), 1.0),
        )
    }

    pub fn student(self) -> Option<Estimate> {
        let mean = self.mean()?;
        let count = self.count as f64 * self.worth();
        let freedom = count - 1.0;
        // Student's quantile, to within 3%.
        let t = Z + 2.37 / freedom + 2.82 / freedom.powi(2) + 5.56 / freedom.powi(3);
        let variance = (self.squares - self.sum * mean).max(0.0) * self.worth() / freedom;
        let margin = t * (variance / count).sqrt();
        self.with_ends(mean - margin, mean + margin)
    }
}

impl Estimate {
    /// The estimate of a figure that was scaled from this range to 0 to 1.
    pub fn unscaled(self, [least, greatest]: [f64; 2]) -> Self {
        let [mean, low, high] =
            [self.mean, self.low, self.high].map(|value| least + value * (greatest - least));
        Self {
            mean,
            low,
            high,
            ..self
        }
    }
}

impl FromIterator<f64> for Tally {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut tally = Self::default();
        values.into_iter().for_each(|value| tally.add(value));
        tally
    }
}

impl From<Estimate> for crate::Interval {
    fn from(
        Estimate {
            mean,
            low,
            high,
            episodes,
            distinct,
        }: Estimate,
    ) -> Self {
        let [mean, low, high] =
            [mean, low, high].map(|value| Some(value).filter(|value| value.is_finite()));
        Self {
            mean,
            low,
            high,
            episodes,
            distinct,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_no_new_evidence() {
        for values in [[0.0, 0.0, 1.0, 1.0, 1.0], [2.0, 3.0, 4.0, 5.0, 6.0]] {
            let once = Tally::from_iter(values).estimate().unwrap();
            let mut tally = Tally::default();
            for earlier in 0..40 {
                values
                    .iter()
                    .for_each(|&value| tally.add_repeat(value, earlier));
            }
            let repeated = tally.estimate().unwrap();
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
            let estimate = Tally::from_iter(values).estimate().unwrap();
            let tolerance = 0.012 * (high - low);
            assert!(
                (estimate.low - low).abs() < tolerance && (estimate.high - high).abs() < tolerance,
                "{estimate}"
            );
        }
        assert_eq!(
            Tally::from_iter([7.0]).estimate().unwrap().to_string(),
            "7.000"
        );
        assert!(Tally::default().estimate().is_none());
    }
}
