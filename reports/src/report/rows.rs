//! The before-and-after table, as the page shows it. Compared groups are rows, so any number fits.

use serde::Serialize;

use super::palette::{self, Colour, Palette};
use crate::figures::Figure;
use crate::groups::Group;
use crate::table;
use crate::text::{MISSING, number};

#[derive(Serialize)]
pub struct Section {
    title: String,
    headings: [String; 2],
    notes: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    label: String,
    colour: Option<Colour>,
    groups: Vec<Pair>,
}

#[derive(Serialize)]
struct Pair {
    label: String,
    colour: Colour,
    cells: [Cell; 2],
}

#[derive(Serialize)]
struct Cell {
    mean: String,
    /// What stands under it.
    details: Vec<String>,
}

impl Section {
    pub fn new(section: &table::Section, groups: &[Group], palette: &Palette) -> Self {
        let rows = section.rows.iter().map(|(label, row)| {
            let pairs = groups.iter().enumerate().map(|(index, group)| Pair {
                label: group.label.clone(),
                colour: palette::run(index),
                cells: row.figures(index, group.runs.len()).map(Cell::new),
            });
            Row {
                label: label.clone(),
                colour: row.role.as_ref().map(|role| palette.role(role)),
                groups: pairs.collect(),
            }
        });
        Self {
            title: section.source.to_string(),
            headings: section.columns(),
            notes: section.notes(groups, |group| group.label.clone()),
            rows: rows.collect(),
        }
    }
}

impl Cell {
    fn new(figure: Option<Figure>) -> Self {
        let details = figure
            .iter()
            .flat_map(|own| [own.range(), Some(own.count.clone())]);
        Self {
            details: details.flatten().filter(|line| !line.is_empty()).collect(),
            mean: figure.map_or(MISSING.to_owned(), |figure| number(figure.mean)),
        }
    }
}
