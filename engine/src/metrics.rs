//! Named numbers, as a line of `metrics.jsonl` holds them.

use indexmap::IndexMap;

/// The order of the names is the order in which they are logged.
pub(crate) type Metrics = IndexMap<String, f64>;

/// Running means by name. A name that never gets a value has no metric.
#[derive(Default)]
pub(crate) struct Means(IndexMap<String, (f64, usize)>);

impl Means {
    /// Adds `count` values that add up to `sum`.
    pub fn add(&mut self, name: String, sum: f64, count: usize) {
        let total = self.0.entry(name).or_default();
        total.0 += sum;
        total.1 += count;
    }

    pub fn into_metrics(self) -> Metrics {
        let counted = self.0.into_iter().filter(|(_, (_, count))| *count > 0);
        counted
            .map(|(name, (sum, count))| (name, sum / count as f64))
            .collect()
    }
}

impl FromIterator<(String, f64)> for Means {
    fn from_iter<I: IntoIterator<Item = (String, f64)>>(values: I) -> Self {
        let mut means = Self::default();
        for (name, value) in values {
            means.add(name, value, 1);
        }
        means
    }
}
