//! `metrics.jsonl`, turned into one series per key.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Deserialize;

use crate::lines::Lines;
use crate::{Error, RunFolder};

/// A figure's value on each step that has one.
pub type Series = BTreeMap<u64, f64>;

#[derive(Default)]
pub struct History {
    series: IndexMap<String, Series>,
    training_steps: BTreeSet<u64>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object of figures")]
struct Line {
    step: u64,
    #[serde(flatten)]
    values: IndexMap<String, serde_json::Value>,
}

impl History {
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        let mut history = Self::default();
        let mut lines = Lines::open(&run.metrics_file())?;
        while lines.advance()? {
            let Line { step, values } = lines.parse()?;
            if step > 0 {
                history.training_steps.insert(step);
            }
            for (key, value) in values {
                if let Some(value) = value.as_f64() {
                    history.series.entry(key).or_default().insert(step, value);
                }
            }
        }
        Ok(history)
    }

    pub fn series(&self, key: &str) -> Option<&Series> {
        self.series.get(key)
    }

    pub fn training_steps(&self) -> &BTreeSet<u64> {
        &self.training_steps
    }

    pub fn last_step(&self) -> u64 {
        self.training_steps.last().copied().unwrap_or(0)
    }

    /// The time spent on steps and evaluations, if any was recorded.
    pub fn seconds(&self) -> Option<f64> {
        ["step_seconds", "eval_seconds"]
            .into_iter()
            .filter_map(|key| self.series(key))
            .flat_map(|series| series.values().copied())
            .reduce(|sum, seconds| sum + seconds)
    }

    /// Each evaluation's metrics. They come from the log and not from the scenario, because an
    /// evaluation's overrides can change which metrics it has.
    pub fn evaluations(&self) -> IndexMap<&str, Vec<(&str, &Series)>> {
        let mut evaluations = IndexMap::<_, Vec<_>>::new();
        for (key, series) in &self.series {
            let parts = key
                .strip_prefix("eval/")
                .and_then(|rest| rest.split_once('/'));
            if let Some((name, metric)) = parts {
                evaluations.entry(name).or_default().push((metric, series));
            }
        }
        evaluations
    }
}
