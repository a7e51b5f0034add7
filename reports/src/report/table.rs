//! Sets the groups' summaries side by side.

use indexmap::IndexMap;
use serde::Serialize;

use super::groups::Group;
use super::palette::{Colour, Palette};
use crate::Interval;
use crate::summary::{Source, Summary, TRAINING_NOTE};
use crate::text::{MISSING, count, number};

#[derive(Serialize)]
pub struct Section {
    title: String,
    note: Option<&'static str>,
    /// One pair per group.
    headings: Vec<[String; 2]>,
    rows: IndexMap<String, Row>,
}

#[derive(Serialize)]
struct Row {
    colour: Option<Colour>,
    /// One pair per group.
    cells: Vec<[Cell; 2]>,
}

/// Each seed's figure, and the interval of the last.
#[derive(Clone, Default)]
struct Cell(Vec<f64>, Option<Interval>);

impl Serialize for Cell {
    /// As the mean and a line under it.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(values, interval) = self;
        let range = |[low, high]: [Option<f64>; 2]| {
            Some(format!("{} to {}, ", number(low?), number(high?)))
        };
        let detail = match (values.len(), interval) {
            (1, Some(own)) => format!(
                "{}n={}",
                range([own.low, own.high]).unwrap_or_default(),
                count(own.episodes as f64)
            ),
            (0 | 1, _) => String::new(),
            (seeds, _) => format!(
                "{}{seeds} seeds",
                range([f64::min, f64::max].map(|end| values.iter().copied().reduce(end)))
                    .unwrap_or_default()
            ),
        };
        let mean = values
            .iter()
            .map(|value| value / values.len() as f64)
            .reduce(|a, b| a + b);
        (mean.map_or(MISSING.to_owned(), number), detail).serialize(serializer)
    }
}

pub fn sections(groups: &[Group], palette: &Palette) -> Vec<Section> {
    let blank = || vec![[MISSING; 2].map(String::from); groups.len()];
    let mut sections = IndexMap::new();
    let runs = groups
        .iter()
        .enumerate()
        .flat_map(|(column, group)| group.runs.iter().map(move |run| (column, run)));
    for (column, run) in runs {
        for own in Summary::new(&run.outline, &run.history).sections {
            let section = sections
                .entry(own.source)
                .or_insert_with_key(|source| Section {
                    title: source.to_string(),
                    note: (*source == Source::Training).then_some(TRAINING_NOTE),
                    headings: blank(),
                    rows: IndexMap::new(),
                });
            // Seeds that have not all come as far share no heading.
            for (heading, own) in section.headings[column].iter_mut().zip(own.headings) {
                *heading = if [MISSING, &own].contains(&heading.as_str()) {
                    own
                } else {
                    "so far".to_owned()
                };
            }
            for own in own.rows {
                let row = section.rows.entry(own.label).or_insert_with(|| Row {
                    colour: own.role.map(|role| palette.role(&role)),
                    cells: vec![Default::default(); groups.len()],
                });
                for ((cell, value), interval) in row.cells[column]
                    .iter_mut()
                    .zip(own.values)
                    .zip(own.intervals)
                {
                    cell.0.extend(value);
                    cell.1 = interval.or(cell.1);
                }
            }
        }
    }
    sections.sort_by_key(|source, _| *source == Source::Training);
    sections.into_values().collect()
}
