//! Measures one run's metrics before and after training, each with its interval and sample size.

use std::fmt;
use std::ops::RangeInclusive;

use crate::load::{History, Run, Series};
use crate::statistics::{Interval, RunningStats, mean};
use crate::text::{MISSING, plural};

/// The most steps that a training metric is averaged over.
const WINDOW: usize = 5;

/// Where metrics were measured.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Evaluation(String),
    Training,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Evaluation(name) => write!(f, "Evaluation {name}"),
            Self::Training => f.write_str("Training"),
        }
    }
}

/// One run's metrics from one source. They all compare the same steps.
pub struct Metrics {
    pub source: Source,
    /// The steps before and after, in words.
    pub headings: [String; 2],
    pub metrics: Vec<Metric>,
}

pub struct Metric {
    pub label: String,
    /// The role whose reward this is, if it is a reward.
    pub role: Option<String>,
    /// Before and after.
    pub values: [Option<Measurement>; 2],
}

#[derive(Clone, Debug)]
pub struct Measurement {
    pub mean: f64,
    /// One run's 95% interval, or that of several seeds' mean.
    pub bounds: Option<[f64; 2]>,
    /// Such as "50 episodes", or empty if that was not recorded.
    pub sample_size: String,
}

/// The steps before and after. Either is `None` if the run has not come that far.
type Windows = [Option<RangeInclusive<u64>>; 2];

/// The metrics of each evaluation, and then those of training.
pub fn measure(run: &Run) -> Vec<Metrics> {
    let evaluations = run.history.evaluations().into_iter();
    evaluations
        .map(|(name, metrics)| measure_evaluation(&run.history, name, &metrics))
        .chain([measure_training(run)])
        .filter(|measured| !measured.metrics.is_empty())
        .collect()
}

/// Compares step 0 with the last step on which the evaluation ran.
fn measure_evaluation(history: &History, name: &str, metrics: &[(&str, &Series)]) -> Metrics {
    let steps = metrics.iter().flat_map(|(_, series)| series.keys());
    let last = steps.copied().max().filter(|&step| step > 0);
    let windows = [Some(0..=0), last.map(|step| step..=step)];
    let metrics = metrics.iter().filter_map(|&(metric, series)| {
        Metric::new(metric.into(), None, &windows, |window| {
            let step = *window.end();
            let interval = history.interval(&format!("eval/{name}/{metric}"), step);
            Some(Measurement {
                mean: *series.get(&step)?,
                bounds: interval.and_then(Interval::bounds),
                sample_size: interval
                    .map(Interval::describe_episodes)
                    .unwrap_or_default(),
            })
        })
    });
    Metrics {
        source: Source::Evaluation(name.into()),
        headings: headings(&windows),
        metrics: metrics.collect(),
    }
}

fn measure_training(run: &Run) -> Metrics {
    let history = &run.history;
    let windows = training_windows(history);
    let metrics = run.scenario.metrics.iter().filter_map(|name| {
        Metric::new(name.clone(), None, &windows, |window| {
            mean_over(history, name, window, Unit::Episode)
        })
    });
    let rewards = run.scenario.roles.keys().filter_map(|role| {
        let key = format!("{role}/reward");
        Metric::new(format!("{role} reward"), Some(role), &windows, |window| {
            mean_over(history, &key, window, Unit::Turn)
        })
    });
    Metrics {
        source: Source::Training,
        headings: headings(&windows),
        metrics: metrics.chain(rewards).collect(),
    }
}

/// The first few and the last few steps of training.
pub fn training_windows(history: &History) -> Windows {
    let steps: Vec<u64> = history.training_steps().iter().copied().collect();
    // The two windows never share a step, because that would pull their means together.
    let size = (steps.len() / 2).clamp(1, WINDOW);
    let (early, rest) = steps.split_at(size.min(steps.len()));
    let late = &rest[rest.len().saturating_sub(size)..];
    [early, late].map(|steps| Some(*steps.first()?..=*steps.last()?))
}

/// What a training metric has one value for.
#[derive(Clone, Copy)]
enum Unit {
    Episode,
    Turn,
}

/// Pools the values of all the steps in `window`. If a step has no statistics in the notes, this
/// falls back to the mean of the steps' means, which has no interval.
fn mean_over(
    history: &History,
    key: &str,
    window: RangeInclusive<u64>,
    unit: Unit,
) -> Option<Measurement> {
    let (steps, means): (Vec<u64>, Vec<f64>) = history.series(key)?.range(window).unzip();
    let pooled = steps
        .iter()
        .try_fold(RunningStats::default(), |mut pooled, &step| {
            pooled.merge(history.stats(key, step)?);
            Some(pooled)
        });
    if let Some(estimate) = pooled.and_then(RunningStats::estimate) {
        let interval = Interval::from(estimate);
        return Some(Measurement {
            mean: estimate.mean,
            bounds: interval.bounds(),
            sample_size: match unit {
                Unit::Episode => interval.describe_episodes(),
                Unit::Turn => describe_turns(&interval),
            },
        });
    }
    let steps = plural(steps.len(), "step");
    Some(Measurement {
        mean: mean(&means)?,
        bounds: None,
        sample_size: match unit {
            Unit::Episode => steps,
            Unit::Turn => format!("{steps}, per turn"),
        },
    })
}

/// A reward's statistics count turns, with the turns of one episode as one cluster. So `episodes`
/// holds the number of turns, and `distinct` the number of episodes.
fn describe_turns(interval: &Interval) -> String {
    match interval.distinct {
        Some(episodes) => {
            let turns = plural(interval.episodes, "turn");
            format!("{turns} in {}", plural(episodes, "episode"))
        }
        None => plural(interval.episodes, "episode"),
    }
}

/// Such as "step 3" and "steps 1-5".
pub fn describe_steps(steps: &RangeInclusive<u64>) -> String {
    if steps.start() == steps.end() {
        format!("step {}", steps.start())
    } else {
        format!("steps {}-{}", steps.start(), steps.end())
    }
}

fn headings(windows: &Windows) -> [String; 2] {
    windows
        .each_ref()
        .map(|window| window.as_ref().map_or(MISSING.into(), describe_steps))
}

impl Metric {
    /// Returns `None` if neither window has a value.
    fn new(
        label: String,
        role: Option<&String>,
        windows: &Windows,
        measure: impl Fn(RangeInclusive<u64>) -> Option<Measurement>,
    ) -> Option<Self> {
        let values = windows.clone().map(|window| measure(window?));
        values.iter().any(Option::is_some).then_some(Self {
            label,
            role: role.cloned(),
            values,
        })
    }
}
