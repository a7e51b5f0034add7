//! The "Before and after" section. Each compared group gets a row, so that any number of them fits.

use serde::Serialize;

use crate::analysis::groups::Group;
use crate::analysis::metrics::Measurement;
use crate::analysis::table::Section;
use crate::charts::{Colour, Palette, group_colour};
use crate::text::{MISSING, number, range};

#[derive(Serialize)]
pub struct SectionView {
    title: String,
    headings: [String; 2],
    notes: Vec<String>,
    rows: Vec<MetricRow>,
}

#[derive(Serialize)]
struct MetricRow {
    label: String,
    /// The role's colour, if the metric is a reward.
    colour: Option<Colour>,
    groups: Vec<GroupRow>,
}

#[derive(Serialize)]
struct GroupRow {
    label: String,
    colour: Colour,
    /// Before and after.
    cells: [Cell; 2],
}

#[derive(Serialize)]
struct Cell {
    mean: String,
    /// The small print under the mean: its range and its sample size.
    details: Vec<String>,
}

impl SectionView {
    pub fn new(section: &Section, groups: &[Group], palette: &Palette) -> Self {
        let rows = section.rows.iter().map(|(label, row)| {
            let group_rows = groups.iter().enumerate().map(|(index, group)| GroupRow {
                label: group.label.clone(),
                colour: group_colour(index),
                cells: row.values(index, group).map(Cell::new),
            });
            MetricRow {
                label: label.clone(),
                colour: row.role.as_ref().map(|role| palette.role(role)),
                groups: group_rows.collect(),
            }
        });
        Self {
            title: section.source.to_string(),
            headings: section.column_headings(),
            notes: section.notes(groups, |group| group.label.clone()),
            rows: rows.collect(),
        }
    }
}

impl Cell {
    fn new(value: Option<Measurement>) -> Self {
        let Some(value) = value else {
            return Self {
                mean: MISSING.to_owned(),
                details: Vec::new(),
            };
        };
        let mut details = Vec::from_iter(value.bounds.map(range));
        if !value.sample_size.is_empty() {
            details.push(value.sample_size);
        }
        Self {
            mean: number(value.mean),
            details,
        }
    }
}
