//! Reads `metrics.jsonl` into one series per key, and adds what `notes.jsonl` says about each step.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Deserialize;

use super::corruption::{Corruption, WRONG_SHAPE};
use super::jsonl::JsonlReader;
use crate::error::Error;
use crate::folder::{Note, NoteKind, RunFolder};
use crate::statistics::{Interval, RunningStats};

/// A metric's value on each step that has one.
pub type Series = BTreeMap<u64, f64>;

/// By metric key, and then by step.
type ByKeyAndStep<T> = BTreeMap<String, BTreeMap<u64, T>>;

#[derive(Default)]
pub struct History {
    series: IndexMap<String, Series>,
    training_steps: BTreeSet<u64>,
    eval_intervals: ByKeyAndStep<Interval>,
    training_stats: ByKeyAndStep<RunningStats>,
    /// The warnings of training, each with its step.
    pub warnings: Vec<(u64, String)>,
}

#[derive(Deserialize)]
struct MetricsLine {
    step: u64,
    #[serde(flatten)]
    values: IndexMap<String, Option<f64>>,
}

/// A message for each corrupt line of the run's metrics and notes, with its file and line number.
pub fn corruption_warnings(folder: &RunFolder) -> Vec<String> {
    let mut corruption = Corruption::default();
    match History::read(folder, &mut corruption) {
        Ok(_) => corruption.messages(folder.path()),
        Err(error) => vec![error.to_string()],
    }
}

impl History {
    /// The metrics that add up to a run's time.
    pub const TIME_KEYS: [&str; 3] = ["step_seconds", "eval_seconds", "warm_up_seconds"];

    pub fn read(folder: &RunFolder, corruption: &mut Corruption) -> Result<Self, Error> {
        let mut history = Self::default();
        let mut reader = JsonlReader::open(&folder.metrics_file())?;
        while let Some(MetricsLine { step, values }) = reader.next_record(corruption)? {
            if step > 0 {
                history.training_steps.insert(step);
            }
            for (key, value) in values {
                if let Some(value) = value {
                    history.series.entry(key).or_default().insert(step, value);
                }
            }
        }
        if folder.notes_file().exists() {
            history.read_notes(folder, corruption)?;
        }
        Ok(history)
    }

    fn read_notes(&mut self, folder: &RunFolder, corruption: &mut Corruption) -> Result<(), Error> {
        let mut reader = JsonlReader::open(&folder.notes_file())?;
        while let Some(Note { step, kind }) = reader.next_record(corruption)? {
            match kind {
                NoteKind::Warning(text) => self.warnings.push((step, text)),
                NoteKind::Tallies(by_key) if !by_key.values().all(RunningStats::is_plausible) => {
                    reader.reject(WRONG_SHAPE, corruption);
                }
                NoteKind::Tallies(by_key) => {
                    for (key, stats) in by_key {
                        let by_step = self.training_stats.entry(key).or_default();
                        by_step.insert(step, stats);
                    }
                }
                NoteKind::Evaluation { name, estimates } => {
                    for (metric, interval) in estimates {
                        let key = format!("eval/{name}/{metric}");
                        let by_step = self.eval_intervals.entry(key).or_default();
                        by_step.insert(step, interval);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.series.keys().map(String::as_str)
    }

    pub fn series(&self, key: &str) -> Option<&Series> {
        self.series.get(key)
    }

    pub fn value(&self, key: &str, step: u64) -> Option<f64> {
        self.series(key)?.get(&step).copied()
    }

    /// Every metric that has a value at `step`.
    pub fn values_at(&self, step: u64) -> impl Iterator<Item = (&str, f64)> {
        self.series
            .iter()
            .filter_map(move |(key, series)| Some((key.as_str(), *series.get(&step)?)))
    }

    /// The statistics behind a training metric's value.
    pub fn stats(&self, key: &str, step: u64) -> Option<RunningStats> {
        self.training_stats.get(key)?.get(&step).copied()
    }

    /// The interval around an evaluation metric's value.
    pub fn interval(&self, key: &str, step: u64) -> Option<&Interval> {
        self.eval_intervals.get(key)?.get(&step)
    }

    /// The training steps, after step 0 if anything was measured before training.
    pub fn steps(&self) -> impl Iterator<Item = u64> {
        let has_step_0 = self.series.values().any(|series| series.contains_key(&0));
        let step_0 = has_step_0.then_some(0).into_iter();
        step_0.chain(self.training_steps.iter().copied())
    }

    pub fn training_steps(&self) -> &BTreeSet<u64> {
        &self.training_steps
    }

    pub fn last_step(&self) -> u64 {
        self.training_steps.last().copied().unwrap_or(0)
    }

    /// The sum of these metrics over the run, if any of them was recorded.
    pub fn total(&self, keys: &[&str]) -> Option<f64> {
        keys.iter()
            .filter_map(|key| self.series(key))
            .flat_map(|series| series.values().copied())
            .reduce(|sum, value| sum + value)
    }

    /// Each evaluation's metrics. They come from the log and not from the scenario, because an
    /// evaluation's overrides can change which metrics it has.
    pub fn evaluations(&self) -> IndexMap<&str, Vec<(&str, &Series)>> {
        let mut evaluations = IndexMap::<_, Vec<_>>::new();
        for (key, series) in &self.series {
            if let Some(rest) = key.strip_prefix("eval/")
                && let Some((name, metric)) = rest.split_once('/')
            {
                evaluations.entry(name).or_default().push((metric, series));
            }
        }
        evaluations
    }
}
