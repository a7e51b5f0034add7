//! What every SVG chart shares: its size, font and grid.

use plotters::coord::Shift;
use plotters::prelude::*;
use serde::Serialize;

use super::axis::Axis;
use crate::text::{printable_line, shorten};

/// plotters rounds to whole units, so a chart is drawn this much larger than it is shown.
pub const ZOOM: u32 = 4;
const WIDTH: u32 = 400;
const HEIGHT: u32 = 210;
/// plotters divides font sizes by 1.24 on the way to SVG.
const FONT_SIZE: f64 = 12.0 * 1.24 * ZOOM as f64;
pub const TEXT_COLOUR: RGBColor = RGBColor(0x5b, 0x65, 0x72);
const GRID_COLOUR: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

pub type DrawError = Box<dyn std::error::Error>;
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

/// The values at the ends of each axis, and where they are as a fraction of the chart's size.
#[derive(Serialize)]
pub struct Frame {
    x: [f64; 2],
    y: [f64; 2],
    left: [f64; 2],
    top: [f64; 2],
}

/// Calls `draw` between two labelled axes. The SVG is safe to put in a page as it is, because
/// plotters escapes every label.
pub fn draw_svg(
    x: (&Axis, &str),
    y: (&Axis, &str),
    draw: impl FnOnce(&mut Plot) -> Result<(), DrawError>,
) -> Result<(String, Frame), DrawError> {
    let mut svg = String::new();
    let size = (WIDTH * ZOOM, HEIGHT * ZOOM);
    let x_ends = x.0.ends();
    let y_ends = y.0.ends();
    let corners = {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        let mut plot = draw_axes(&area, x, y)?;
        draw(&mut plot)?;
        area.present()?;
        [0, 1].map(|end| plot.backend_coord(&(x_ends[end], y_ends[end])))
    };
    let frame = Frame {
        x: x_ends,
        y: y_ends,
        left: corners.map(|(left, _)| f64::from(left) / f64::from(size.0)),
        top: corners.map(|(_, top)| f64::from(top) / f64::from(size.1)),
    };
    Ok((svg, frame))
}

pub fn font() -> TextStyle<'static> {
    ("sans-serif", FONT_SIZE).into_font().color(&TEXT_COLOUR)
}

/// Draws two labelled axes and a grid, and returns the plot between them.
fn draw_axes<'a, 'b>(
    area: &'a Area<'b>,
    (x, x_label): (&Axis, &str),
    (y, y_label): (&Axis, &str),
) -> Result<Plot<'a, 'b>, DrawError> {
    let tick_widths = y.ticks().map(|tick| y.label(tick).len());
    let widest_tick = tick_widths.fold(4, usize::max) as u32;
    let mut plot = ChartBuilder::on(area)
        .margin_top(10 * ZOOM)
        .margin_right(20 * ZOOM)
        .margin_left(4 * ZOOM)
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
