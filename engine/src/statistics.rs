//! Means with 95% intervals.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) const Z: f64 = 1.96;

/// Enough of some values to give their mean and its interval.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub count: usize,
    sum: f64,
    squares: f64,
    /// Whether any lay outside 0 to 1.
    #[serde(skip)]
    unbounded: bool,
}

/// A figure and its 95% interval, whose ends are null in JSON where one value cannot give them.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    pub episodes: usize,
}

impl Tally {
    pub fn add(&mut self, value: f64) {
        let unbounded = !(0.0..=1.0).contains(&value);
        self.merge(Self {
            count: 1,
            sum: value,
            squares: value * value,
            unbounded,
        });
    }

    pub fn merge(&mut self, other: Self) {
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
        let count = self.count as f64 + Z * Z;
        let [centre, square] = [self.sum, self.squares].map(|sum| (sum + Z * Z / 2.0) / count);
        let margin = Z * ((square - centre * centre) / count).sqrt();
        let mean = self.mean()?;
        let (low, high) = (
            (centre - margin).clamp(0.0, mean),
            (centre + margin).clamp(mean, 1.0),
        );
        Some(Estimate {
            mean,
            low,
            high,
            episodes: self.count,
        })
    }

    pub fn student(self) -> Option<Estimate> {
        let (mean, freedom) = (self.mean()?, self.count as f64 - 1.0);
        // Student's quantile, to within 3%.
        let t = Z + 2.37 / freedom + 2.82 / freedom.powi(2) + 5.56 / freedom.powi(3);
        let variance = (self.squares - self.sum * mean).max(0.0) / freedom;
        let margin = t * (variance / self.count as f64).sqrt();
        Some(Estimate {
            mean,
            low: mean - margin,
            high: mean + margin,
            episodes: self.count,
        })
    }
}

impl FromIterator<f64> for Tally {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut tally = Self::default();
        values.into_iter().for_each(|value| tally.add(value));
        tally
    }
}

impl From<Estimate> for coevo_reports::Interval {
    fn from(
        Estimate {
            mean,
            low,
            high,
            episodes,
        }: Estimate,
    ) -> Self {
        let [mean, low, high] =
            [mean, low, high].map(|value| Some(value).filter(|value| value.is_finite()));
        Self {
            mean,
            low,
            high,
            episodes,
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
