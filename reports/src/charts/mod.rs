//! Draws charts from plain numbers. Which charts a report has is decided in `report`.
//!
//! Start with `line_chart`. It and `path_chart` draw SVG on a `canvas` through plotters. A
//! `heat_map` is only laid out here, because the page shows it as an HTML table. A `figure` is
//! a drawn chart with its caption and its numbers.

mod axis;
mod canvas;
mod figure;
mod heat_map;
mod line_chart;
mod palette;
mod path_chart;
mod points;
mod standalone;

pub use canvas::DrawError;
pub use figure::{Caption, EpisodeLink, Figure};
pub use heat_map::{ColourMap, HeatMap};
pub use line_chart::{Line, LineChart};
pub use palette::{Colour, NEUTRAL, Palette, group_colour};
pub use path_chart::PathChart;
