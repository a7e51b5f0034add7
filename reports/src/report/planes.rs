//! The charts that are not curves over steps: the heat map, and a path between two metrics.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use super::chart::{DrawError, GRID, HEIGHT, INK, WIDTH, ZOOM, font, plot, svg};
use crate::text::shorten;

/// The most names along one edge.
const MOST_NAMES: usize = 7;

pub struct HeatMap<'a> {
    /// The side of the rows, and that of the columns.
    pub sides: [(&'a str, RGBColor); 2],
    pub names: [&'a [String]; 2],
    /// The rows' win rate.
    pub cells: Vec<Vec<Option<f64>>>,
}

impl HeatMap<'_> {
    /// A cell takes the colour of the side that wins it, and is white where they are even.
    pub fn svg(&self) -> Result<String, DrawError> {
        let at = |x: f64, y: f64| ((x * f64::from(ZOOM)) as i32, (y * f64::from(ZOOM)) as i32);
        let (left, top, [rows, columns]) = (78.0, 8.0, self.names.map(|names| names.len().max(1)));
        let (width, height) = (
            (f64::from(WIDTH) - left - 10.0) / columns as f64,
            (f64::from(HEIGHT) - top - 40.0) / rows as f64,
        );
        let short = |name: &str| shorten(name.strip_prefix("step ").unwrap_or(name), 7);
        svg(HEIGHT, |area| {
            let write = |text: &str, place, across, colour: &RGBColor| {
                area.draw_text(
                    text,
                    &font(colour).pos(Pos::new(across, VPos::Center)),
                    place,
                )
            };
            for (row, cells) in self.cells.iter().enumerate() {
                for (column, cell) in cells.iter().enumerate() {
                    let (x, y) = (left + column as f64 * width, top + row as f64 * height);
                    let fill = cell.map_or(GRID.mix(0.6), |rate| {
                        self.sides[usize::from(rate < 0.5)]
                            .1
                            .mix(1.3 * (rate - 0.5).abs())
                    });
                    area.draw(&Rectangle::new(
                        [at(x, y), at(x + width - 1.0, y + height - 1.0)],
                        fill.filled(),
                    ))?;
                    if width >= 26.0 && height >= 13.0 {
                        let text =
                            cell.map_or("-".to_owned(), |rate| format!("{:.0}", 100.0 * rate));
                        write(
                            &text,
                            at(x + width / 2.0, y + height / 2.0),
                            HPos::Center,
                            &BLACK,
                        )?;
                    }
                }
            }
            let shown = |names: &[String]| {
                (0..names.len()).step_by(names.len().div_ceil(MOST_NAMES).max(1))
            };
            for row in shown(self.names[0]) {
                write(
                    &short(&self.names[0][row]),
                    at(left - 6.0, top + (row as f64 + 0.5) * height),
                    HPos::Right,
                    &INK,
                )?;
            }
            for column in shown(self.names[1]) {
                write(
                    &short(&self.names[1][column]),
                    at(
                        left + (column as f64 + 0.5) * width,
                        f64::from(HEIGHT) - 30.0,
                    ),
                    HPos::Center,
                    &INK,
                )?;
            }
            let [first, second] = self
                .sides
                .map(|(side, _)| format!("{} at step", shorten(side, 14)));
            write(
                &second,
                at((left + f64::from(WIDTH)) / 2.0, f64::from(HEIGHT) - 11.0),
                HPos::Center,
                &INK,
            )?;
            let upright = font(&INK)
                .transform(FontTransform::Rotate270)
                .pos(Pos::new(HPos::Center, VPos::Center));
            area.draw_text(&first, &upright, at(10.0, f64::from(HEIGHT) / 2.0 - 16.0))
        })
    }
}

/// A line through `points`, each with its step, that darkens with time. Its ends are named.
pub fn path([across, up]: [&str; 2], points: &[(u64, (f64, f64))]) -> Result<String, DrawError> {
    let ends = [0.0, 1.0].into_iter();
    let x = Axis::covering(points.iter().map(|(_, point)| point.0).chain(ends.clone()));
    let y = Axis::covering(points.iter().map(|(_, point)| point.1).chain(ends.take(1)));
    svg(HEIGHT, |area| {
        let mut chart = plot(area, (&x, across), (&y, up))?;
        let shade = |index: usize| BLACK.mix(0.25 + 0.6 * (index + 1) as f64 / points.len() as f64);
        let links = points.windows(2).enumerate();
        chart.draw_series(links.map(|(index, pair)| {
            PathElement::new([pair[0].1, pair[1].1], shade(index).stroke_width(2 * ZOOM))
        }))?;
        let ends = points
            .iter()
            .enumerate()
            .filter(|(index, _)| *index == 0 || index + 1 == points.len());
        chart.draw_series(ends.map(|(index, &(step, point))| {
            // Toward the middle, so that it meets no axis.
            let (side, across) = if point.0 < 0.3 {
                (HPos::Left, 7)
            } else {
                (HPos::Right, -7)
            };
            let style = font(&INK).pos(Pos::new(side, VPos::Center));
            let name = Text::new(
                format!("step {step}"),
                (across * ZOOM as i32, -4 * ZOOM as i32),
                style,
            );
            EmptyElement::at(point) + Circle::new((0, 0), 4 * ZOOM, shade(index).filled()) + name
        }))?;
        Ok(())
    })
}
