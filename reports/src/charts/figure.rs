//! A drawn chart with its caption, and the numbers that the page shows on hover and offers as CSV.

use serde::Serialize;
use serde_json::{Value, json};

use super::canvas::{DrawError, Frame};
use super::palette::Colour;
use super::standalone::{file_stem, svg_caption};
use crate::text::thousands;

/// A chart with more rows than this keeps only the points that it draws.
pub const MAX_ROWS: usize = 2000;

/// It is kept out of the SVG, so that the page can wrap it.
#[derive(Serialize)]
pub struct Caption {
    pub title: String,
    pub subtitle: Option<String>,
    pub notes: Vec<String>,
}

/// The episodes that a line was measured on.
#[derive(Clone, Serialize)]
pub struct EpisodeLink {
    /// The index of the group of runs.
    pub group: usize,
    /// `None` for training.
    pub evaluation: Option<String>,
    pub role: Option<String>,
}

/// Where a line's numbers are among the chart's columns.
#[derive(Serialize)]
pub struct Trace {
    pub colour: Colour,
    pub x: usize,
    pub y: usize,
    pub band: Option<[usize; 2]>,
    pub episodes: Option<EpisodeLink>,
}

pub struct Drawing {
    pub svg: String,
    pub frame: Frame,
    pub legend: Vec<(String, Colour)>,
    /// What it shows, for a screen reader.
    pub description: String,
    /// The first column is the step, or whatever stands in for it.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// The number of rows before any were left out.
    pub total_rows: usize,
    pub traces: Vec<Trace>,
}

#[derive(Serialize)]
pub struct Figure {
    #[serde(flatten)]
    caption: Caption,
    legend: Vec<(String, Colour)>,
    /// Its name for a screen reader.
    label: String,
    /// Says how many rows `data` lacks, if any.
    cut: Option<String>,
    svg: String,
    /// The JSON that `charts.js` reads.
    data: String,
    #[serde(skip)]
    file_stem: String,
    #[serde(skip)]
    svg_caption: String,
}

impl Figure {
    pub fn new(caption: Caption, drawing: Drawing) -> Result<Self, DrawError> {
        let title = match &caption.subtitle {
            Some(subtitle) => format!("{}, {subtitle}", caption.title),
            None => caption.title.clone(),
        };
        let file_stem = file_stem(&title);
        let svg_caption = svg_caption(&title, &caption.notes, &drawing.legend)?;
        let cut = (drawing.rows.len() < drawing.total_rows).then(|| {
            let kept = thousands(drawing.rows.len() as f64);
            format!("{kept} of {} points", thousands(drawing.total_rows as f64))
        });
        let data = json!({
            "file": file_stem,
            "caption": svg_caption,
            "frame": drawing.frame,
            "traces": drawing.traces,
            "columns": drawing.columns,
            "rows": drawing.rows,
        });
        Ok(Self {
            caption,
            legend: drawing.legend,
            label: format!("{title}. {}", drawing.description),
            cut,
            svg: drawing.svg,
            data: data.to_string(),
            file_stem,
            svg_caption,
        })
    }

    /// The name and the text of its SVG file.
    pub fn file(&self) -> (&str, String) {
        let svg = format!("{}{}</svg>", self.svg_caption, self.svg);
        (&self.file_stem, svg)
    }
}
