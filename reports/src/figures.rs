//! One run's figures before and after training, each with its interval and count.

use std::fmt;
use std::ops::RangeInclusive;

use crate::history::{History, Series};
use crate::outline::Outline;
use crate::text::{MISSING, count, counted, number};
use crate::{Interval, Tally};

/// The most steps that a training figure is averaged over.
const WINDOW: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Evaluation(String),
    Training,
}

/// Rows that compare the same steps.
pub struct Section {
    pub source: Source,
    pub headings: [String; 2],
    pub rows: Vec<Row>,
}

pub struct Row {
    pub label: String,
    /// Whose reward this is, if it is one.
    pub role: Option<String>,
    pub figures: [Option<Figure>; 2],
}

#[derive(Clone, Debug)]
pub struct Figure {
    pub mean: f64,
    /// Of one run's 95% interval, or the least and the greatest of several seeds.
    pub ends: Option<[f64; 2]>,
    /// What it is the mean of, in words; empty if that was not recorded.
    pub count: String,
}

/// The steps before and after; `None` where the run has not come that far.
type Spans = [Option<RangeInclusive<u64>>; 2];

pub fn sections(outline: &Outline, history: &History) -> Vec<Section> {
    (history.evaluations().iter())
        .map(|(name, metrics)| evaluation(name, metrics, history))
        .chain([training(outline, history)])
        .filter(|section| !section.rows.is_empty())
        .collect()
}

fn evaluation(name: &str, metrics: &[(&str, &Series)], history: &History) -> Section {
    let steps = metrics.iter().flat_map(|(_, series)| series.keys());
    let last = steps.copied().max().filter(|&step| step > 0);
    let spans = [Some(0..=0), last.map(|step| step..=step)];
    let rows = metrics.iter().filter_map(|&(metric, series)| {
        row(metric.into(), None, &spans, |span| {
            let interval = history.interval(&format!("eval/{name}/{metric}"), *span.end());
            Some(Figure {
                mean: *series.get(span.end())?,
                ends: interval.and_then(ends),
                count: interval.map(episodes).unwrap_or_default(),
            })
        })
    });
    Section {
        source: Source::Evaluation(name.into()),
        headings: headings(&spans),
        rows: rows.collect(),
    }
}

/// The first and the last few steps of training.
pub fn training_spans(history: &History) -> Spans {
    let steps: Vec<u64> = history.training_steps().iter().copied().collect();
    // The two ends never share a step, which would pull them together.
    let window = (steps.len() / 2).clamp(1, WINDOW);
    let (early, rest) = steps.split_at(window.min(steps.len()));
    let late = &rest[rest.len().saturating_sub(window)..];
    [early, late].map(|steps| Some(*steps.first()?..=*steps.last()?))
}

fn training(outline: &Outline, history: &History) -> Section {
    let spans = training_spans(history);
    let metrics = outline.metrics.iter().filter_map(|name| {
        row(name.clone(), None, &spans, |span| {
            over_steps(history, name, span, episodes, "")
        })
    });
    let rewards = outline.roles.keys().filter_map(|role| {
        let key = format!("{role}/reward");
        row(format!("{role} reward"), Some(role), &spans, |span| {
            over_steps(history, &key, span, turns, ", per turn")
        })
    });
    Section {
        source: Source::Training,
        headings: headings(&spans),
        rows: metrics.chain(rewards).collect(),
    }
}

/// The mean of all that the steps tallied or, if one of them has no tally, the mean of their means.
/// `words` gives the count of the first, and `untallied` follows that of the second.
fn over_steps(
    history: &History,
    key: &str,
    span: RangeInclusive<u64>,
    words: fn(&Interval) -> String,
    untallied: &str,
) -> Option<Figure> {
    let values: Vec<_> = history.series(key)?.range(span).collect();
    let merged = (values.iter()).try_fold(Tally::default(), |mut merged, (step, _)| {
        merged.merge(history.tally(key, **step)?);
        Some(merged)
    });
    if let Some(estimate) = merged.and_then(Tally::estimate) {
        return Some(Figure {
            mean: estimate.mean,
            ends: ends(&estimate.into()),
            count: words(&estimate.into()),
        });
    }
    let shares = values.iter().map(|(_, value)| *value / values.len() as f64);
    Some(Figure {
        mean: shares.reduce(|sum, share| sum + share)?,
        ends: None,
        count: counted(values.len(), "step") + untallied,
    })
}

pub fn ends(interval: &Interval) -> Option<[f64; 2]> {
    Some([interval.low?, interval.high?])
}

pub fn episodes(interval: &Interval) -> String {
    let all = counted(interval.episodes, "episode");
    match interval.distinct {
        Some(distinct) => format!("{all}, {} distinct", count(distinct as f64)),
        None => all,
    }
}

/// A reward's tally counts turns, and those of one episode as repeats.
fn turns(interval: &Interval) -> String {
    let episodes = counted(interval.distinct.unwrap_or(interval.episodes), "episode");
    match interval.distinct {
        Some(_) => format!("{} in {episodes}", counted(interval.episodes, "turn")),
        None => episodes,
    }
}

pub fn steps(span: &RangeInclusive<u64>) -> String {
    match [span.start(), span.end()] {
        [first, last] if first == last => format!("step {first}"),
        [first, last] => format!("steps {first}-{last}"),
    }
}

fn headings(spans: &Spans) -> [String; 2] {
    (spans.each_ref()).map(|span| span.as_ref().map_or(MISSING.into(), steps))
}

fn row(
    label: String,
    role: Option<&String>,
    spans: &Spans,
    figure: impl Fn(RangeInclusive<u64>) -> Option<Figure>,
) -> Option<Row> {
    let figures = spans.clone().map(|span| figure(span?));
    figures.iter().any(Option::is_some).then_some(Row {
        label,
        role: role.cloned(),
        figures,
    })
}

impl Figure {
    pub fn range(&self) -> Option<String> {
        let [low, high] = self.ends?.map(number);
        Some(format!("{low} to {high}"))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Evaluation(name) => write!(f, "Evaluation {name}"),
            Self::Training => f.write_str("Training"),
        }
    }
}
