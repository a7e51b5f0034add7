//! Draws series over the steps of a run, each as a line in a shaded band.

use std::collections::BTreeSet;

use plotters::prelude::*;
use serde_json::json;

use super::axis::Axis;
use super::canvas::{DrawError, Plot, ZOOM, draw_svg};
use super::figure::{Drawing, EpisodeLink, MAX_ROWS, Trace};
use super::palette::Colour;
use super::points::{MIN_POINTS_TO_SMOOTH, Point, downsample, moving_average, to_points};
use crate::load::Series;
use crate::text::number;

/// More points than this would hide the line under their dots.
const MAX_DOTS: usize = 30;
const DASH_PERIOD: u32 = 24 * ZOOM;

pub struct Line {
    /// It is empty if the chart needs no legend.
    pub name: String,
    pub colour: Colour,
    pub mean: Series,
    /// The lower and the upper edge of its band. They may be empty.
    pub band: [Series; 2],
    pub episodes: Option<EpisodeLink>,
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

    pub fn draw(&self, x_label: &str, y_label: &str) -> Result<Drawing, DrawError> {
        let (svg, frame) = draw_svg((&self.x, x_label), (&self.y, y_label), |plot| {
            // Everything faint is drawn first, so that none of it crosses a bold line.
            for line in &self.lines {
                self.draw_faint_parts(plot, line)?;
            }
            for (index, line) in self.lines.iter().enumerate() {
                self.draw_bold_line(plot, line, self.lines_hidden_by(index))?;
            }
            Ok(())
        })?;

        let mut columns = vec![x_label.to_owned()];
        let mut series = Vec::new();
        let mut traces = Vec::new();
        let mut description = format!("A line chart of {y_label} by {x_label}.");
        for line in &self.lines {
            let name = if line.name.is_empty() {
                y_label
            } else {
                &line.name
            };
            let y = columns.len();
            columns.push(name.to_owned());
            series.push(&line.mean);
            let has_band = !line.band[0].is_empty();
            if has_band {
                columns.extend([format!("{name} low"), format!("{name} high")]);
                series.extend(&line.band);
            }
            traces.push(Trace {
                colour: line.colour,
                x: 0,
                y,
                band: has_band.then_some([y + 1, y + 2]),
                episodes: line.episodes.clone(),
            });
            let mut values = line.mean.values().copied().map(number);
            match (values.next(), values.next_back()) {
                (Some(first), Some(last)) => description += &format!(" {name}: {first} to {last}."),
                (Some(only), None) => description += &format!(" {name}: {only}."),
                _ => {}
            }
        }

        let means = self.lines.iter().map(|line| &line.mean);
        let mut steps: BTreeSet<u64> = means.clone().flat_map(Series::keys).copied().collect();
        let total_rows = steps.len();
        if total_rows > MAX_ROWS {
            let drawn = means.flat_map(|mean| downsample(&to_points(mean)));
            steps = drawn.map(|(step, _)| step as u64).collect();
        }
        let row = |step: &u64| {
            let values = series.iter().map(|series| json!(series.get(step)));
            [json!(step)].into_iter().chain(values).collect()
        };
        let named = self.lines.iter().filter(|line| !line.name.is_empty());
        Ok(Drawing {
            svg,
            frame,
            legend: named.map(|line| (line.name.clone(), line.colour)).collect(),
            description,
            columns,
            rows: steps.iter().map(row).collect(),
            total_rows,
            traces,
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
