//! What every SVG chart shares: its size, font, grid and caption.

use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;
use serde::Serialize;

use super::axis::Axis;
use super::palette::Colour;
use crate::text::{printable_line, shorten};

/// plotters rounds to whole units, so a chart is drawn this much larger than it is shown.
pub const ZOOM: u32 = 4;
const WIDTH: u32 = 400;
const HEIGHT: u32 = 210;
/// plotters divides font sizes by 1.24 on the way to SVG.
const FONT_SIZE: f64 = 12.0 * 1.24 * ZOOM as f64;
pub const TEXT_COLOUR: RGBColor = RGBColor(0x5b, 0x65, 0x72);
const GRID_COLOUR: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

pub type DrawError = DrawingAreaErrorKind<io::Error>;
pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

/// A chart and its caption. The caption is kept out of the SVG, so that the page can wrap it.
#[derive(Serialize)]
pub struct Figure {
    pub title: String,
    pub subtitle: Option<String>,
    pub notes: Vec<String>,
    pub legend: Vec<(String, Colour)>,
    pub svg: String,
}

impl Figure {
    pub fn full_title(&self) -> String {
        let subtitle = self.subtitle.as_deref().unwrap_or_default();
        format!("{} {subtitle}", self.title)
    }
}

/// The result is safe to put in a page as it is, because plotters escapes every label.
pub fn draw_svg(draw: impl FnOnce(&Area) -> Result<(), DrawError>) -> Result<String, DrawError> {
    let mut svg = String::new();
    {
        let size = (WIDTH * ZOOM, HEIGHT * ZOOM);
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(svg)
}

pub fn font() -> TextStyle<'static> {
    ("sans-serif", FONT_SIZE).into_font().color(&TEXT_COLOUR)
}

/// Draws two labelled axes and a grid, and returns the plot between them.
pub fn draw_axes<'a, 'b>(
    area: &'a Area<'b>,
    (x, x_label): (&Axis, &str),
    (y, y_label): (&Axis, &str),
) -> Result<Plot<'a, 'b>, DrawError> {
    let tick_widths = y.ticks().map(|tick| y.label(tick).len());
    let widest_tick = tick_widths.fold(4, usize::max) as u32;
    let mut plot = ChartBuilder::on(area)
        .margin_top(10 * ZOOM)
        .margin_right(20 * ZOOM)
        .margin_left(2 * ZOOM)
        .margin_bottom(2 * ZOOM)
        .x_label_area_size(36 * ZOOM)
        .y_label_area_size((26 + 7 * widest_tick) * ZOOM)
        .build_cartesian_2d(x.clone(), y.clone())?;
    plot.configure_mesh()
        .disable_x_mesh()
        .bold_line_style(GRID_COLOUR.stroke_width(ZOOM))
        .axis_style(TEXT_COLOUR.mix(0.5).stroke_width(ZOOM))
        .set_all_tick_mark_size(4 * ZOOM)
        .label_style(font())
        .x_label_formatter(&|&value| x.label(value))
        .y_label_formatter(&|&value| y.label(value))
        .x_desc(shorten(&printable_line(x_label), 40))
        .y_desc(shorten(&printable_line(y_label), 22))
        .draw()?;
    Ok(plot)
}
