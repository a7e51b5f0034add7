//! Draws series over steps as SVG.

use std::collections::BTreeSet;
use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::axis::{Axis, LIMIT};
use super::palette::Colour;
use crate::groups::Group;
use crate::history::Series;
use crate::text::{printable, shorten};

/// plotters rounds to whole units, so a chart is drawn this much larger than it is shown.
pub const ZOOM: u32 = 4;
pub const WIDTH: u32 = 400;
pub const HEIGHT: u32 = 210;
/// plotters divides font sizes by 1.24 on the way to SVG.
const FONT_SIZE: f64 = 12.0 * 1.24 * ZOOM as f64;
pub const INK: RGBColor = RGBColor(0x5b, 0x65, 0x72);
pub const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

/// Fewer points than this are too few to smooth.
pub const MIN_SMOOTHED: usize = 12;
/// More points than this would hide the line under their dots.
const MAX_DOTS: usize = 30;
/// About one per pixel: more would only make the file larger.
const MAX_POINTS: usize = 400;
const DASH_PERIOD: u32 = 24 * ZOOM;

pub type DrawError = DrawingAreaErrorKind<io::Error>;
type Point = (f64, f64);

pub struct Line {
    pub colour: Colour,
    pub mean: Series,
    /// Its lower and upper edges, which may be empty.
    pub band: [Series; 2],
}

pub struct Chart<'a> {
    pub steps: &'a Axis,
    pub values: &'a Axis,
    pub unit: &'a str,
    /// Whether long lines are drawn faintly, under their moving average.
    pub noisy: bool,
    pub lines: &'a [Line],
}

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

/// Safe to put in a page as it is: plotters escapes every label.
pub fn svg(
    height: u32,
    draw: impl FnOnce(&Area) -> Result<(), DrawError>,
) -> Result<String, DrawError> {
    let mut svg = String::new();
    {
        let area =
            SVGBackend::with_string(&mut svg, (WIDTH * ZOOM, height * ZOOM)).into_drawing_area();
        area.fill(&WHITE)
            .and_then(|()| draw(&area))
            .and_then(|()| area.present())?;
    }
    Ok(svg)
}

pub fn font(colour: &RGBColor) -> TextStyle<'static> {
    ("sans-serif", FONT_SIZE).into_font().color(colour)
}

/// A grid between two labelled axes.
pub fn plot<'a, 'b>(
    area: &'a Area<'b>,
    (x, across): (&Axis, &str),
    (y, up): (&Axis, &str),
) -> Result<Plot<'a, 'b>, DrawError> {
    let widest_label = y
        .ticks()
        .map(|tick| y.label(tick).len())
        .fold(4, usize::max) as u32;
    let mut chart = ChartBuilder::on(area)
        .margin_top(10 * ZOOM)
        .margin_right(20 * ZOOM)
        .margin_left(2 * ZOOM)
        .margin_bottom(2 * ZOOM)
        .x_label_area_size(36 * ZOOM)
        .y_label_area_size((26 + 7 * widest_label) * ZOOM)
        .build_cartesian_2d(x.clone(), y.clone())?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .bold_line_style(GRID.stroke_width(ZOOM))
        .axis_style(INK.mix(0.5).stroke_width(ZOOM))
        .set_all_tick_mark_size(4 * ZOOM)
        .label_style(font(&INK))
        .x_label_formatter(&|&value| x.label(value))
        .y_label_formatter(&|&value| y.label(value))
        .x_desc(shorten(&printable(across), 40))
        .y_desc(shorten(&printable(up), 22))
        .draw()?;
    Ok(chart)
}

impl Line {
    /// The mean over the seeds that have each step, in a band from their least to their greatest. One
    /// seed's band is its 95% interval, if it has one.
    pub fn of(group: &Group, key: &str, colour: Colour) -> Option<Self> {
        let all = Vec::from_iter(group.runs.iter().filter_map(|run| run.history.series(key)));
        let steps: BTreeSet<_> = all.iter().flat_map(|series| series.keys()).collect();
        let mut mean = Series::new();
        let mut band = [Series::new(), Series::new()];
        for &step in steps {
            let values = Vec::from_iter(all.iter().filter_map(|own| own.get(&step).copied()));
            let shares = values.iter().map(|value| value / values.len() as f64);
            mean.insert(step, shares.sum());
            let ends = match &group.runs[..] {
                [run] => (run.history.interval(key, step))
                    .map_or([None; 2], |interval| [interval.low, interval.high]),
                _ => [f64::min, f64::max].map(|end| values.iter().copied().reduce(end)),
            };
            for (series, end) in band.iter_mut().zip(ends) {
                series.extend(end.map(|end| (step, end)));
            }
        }
        (!mean.is_empty()).then_some(Self { colour, mean, band })
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.band
            .iter()
            .chain([&self.mean])
            .flat_map(|series| series.values().copied())
    }
}

impl Chart<'_> {
    pub fn svg(&self) -> Result<String, DrawError> {
        svg(HEIGHT, |area| self.draw(area))
    }

    pub fn is_smoothed(&self) -> bool {
        self.lines.iter().any(|line| self.smooths(&line.mean))
    }

    pub fn notes(&self) -> Vec<String> {
        let dashed = (0..self.lines.len()).any(|index| self.covered(index) > 0);
        let note = "A line that lies on another is dashed, or has smaller dots.";
        Vec::from_iter(dashed.then(|| note.to_owned()))
    }

    /// How many earlier lines this one would hide for over half of their length.
    fn covered(&self, index: usize) -> u32 {
        let own = &self.lines[index].mean;
        let hides = |other: &&Line| {
            let hidden = other.mean.iter().filter(|&(step, value)| {
                let gap = |own: &f64| self.values.share(*own) - self.values.share(*value);
                own.get(step).is_some_and(|own| gap(own).abs() < 0.01)
            });
            // Two lines that only start together do not hide each other.
            2 * hidden.count() > other.mean.len()
        };
        self.lines[..index].iter().filter(hides).count() as u32
    }

    fn smooths(&self, series: &Series) -> bool {
        self.noisy && series.len() >= MIN_SMOOTHED
    }

    fn draw(&self, area: &Area) -> Result<(), DrawError> {
        let mut chart = plot(area, (self.steps, "step"), (self.values, self.unit))?;
        // All that is faint goes down first, so that none of it crosses a bold line.
        for Line { colour, mean, band } in self.lines {
            let faint = |opacity| RGBColor::from(*colour).mix(opacity);
            let [low, high] = band.each_ref().map(points);
            let edge = |points: &[Point]| {
                if self.smooths(mean) {
                    smoothed(points)
                } else {
                    thinned(points)
                }
            };
            if low.len() > 1 {
                let outline: Vec<_> = edge(&low)
                    .into_iter()
                    .chain(edge(&high).into_iter().rev())
                    .collect();
                chart.draw_series([Polygon::new(outline, faint(0.15).filled())])?;
            }
            if self.smooths(mean) {
                chart.draw_series(LineSeries::new(
                    thinned(&points(mean)),
                    faint(0.3).stroke_width(ZOOM),
                ))?;
            }
        }
        for (index, line) in self.lines.iter().enumerate() {
            let colour = RGBColor::from(line.colour);
            let raw = points(&line.mean);
            let style = colour.stroke_width(2 * ZOOM);
            let smooths = self.smooths(&line.mean);
            let bold = if smooths {
                smoothed(&raw)
            } else {
                thinned(&raw)
            };
            let covered = self.covered(index);
            if covered == 0 {
                chart.draw_series(LineSeries::new(bold, style))?;
            } else {
                // Ever shorter dashes of one period leave some of each earlier line showing.
                let dash = (DASH_PERIOD / (covered + 1)).max(ZOOM);
                chart.draw_series(DashedLineSeries::new(bold, dash, DASH_PERIOD - dash, style))?;
            }
            if !smooths && raw.len() <= MAX_DOTS {
                let radius = (6 * ZOOM / (covered + 2)).max(1);
                let dot = |&point| Circle::new(point, radius, colour.filled());
                chart.draw_series(raw.iter().map(dot))?;
            }
        }
        Ok(())
    }
}

pub fn points(series: &Series) -> Vec<Point> {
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
pub fn smoothed(points: &[Point]) -> Vec<Point> {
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
