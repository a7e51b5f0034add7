//! Draws series over steps as SVG.

use std::io;

use plotters::prelude::*;

use super::axis::{Axis, LIMIT};
use super::palette::Colour;
use crate::history::Series;
use crate::text::shorten;

/// plotters rounds to whole units, so a chart is drawn this much larger than it is shown.
const ZOOM: u32 = 4;
const SIZE: (u32, u32) = (400 * ZOOM, 210 * ZOOM);
/// plotters divides font sizes by 1.24 on the way to SVG.
const FONT_SIZE: f64 = 12.0 * 1.24 * ZOOM as f64;
const INK: RGBColor = RGBColor(0x5b, 0x65, 0x72);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

/// Fewer points than this are too few to smooth.
const MIN_SMOOTHED: usize = 12;
/// More points than this would hide the line under their dots.
const MAX_DOTS: usize = 30;
/// About one per pixel: more would only make the file larger.
const MAX_POINTS: usize = 400;

pub type DrawError = DrawingAreaErrorKind<io::Error>;
type Point = (f64, f64);

pub struct Chart<'a> {
    pub steps: &'a Axis,
    pub values: &'a Axis,
    pub unit: &'a str,
    /// Whether long lines are drawn faintly, under their moving average.
    pub noisy: bool,
    pub lines: Vec<(Colour, &'a Series)>,
}

impl Chart<'_> {
    /// Safe to put in a page as it is: plotters escapes every label.
    pub fn svg(&self) -> Result<String, DrawError> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, SIZE))?;
        Ok(svg)
    }

    pub fn is_smoothed(&self) -> bool {
        self.lines.iter().any(|(_, series)| self.smooths(series))
    }

    fn smooths(&self, series: &Series) -> bool {
        self.noisy && series.len() >= MIN_SMOOTHED
    }

    fn draw(&self, backend: SVGBackend) -> Result<(), DrawError> {
        let area = backend.into_drawing_area();
        let label_lengths = self
            .values
            .ticks()
            .map(|tick| self.values.label(tick).len());
        let widest_label = label_lengths.fold(4, usize::max) as u32;
        let mut chart = ChartBuilder::on(&area)
            .margin_top(10 * ZOOM)
            .margin_right(20 * ZOOM)
            .margin_left(2 * ZOOM)
            .margin_bottom(2 * ZOOM)
            .x_label_area_size(36 * ZOOM)
            .y_label_area_size((26 + 7 * widest_label) * ZOOM)
            .build_cartesian_2d(self.steps.clone(), self.values.clone())?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .bold_line_style(GRID.stroke_width(ZOOM))
            .axis_style(INK.mix(0.5).stroke_width(ZOOM))
            .set_all_tick_mark_size(4 * ZOOM)
            .label_style(("sans-serif", FONT_SIZE).into_font().color(&INK))
            .x_label_formatter(&|&step| self.steps.label(step))
            .y_label_formatter(&|&value| self.values.label(value))
            .x_desc("step")
            .y_desc(shorten(self.unit, 22))
            .draw()?;

        // Every faint line goes down first, so that none crosses another run's bold one.
        for &(colour, series) in self.lines.iter().filter(|(_, line)| self.smooths(line)) {
            let style = RGBColor::from(colour).mix(0.3).stroke_width(ZOOM);
            chart.draw_series(LineSeries::new(thinned(&points(series)), style))?;
        }
        for &(colour, series) in &self.lines {
            let (colour, raw) = (RGBColor::from(colour), points(series));
            let style = colour.stroke_width(2 * ZOOM);
            if self.smooths(series) {
                chart.draw_series(LineSeries::new(smoothed(&raw), style))?;
                continue;
            }
            chart.draw_series(LineSeries::new(thinned(&raw), style))?;
            if raw.len() <= MAX_DOTS {
                let dot = |&point| Circle::new(point, 3 * ZOOM, colour.filled());
                chart.draw_series(raw.iter().map(dot))?;
            }
        }
        area.present()
    }
}

fn points(series: &Series) -> Vec<Point> {
    let point = |(&step, value): (&u64, &f64)| (step as f64, value.clamp(-LIMIT, LIMIT));
    series.iter().map(point).collect()
}

/// Keeps both ends, and the lowest and highest point of each stretch, so that spikes survive.
fn thinned(points: &[Point]) -> Vec<Point> {
    let by_value = |a: &&Point, b: &&Point| a.1.total_cmp(&b.1);
    let mut kept: Vec<Point> = points
        .chunks((2 * points.len()).div_ceil(MAX_POINTS).max(1))
        .flat_map(|part| [part.iter().min_by(by_value), part.iter().max_by(by_value)])
        .chain([points.first(), points.last()])
        .flatten()
        .copied()
        .collect();
    kept.sort_by(|a, b| a.0.total_cmp(&b.0));
    kept.dedup();
    kept
}

/// A moving average with triangular weights. It is centred, because a trailing one would show
/// every change later than it happened.
fn smoothed(points: &[Point]) -> Vec<Point> {
    let last = points.len().saturating_sub(1);
    let reach = points.len().isqrt().div_ceil(2).max(points.len() / 100);
    let average = |centre: usize| {
        let window = centre.saturating_sub(reach)..=(centre + reach).min(last);
        let weight = |index: usize| (reach + 1 - index.abs_diff(centre)) as f64;
        let total: f64 = window.clone().map(weight).sum();
        let mean = window.map(|index| weight(index) / total * points[index].1);
        (points[centre].0, mean.sum())
    };
    let stride = points.len().div_ceil(MAX_POINTS).max(1);
    (0..points.len())
        .filter(|&index| index % stride == 0 || index == last)
        .map(average)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spike(length: u32, at: u32) -> Vec<Point> {
        let point = |step| (f64::from(step), if step == at { 9.0 } else { 0.0 });
        (1..=length).map(point).collect()
    }

    #[test]
    fn smoothing_spreads_a_spike_evenly_around_its_step() {
        let expected = [0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 2.0, 1.0, 0.0, 0.0, 0.0, 0.0];
        let smoothed = smoothed(&spike(12, 6));
        assert_eq!(smoothed.len(), expected.len());
        for ((_, value), expected) in smoothed.into_iter().zip(expected) {
            assert!((value - expected).abs() < 1e-12, "{value} != {expected}");
        }
    }

    #[test]
    fn thinning_keeps_spikes_and_ends_and_leaves_short_lines_alone() {
        let kept = thinned(&spike(10_000, 4_321));
        assert!(kept.len() <= MAX_POINTS + 2);
        assert!(kept.contains(&(4_321.0, 9.0)));
        assert_eq!((kept[0].0, kept[kept.len() - 1].0), (1.0, 10_000.0));
        assert_eq!(thinned(&spike(40, 7)), spike(40, 7));
    }
}
