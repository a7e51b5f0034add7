//! Draws series over the steps of a run, each as a line in a shaded band.

use plotters::prelude::*;

use super::axis::Axis;
use super::canvas::{DrawError, Plot, ZOOM, draw_axes, draw_svg};
use super::palette::Colour;
use super::points::{MIN_POINTS_TO_SMOOTH, Point, downsample, moving_average, to_points};
use crate::load::Series;

/// More points than this would hide the line under their dots.
const MAX_DOTS: usize = 30;
const DASH_PERIOD: u32 = 24 * ZOOM;

pub struct Line {
    pub colour: Colour,
    pub mean: Series,
    /// The lower and the upper edge of its band. They may be empty.
    pub band: [Series; 2],
}

pub struct LineChart {
    x: Axis,
    y: Axis,
    lines: Vec<Line>,
    /// Whether a long line is drawn faintly, under its moving average.
    smooth: bool,
}

impl LineChart {
    pub fn new(last_step: u64, lines: Vec<Line>, smooth: bool) -> Self {
        let series = lines
            .iter()
            .flat_map(|line| line.band.iter().chain([&line.mean]));
        Self {
            x: Axis::steps(last_step),
            y: Axis::covering(series.flat_map(|series| series.values().copied())),
            lines,
            smooth,
        }
    }

    pub fn has_smoothed_line(&self) -> bool {
        self.lines.iter().any(|line| self.is_smoothed(line))
    }

    /// What the caption must say for the chart to be read correctly.
    pub fn notes(&self) -> Vec<String> {
        let has_overlap = (0..self.lines.len()).any(|index| self.lines_hidden_by(index) > 0);
        let note = "A line that lies on another is dashed, or has smaller dots.";
        Vec::from_iter(has_overlap.then(|| note.to_owned()))
    }

    pub fn svg(&self, x_label: &str, y_label: &str) -> Result<String, DrawError> {
        draw_svg(|area| {
            let mut plot = draw_axes(area, (&self.x, x_label), (&self.y, y_label))?;
            // Everything faint is drawn first, so that none of it crosses a bold line.
            for line in &self.lines {
                self.draw_faint_parts(&mut plot, line)?;
            }
            for (index, line) in self.lines.iter().enumerate() {
                self.draw_bold_line(&mut plot, line, self.lines_hidden_by(index))?;
            }
            Ok(())
        })
    }

    fn is_smoothed(&self, line: &Line) -> bool {
        self.smooth && line.mean.len() >= MIN_POINTS_TO_SMOOTH
    }

    /// How many earlier lines the line at `index` would hide for over half of their length.
    fn lines_hidden_by(&self, index: usize) -> u32 {
        let top = &self.lines[index].mean;
        let is_close = |a: f64, b: f64| (self.y.fraction(a) - self.y.fraction(b)).abs() < 0.01;
        let is_hidden = |below: &&Line| {
            let hidden = below.mean.iter().filter(|&(step, &value)| {
                top.get(step).is_some_and(|&above| is_close(above, value))
            });
            // Two lines that only start together do not hide each other.
            2 * hidden.count() > below.mean.len()
        };
        self.lines[..index].iter().filter(is_hidden).count() as u32
    }

    /// The points to draw for `series`, which is the mean of `line` or an edge of its band.
    fn curve(&self, line: &Line, series: &Series) -> Vec<Point> {
        if self.is_smoothed(line) {
            moving_average(&to_points(series))
        } else {
            downsample(&to_points(series))
        }
    }

    /// Draws the band and, under a smoothed line, the raw values.
    fn draw_faint_parts(&self, plot: &mut Plot, line: &Line) -> Result<(), DrawError> {
        let colour = RGBColor::from(line.colour);
        let [low, high] = &line.band;
        if low.len() > 1 {
            let mut polygon = self.curve(line, low);
            polygon.extend(self.curve(line, high).into_iter().rev());
            plot.draw_series([Polygon::new(polygon, colour.mix(0.15).filled())])?;
        }
        if self.is_smoothed(line) {
            let raw = downsample(&to_points(&line.mean));
            plot.draw_series(LineSeries::new(raw, colour.mix(0.3).stroke_width(ZOOM)))?;
        }
        Ok(())
    }

    /// `hidden` is the number of earlier lines that lie under this one.
    fn draw_bold_line(&self, plot: &mut Plot, line: &Line, hidden: u32) -> Result<(), DrawError> {
        let colour = RGBColor::from(line.colour);
        let style = colour.stroke_width(2 * ZOOM);
        let curve = self.curve(line, &line.mean);
        if hidden == 0 {
            plot.draw_series(LineSeries::new(curve, style))?;
        } else {
            // Each further line has shorter dashes at the same period, so some of every line shows.
            let dash = (DASH_PERIOD / (hidden + 1)).max(ZOOM);
            plot.draw_series(DashedLineSeries::new(
                curve,
                dash,
                DASH_PERIOD - dash,
                style,
            ))?;
        }
        if !self.is_smoothed(line) && line.mean.len() <= MAX_DOTS {
            let radius = (6 * ZOOM / (hidden + 2)).max(1);
            let dot = |point| Circle::new(point, radius, colour.filled());
            plot.draw_series(to_points(&line.mean).into_iter().map(dot))?;
        }
        Ok(())
    }
}
