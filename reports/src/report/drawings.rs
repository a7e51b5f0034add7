//! Charts as files of their own. In the page their titles and legends are HTML, which wraps itself.

use minijinja::value::Serde;
use minijinja::{Environment, Error, context};

use super::curves::Figure;
use super::heat::HeatMap;
use super::palette::Colour;
use crate::text::{printable, width, wrap};

/// As many as fit across a chart, even of capitals.
const COLUMNS: usize = 60;

pub fn chart(figure: &Figure) -> Result<String, Error> {
    let detail = figure.detail.as_deref().unwrap_or_default();
    let mut lines: Vec<(&str, Option<Colour>, String)> = Vec::new();
    let title = wrap(&format!("{} {detail}", figure.title), COLUMNS);
    lines.extend(title.into_iter().map(|line| ("title", None, line)));
    let notes = figure.notes.iter().flat_map(|note| wrap(note, COLUMNS));
    lines.extend(notes.map(|line| ("note", None, line)));
    for (name, colour) in &figure.legend {
        let strokes = [Some(*colour)].into_iter().chain(std::iter::repeat(None));
        let entry = strokes.zip(wrap(name, COLUMNS - 4));
        lines.extend(entry.map(|(stroke, line)| ("legend", stroke, line)));
    }
    let values = context! { lines => Serde(lines), svg => &figure.svg };
    render(include_str!("chart.svg"), values)
}

pub fn heat_map(map: &HeatMap) -> Result<String, Error> {
    let rows = Vec::from_iter(map.rows.iter().map(|(name, _)| printable(name)));
    let columns = Vec::from_iter(map.columns.iter().map(|name| wrap(name, 11)));
    let title = format!("Cross-play: {}", map.detail);
    let lines = [&title].into_iter().chain(&map.notes);
    let values = context! {
        map => Serde(map),
        lines => Vec::from_iter(lines.flat_map(|text| wrap(text, 80))),
        widest_row => rows.iter().map(|name| width(name)).max().unwrap_or(0),
        tallest_column => columns.iter().map(Vec::len).max().unwrap_or(0),
        rows,
        columns,
    };
    render(include_str!("heat.svg"), values)
}

fn render(template: &str, values: minijinja::Value) -> Result<String, Error> {
    // The `.xml` ending is what turns auto-escaping on.
    Environment::new().render_named_str("drawing.xml", template, values)
}
