//! `metrics.jsonl`, turned into one series per key, and `notes.jsonl`.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Deserialize;

use crate::damage::{Damage, WRONG_SHAPE};
use crate::lines::Lines;
use crate::{About, Error, Interval, Note, RunFolder, Tally};

/// A figure's value on each step that has one.
pub type Series = BTreeMap<u64, f64>;

#[derive(Default)]
pub struct History {
    series: IndexMap<String, Series>,
    training_steps: BTreeSet<u64>,
    /// By the key of an evaluation's figure, and then by step.
    intervals: BTreeMap<String, BTreeMap<u64, Interval>>,
    /// By the key of a training figure, and then by step.
    tallies: BTreeMap<String, BTreeMap<u64, Tally>>,
    /// Each with its step.
    pub warnings: Vec<(u64, String)>,
    pub damage: Damage,
}

#[derive(Deserialize)]
struct Line {
    step: u64,
    #[serde(flatten)]
    values: IndexMap<String, Option<f64>>,
}

/// Whether a step could have counted this. One that it could not would overflow in a merge.
fn is_possible(tally: &Tally) -> bool {
    let fields = serde_json::to_value(tally).unwrap_or_default();
    let [count, repeats, pairs] =
        ["count", "repeats", "pairs"].map(|key| fields[key].as_u64().unwrap_or(0));
    count < 1 << 30 && repeats <= count && pairs <= count * count
}

impl History {
    /// The readings that add up to a run's time.
    pub const CLOCKS: [&str; 3] = ["step_seconds", "eval_seconds", "warm_up_seconds"];

    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        let mut history = Self::default();
        let mut lines = Lines::open(&run.metrics_file())?;
        while let Some(Line { step, values }) = lines.next(&mut history.damage)? {
            if step > 0 {
                history.training_steps.insert(step);
            }
            for (key, value) in values {
                if let Some(value) = value {
                    history.series.entry(key).or_default().insert(step, value);
                }
            }
        }
        if run.notes_file().exists() {
            history.read_notes(Lines::open(&run.notes_file())?)?;
        }
        Ok(history)
    }

    fn read_notes(&mut self, mut lines: Lines) -> Result<(), Error> {
        while let Some(Note { step, about }) = lines.next(&mut self.damage)? {
            match about {
                About::Warning(text) => self.warnings.push((step, text)),
                About::Tallies(tallies) if !tallies.values().all(is_possible) => {
                    lines.reject(WRONG_SHAPE, &mut self.damage);
                }
                About::Tallies(tallies) => {
                    for (key, tally) in tallies {
                        self.tallies.entry(key).or_default().insert(step, tally);
                    }
                }
                About::Evaluation { name, estimates } => {
                    for (metric, interval) in estimates {
                        let steps = self.intervals.entry(format!("eval/{name}/{metric}"));
                        steps.or_default().insert(step, interval);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn tally(&self, key: &str, step: u64) -> Option<Tally> {
        self.tallies.get(key)?.get(&step).copied()
    }

    pub fn interval(&self, key: &str, step: u64) -> Option<&Interval> {
        self.intervals.get(key)?.get(&step)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.series.keys().map(String::as_str)
    }

    /// Those that have a figure.
    pub fn steps(&self) -> impl Iterator<Item = u64> {
        let first = self.series.values().any(|series| series.contains_key(&0));
        first
            .then_some(0)
            .into_iter()
            .chain(self.training_steps.iter().copied())
    }

    /// Every key, with its value at `step` if it has one.
    pub fn at(&self, step: u64) -> impl Iterator<Item = (&str, Option<f64>)> + Clone {
        self.series
            .iter()
            .map(move |(key, series)| (key.as_str(), series.get(&step).copied()))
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

    /// The sum of these figures over the run, if any was recorded.
    pub fn total(&self, keys: &[&str]) -> Option<f64> {
        keys.iter()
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
