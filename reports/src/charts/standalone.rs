//! Makes a chart an SVG file of its own. SVG does not wrap text, so the captions are wrapped here.

use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use super::canvas::DrawError;
use super::palette::Colour;
use crate::folder::safe_name;
use crate::text::{printable_line, wrap};

/// This many characters fit across a chart, even if they are all capitals.
const CAPTION_WIDTH: usize = 60;

/// A chart's file name, without its ending.
pub fn file_stem(title: &str) -> String {
    safe_name(title).to_lowercase()
}

/// The start of a chart's file. The chart itself and a closing `</svg>` complete it.
pub fn svg_caption(
    title: &str,
    notes: &[String],
    legend: &[(String, Colour)],
) -> Result<String, DrawError> {
    // Each line of the caption has its kind, the colour of its legend mark if any, and its text.
    let mut lines: Vec<(&str, Option<Colour>, String)> = Vec::new();
    for line in wrap(title, CAPTION_WIDTH) {
        lines.push(("title", None, line));
    }
    for line in notes.iter().flat_map(|note| wrap(note, CAPTION_WIDTH)) {
        lines.push(("note", None, line));
    }
    for (name, colour) in legend {
        for (index, line) in wrap(name, CAPTION_WIDTH - 4).into_iter().enumerate() {
            lines.push(("legend", (index == 0).then_some(*colour), line));
        }
    }
    let values = context! { title => printable_line(title), lines => Serde(lines) };
    render_svg(include_str!("templates/chart.svg"), values)
}

pub fn render_svg(template: &str, values: Value) -> Result<String, DrawError> {
    // The `.xml` ending is what turns auto-escaping on.
    Ok(Environment::new().render_named_str("drawing.xml", template, values)?)
}
