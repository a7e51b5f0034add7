//! The before/after table.

use std::fmt;
use std::ops::RangeInclusive;

use crate::history::{History, Series};
use crate::outline::Outline;
use crate::text::{MISSING, number};
use crate::{Error, Interval, RunFolder};

/// The most steps that a training figure is averaged over.
const WINDOW: usize = 5;

pub(crate) const TRAINING_NOTE: &str =
    "Training figures are means over those steps, and move with the opponent.";

/// A run's figures before and after training. `Display` gives an aligned plain-text table with no
/// final newline.
#[derive(Clone, Debug)]
pub struct Summary {
    pub(crate) sections: Vec<Section>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Evaluation(String),
    Training,
}

/// Rows that compare the same steps.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub source: Source,
    pub headings: [String; 2],
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub label: String,
    /// Whose reward this is, if it is one.
    pub role: Option<String>,
    pub values: [Option<f64>; 2],
    /// Of an evaluation's figures.
    pub intervals: [Option<Interval>; 2],
}

/// The steps before and after; `None` where the run has not come that far.
type Spans = [Option<RangeInclusive<u64>>; 2];

impl Summary {
    /// Reads the figures of a run, finished or not.
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        Ok(Self::new(&Outline::read(run)?, &History::read(run)?))
    }

    pub(crate) fn new(outline: &Outline, history: &History) -> Self {
        let evaluations = history.evaluations();
        let sections = evaluations
            .iter()
            .map(|(name, metrics)| evaluation(name, metrics, history))
            .chain([training(outline, history)])
            .filter(|section| !section.rows.is_empty())
            .collect();
        Self { sections }
    }
}

fn evaluation(name: &str, metrics: &[(&str, &Series)], history: &History) -> Section {
    let steps = metrics.iter().flat_map(|(_, series)| series.keys());
    let last = steps.copied().max().filter(|&step| step > 0);
    let spans = [Some(0..=0), last.map(|step| step..=step)];
    Section {
        source: Source::Evaluation(name.into()),
        headings: headings(&spans),
        rows: metrics
            .iter()
            .filter_map(|&(metric, series)| {
                let intervals = [Some(0), last].map(|step| {
                    history
                        .interval(&format!("eval/{name}/{metric}"), step?)
                        .copied()
                });
                Some(Row {
                    intervals,
                    ..row(metric.into(), None, series, &spans)?
                })
            })
            .collect(),
    }
}

fn training(outline: &Outline, history: &History) -> Section {
    let steps: Vec<u64> = history.training_steps().iter().copied().collect();
    // The two ends never share a step, which would pull them together.
    let window = (steps.len() / 2).clamp(1, WINDOW);
    let (early, rest) = steps.split_at(window.min(steps.len()));
    let late = &rest[rest.len().saturating_sub(window)..];
    let spans = [early, late].map(|steps| Some(*steps.first()?..=*steps.last()?));

    let metrics = outline.metrics.iter();
    let metrics = metrics.filter_map(|name| row(name.clone(), None, history.series(name)?, &spans));
    let rewards = outline.roles.keys().filter_map(|role| {
        let series = history.series(&format!("{role}/reward"))?;
        row(format!("{role} reward"), Some(role.clone()), series, &spans)
    });
    Section {
        source: Source::Training,
        headings: headings(&spans),
        rows: metrics.chain(rewards).collect(),
    }
}

fn headings(spans: &Spans) -> [String; 2] {
    spans.clone().map(|span| match span {
        Some(span) if span.start() == span.end() => format!("step {}", span.start()),
        Some(span) => format!("steps {}-{}", span.start(), span.end()),
        None => MISSING.into(),
    })
}

fn row(label: String, role: Option<String>, series: &Series, spans: &Spans) -> Option<Row> {
    let means = spans.clone().map(|span| {
        let values = series.range(span?).map(|(_, value)| value);
        let count = values.clone().count();
        (count > 0).then(|| values.sum::<f64>() / count as f64)
    });
    (means != [None, None]).then_some(Row {
        label,
        role,
        values: means,
        intervals: [None; 2],
    })
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Evaluation(name) => write!(f, "Evaluation {name}"),
            Self::Training => f.write_str("Training"),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(last) = self.sections.last() else {
            return f.write_str("No figures were recorded.");
        };
        let blocks: Vec<_> = self.sections.iter().map(Section::lines).collect();
        let lines = blocks.iter().flatten();
        let widths = [0, 1, 2].map(|column| {
            let widths = lines.clone().map(|line| line[column].chars().count());
            // A width above this makes `format!` panic.
            widths.max().unwrap_or(0).min(u16::MAX.into())
        });
        let align = |[label, before, after]: &[String; 3]| {
            let [a, b, c] = widths;
            format!("{label:<a$}   {before:>b$}   {after:>c$}")
        };
        let mut paragraphs: Vec<String> = blocks
            .iter()
            .map(|block| block.iter().map(align).collect::<Vec<_>>().join("\n"))
            .collect();
        if last.source == Source::Training {
            paragraphs.push(TRAINING_NOTE.into());
        }
        f.write_str(&paragraphs.join("\n\n"))
    }
}

impl Section {
    fn lines(&self) -> Vec<[String; 3]> {
        let line = |label, [before, after]: &[String; 2]| [label, before.clone(), after.clone()];
        let mut lines = vec![line(self.source.to_string(), &self.headings)];
        for row in &self.rows {
            lines.push(line(
                format!("  {}", row.label),
                &row.values.map(|value| value.map_or(MISSING.into(), number)),
            ));
        }
        lines
    }
}
