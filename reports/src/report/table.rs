//! Sets the runs' summaries side by side.

use indexmap::IndexMap;
use serde::Serialize;

use super::Run;
use super::palette::{Colour, Palette};
use crate::summary::{Source, Summary, TRAINING_NOTE};
use crate::text::MISSING;

#[derive(Serialize)]
pub struct Section {
    title: String,
    note: Option<&'static str>,
    /// One pair per run.
    headings: Vec<[String; 2]>,
    rows: IndexMap<String, Row>,
}

#[derive(Serialize)]
struct Row {
    colour: Option<Colour>,
    /// One pair per run.
    cells: Vec<[String; 2]>,
}

pub fn sections(runs: &[Run], palette: &Palette) -> Vec<Section> {
    let blank = || vec![[MISSING; 2].map(String::from); runs.len()];
    let mut sections = IndexMap::new();
    for (column, run) in runs.iter().enumerate() {
        for own in Summary::new(&run.outline, &run.history).sections {
            let section = sections
                .entry(own.source)
                .or_insert_with_key(|source| Section {
                    title: source.to_string(),
                    note: (*source == Source::Training).then_some(TRAINING_NOTE),
                    headings: blank(),
                    rows: IndexMap::new(),
                });
            section.headings[column] = own.headings;
            for own in own.rows {
                let row = section.rows.entry(own.label).or_insert_with(|| Row {
                    colour: own.role.map(|role| palette.role(&role)),
                    cells: blank(),
                });
                row.cells[column] = own.cells;
            }
        }
    }
    sections.sort_by_key(|source, _| *source == Source::Training);
    sections.into_values().collect()
}
