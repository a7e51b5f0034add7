//! Draws one series against another, as a path through the steps that darkens with time.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde_json::json;

use super::axis::Axis;
use super::canvas::{DrawError, Plot, TEXT_COLOUR, ZOOM, draw_svg, font};
use super::figure::{Drawing, EpisodeLink, MAX_ROWS, Trace};
use super::palette::NEUTRAL;
use super::points::{MIN_POINTS_TO_SMOOTH, Point, moving_average, to_points};
use crate::load::Series;

/// More would only make the file larger.
const MAX_DOTS: usize = 200;

pub struct PathChart {
    x: Axis,
    y: Axis,
    /// Each step that both series have, with its raw values. Never empty.
    dots: Vec<(u64, Point)>,
    path: Vec<Point>,
    pub is_smoothed: bool,
}

impl PathChart {
    /// Returns `None` if the two series have no step in common.
    pub fn new(x: &Series, y: &Series, smooth: bool) -> Option<Self> {
        let steps: Vec<u64> = x
            .keys()
            .copied()
            .filter(|step| y.contains_key(step))
            .collect();
        if steps.is_empty() {
            return None;
        }
        let on_steps =
            |series: &Series| to_points(&steps.iter().map(|step| (*step, series[step])).collect());
        let xs = on_steps(x);
        let ys = on_steps(y);
        let raw = zip_values(&xs, &ys);
        let is_smoothed = smooth && steps.len() >= MIN_POINTS_TO_SMOOTH;
        let path = if is_smoothed {
            zip_values(&moving_average(&xs), &moving_average(&ys))
        } else {
            raw.clone()
        };
        Some(Self {
            x: Axis::covering(raw.iter().map(|point| point.0).chain([0.0, 1.0])),
            y: Axis::covering(raw.iter().map(|point| point.1).chain([0.0])),
            dots: steps.into_iter().zip(raw).collect(),
            path,
            is_smoothed,
        })
    }

    /// The first step and, if it is another one, the last step.
    pub fn ends(&self) -> impl Iterator<Item = (u64, Point)> {
        let last = self.dots.last().filter(|_| self.dots.len() > 1);
        self.dots.first().into_iter().chain(last).copied()
    }

    pub fn draw(
        &self,
        x_label: &str,
        y_label: &str,
        episodes: EpisodeLink,
    ) -> Result<Drawing, DrawError> {
        let dots = self.dots.iter().step_by(self.dots.len().div_ceil(MAX_DOTS));
        let (svg, frame) = draw_svg((&self.x, x_label), (&self.y, y_label), |plot| {
            let dot_style = TEXT_COLOUR.mix(0.25).filled();
            plot.draw_series(
                dots.clone()
                    .map(|&(_, point)| Circle::new(point, 2 * ZOOM, dot_style)),
            )?;
            plot.draw_series(self.path.windows(2).enumerate().map(|(index, segment)| {
                let progress = (index + 1) as f64 / self.path.len() as f64;
                PathElement::new(segment, shade(progress).stroke_width(2 * ZOOM))
            }))?;
            self.label_ends(plot)
        })?;
        let mut rows = Vec::from_iter(&self.dots);
        if rows.len() > MAX_ROWS {
            rows = dots.chain(self.dots.last()).collect();
            rows.dedup();
        }
        let row = |&(step, (x, y)): &(u64, Point)| vec![json!(step), json!(x), json!(y)];
        Ok(Drawing {
            svg,
            frame,
            legend: Vec::new(),
            description: format!("A path of {y_label} against {x_label}, step by step."),
            columns: ["step", x_label, y_label].map(str::to_owned).into(),
            rows: rows.into_iter().map(row).collect(),
            total_rows: self.dots.len(),
            traces: vec![Trace {
                colour: NEUTRAL,
                x: 1,
                y: 2,
                band: None,
                episodes: Some(episodes),
            }],
        })
    }

    fn label_ends(&self, plot: &mut Plot) -> Result<(), DrawError> {
        let zoom = ZOOM as i32;
        let pixels = Vec::from_iter(self.ends().map(|(_, point)| plot.backend_coord(&point)));
        let labels_collide = matches!(pixels[..], [first, last]
            if (first.0 - last.0).abs() < 120 * zoom && (first.1 - last.1).abs() < 14 * zoom);
        plot.draw_series(self.ends().enumerate().map(|(index, (step, point))| {
            // A label points toward the middle of the chart, so that it does not run into an axis.
            let (anchor, dx) = if self.x.fraction(point.0) >= 0.3 {
                (HPos::Right, -7 * zoom)
            } else {
                (HPos::Left, 7 * zoom)
            };
            let direction = if self.y.fraction(point.1) > 0.8 {
                1
            } else {
                -1
            };
            let dy = if labels_collide && index == 1 {
                pixels[0].1 - pixels[1].1 + 20 * zoom * direction
            } else {
                6 * zoom * direction
            };
            let style = font().pos(Pos::new(anchor, VPos::Center));
            let label = Text::new(format!("step {step}"), (dx, dy), style);
            let dot = Circle::new((0, 0), 4 * ZOOM, shade(index as f64).filled());
            EmptyElement::at(point) + dot + label
        }))?;
        Ok(())
    }
}

/// Pairs the values of two lists of (step, value) points.
fn zip_values(xs: &[Point], ys: &[Point]) -> Vec<Point> {
    xs.iter().zip(ys).map(|(x, y)| (x.1, y.1)).collect()
}

/// `progress` runs from 0 at the start of the path to 1 at its end.
fn shade(progress: f64) -> RGBAColor {
    BLACK.mix(0.25 + 0.6 * progress)
}
