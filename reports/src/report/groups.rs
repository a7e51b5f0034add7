//! Runs that differ only by seed, taken together.

use indexmap::{IndexMap, IndexSet};

use super::Run;
use super::chart::Line;
use super::palette::{self, Colour};
use crate::history::Series;
use crate::text::shorten;

/// More differing settings than this would not fit in a legend.
const MOST_SETTINGS: usize = 3;

pub struct Group<'a> {
    /// The settings in which it differs from the other groups.
    pub label: String,
    pub colour: Colour,
    pub runs: Vec<&'a Run<'a>>,
}

pub fn of<'a>(runs: &'a [Run<'a>]) -> Vec<Group<'a>> {
    let mut groups: Vec<(IndexMap<String, String>, Vec<&Run>)> = Vec::new();
    for run in runs {
        let mut settings = run.outline.settings();
        let files = run.json("inputs/started.json")["sha256"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        settings.extend(
            files
                .into_iter()
                .map(|(file, hash)| (file, format!("{:.8}", hash.as_str().unwrap_or_default()))),
        );
        // Two runs of one seed are not two samples.
        let fits = |(theirs, members): &&mut (_, Vec<&Run>)| {
            *theirs == settings
                && members
                    .iter()
                    .all(|other| other.outline.seed != run.outline.seed)
        };
        match groups.iter_mut().find(fits) {
            Some((_, members)) => members.push(run),
            None => groups.push((settings, vec![run])),
        }
    }
    let keys: IndexSet<_> = groups
        .iter()
        .flat_map(|(settings, _)| settings.keys())
        .collect();
    let differs = |key: &&String| {
        groups
            .iter()
            .any(|(settings, _)| settings.get(*key) != groups[0].0.get(*key))
    };
    let keys: Vec<_> = keys.into_iter().filter(differs).collect();
    let labels = groups.iter().map(|(settings, _)| {
        let shown = keys.iter().map(|&key| {
            format!(
                "{key} = {}",
                shorten(settings.get(key).map_or("unset", String::as_str), 40)
            )
        });
        shown.collect::<Vec<_>>().join(", ")
    });
    let labels: IndexSet<_> = labels.collect();
    let telling = labels.len() == groups.len() && (1..=MOST_SETTINGS).contains(&keys.len());
    let label = |index: usize, runs: &[&Run]| match runs {
        _ if telling => labels[index].clone(),
        [_, _, ..] if groups.len() == 1 => runs[0].name().to_owned(),
        _ => runs[0].label.clone(),
    };
    let groups = groups.iter().enumerate();
    groups
        .map(|(index, (_, runs))| Group {
            label: label(index, runs),
            colour: palette::run(index),
            runs: runs.clone(),
        })
        .collect()
}

impl Group<'_> {
    /// The mean over the seeds that have each step, in a band from their least to their greatest. One
    /// seed's band is its 95% interval, if it has one.
    pub fn line(&self, key: &str, colour: Colour) -> Option<Line> {
        let all: Vec<_> = self
            .runs
            .iter()
            .filter_map(|run| run.history.series(key))
            .collect();
        let steps: std::collections::BTreeSet<u64> = all
            .iter()
            .flat_map(|series| series.keys().copied())
            .collect();
        let (mut mean, mut band) = (Series::new(), [Series::new(), Series::new()]);
        for step in steps {
            let values: Vec<_> = all
                .iter()
                .filter_map(|series| series.get(&step).copied())
                .collect();
            mean.insert(
                step,
                values.iter().map(|value| value / values.len() as f64).sum(),
            );
            let ends = match &self.runs[..] {
                [run] => run
                    .history
                    .interval(key, step)
                    .map_or([None; 2], |interval| [interval.low, interval.high]),
                _ => [f64::min, f64::max].map(|end| values.iter().copied().reduce(end)),
            };
            band.iter_mut()
                .zip(ends)
                .for_each(|(series, end)| series.extend(end.map(|end| (step, end))));
        }
        (!mean.is_empty()).then_some(Line { colour, mean, band })
    }
}
