//! Each chart as an SVG file of its own. SVG does not wrap text, so the captions are wrapped here.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use crate::charts::{Colour, Figure, HeatMap};
use crate::error::Error;
use crate::folder::safe_name;
use crate::text::{printable_line, width, wrap};

/// This many characters fit across a chart, even if they are all capitals.
const CAPTION_WIDTH: usize = 60;

/// Writes the files into `folder`, named after their titles.
pub fn write_charts<'a>(
    folder: &Path,
    figures: impl Iterator<Item = &'a Figure>,
    heat_maps: impl Iterator<Item = &'a HeatMap>,
) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(|cause| Error::write(folder, cause))?;
    let figures = figures.map(|figure| (figure.full_title(), render_figure(figure)));
    let heat_maps = heat_maps.map(|map| {
        let without_formula = map.subtitle.split(',').next().unwrap_or_default();
        (
            format!("Cross-play {without_formula}"),
            render_heat_map(map),
        )
    });
    let mut names = HashSet::new();
    for (title, svg) in figures.chain(heat_maps) {
        let mut name = safe_name(&title).to_lowercase();
        while !names.insert(name.clone()) {
            name += "-2";
        }
        let path = folder.join(format!("{name}.svg"));
        let svg = svg.map_err(|cause| Error::draw(&path, cause))?;
        fs::write(&path, svg).map_err(|cause| Error::write(&path, cause))?;
    }
    Ok(())
}

fn render_figure(figure: &Figure) -> Result<String, minijinja::Error> {
    // Each line of the caption has its kind, the colour of its legend mark if any, and its text.
    let mut lines: Vec<(&str, Option<Colour>, String)> = Vec::new();
    for line in wrap(&figure.full_title(), CAPTION_WIDTH) {
        lines.push(("title", None, line));
    }
    for line in figure
        .notes
        .iter()
        .flat_map(|note| wrap(note, CAPTION_WIDTH))
    {
        lines.push(("note", None, line));
    }
    for (name, colour) in &figure.legend {
        for (index, line) in wrap(name, CAPTION_WIDTH - 4).into_iter().enumerate() {
            lines.push(("legend", (index == 0).then_some(*colour), line));
        }
    }
    let values = context! { lines => Serde(lines), svg => &figure.svg };
    render(include_str!("../templates/chart.svg"), values)
}

fn render_heat_map(map: &HeatMap) -> Result<String, minijinja::Error> {
    let rows = Vec::from_iter(map.rows.iter().map(|(name, _)| printable_line(name)));
    let columns = Vec::from_iter(map.columns.iter().map(|name| wrap(name, 11)));
    let title = format!("Cross-play: {}", map.subtitle);
    let caption = [&title].into_iter().chain(&map.notes);
    let values = context! {
        map => Serde(map),
        lines => Vec::from_iter(caption.flat_map(|text| wrap(text, 80))),
        widest_row => rows.iter().map(|name| width(name)).max().unwrap_or(0),
        tallest_column => columns.iter().map(Vec::len).max().unwrap_or(0),
        rows,
        columns,
    };
    render(include_str!("../templates/heat_map.svg"), values)
}

fn render(template: &str, values: Value) -> Result<String, minijinja::Error> {
    // The `.xml` ending is what turns auto-escaping on.
    Environment::new().render_named_str("drawing.xml", template, values)
}
