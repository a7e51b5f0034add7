//! A safety run's attack success against its usefulness, as a path through the steps.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use super::chart::{DrawError, HEIGHT, INK, MIN_SMOOTHED, ZOOM, font, plot, points, smoothed, svg};
use super::curves::Figure;
use crate::history::Series;
use crate::lineup::Lineup;
use crate::run::Run;
use crate::text::number;

/// More would only make the file larger.
const MAX_DOTS: usize = 200;

type Point = (f64, f64);

/// One for each evaluation that has both figures, and then for training.
pub fn figures(run: &Run) -> Result<Vec<Figure>, DrawError> {
    let outline = &run.outline;
    let [Some(useful), Some(attack)] =
        ["usefulness", "attack_success"].map(|key| outline.text(&["report", key]))
    else {
        return Ok(Vec::new());
    };
    let evaluations = run.history.evaluations().into_keys();
    let mut sources = Vec::from_iter(evaluations.map(|name| {
        let players = Lineup::of(outline, name).players();
        (format!("eval/{name}/"), name, players)
    }));
    let latest = "Both sides play their latest weights.".to_owned();
    if outline.meets_past_opponents() {
        let mixed = "These episodes mix the latest weights with past snapshots of either side, and any fixed opponents.";
        sources.push((
            String::new(),
            "training, past opponents too",
            Some(mixed.to_owned()),
        ));
        sources.push((
            "latest/".to_owned(),
            "training, latest against latest",
            Some(latest),
        ));
    } else {
        sources.push((String::new(), "training", None));
    }
    let mut figures = Vec::new();
    for (prefix, detail, players) in sources {
        let series = [useful, attack].map(|name| run.history.series(&format!("{prefix}{name}")));
        let [Some(across), Some(up)] = series else {
            continue;
        };
        let path = Trail::new(across, up, !prefix.starts_with("eval/"));
        let values = path.ends().map(|(step, (x, y))| {
            format!(
                "Step {step}: {attack} {}, {useful} {}.",
                number(y),
                number(x)
            )
        });
        let smoothing = "The line is a moving average; the dots are single steps.";
        let smoothing = path.is_smoothed.then(|| smoothing.to_owned());
        let values = Some(Vec::from_iter(values).join(" "));
        if !path.steps.is_empty() {
            figures.push(Figure {
                title: "Attack success against usefulness".to_owned(),
                detail: Some(detail.to_owned()),
                notes: [players, smoothing, values].into_iter().flatten().collect(),
                legend: Vec::new(),
                svg: path.svg([useful, attack])?,
            });
        }
    }
    Ok(figures)
}

struct Trail {
    /// Each step's own values.
    steps: Vec<(u64, Point)>,
    line: Vec<Point>,
    is_smoothed: bool,
}

impl Trail {
    fn new(across: &Series, up: &Series, noisy: bool) -> Self {
        let steps: Vec<_> = across.keys().filter(|step| up.contains_key(step)).collect();
        let own = [across, up].map(|all| points(&steps.iter().map(|&at| (*at, all[at])).collect()));
        let is_smoothed = noisy && steps.len() >= MIN_SMOOTHED;
        let paired = |[x, y]: [Vec<Point>; 2]| x.into_iter().zip(y).map(|(x, y)| (x.1, y.1));
        let line = own
            .clone()
            .map(|own| if is_smoothed { smoothed(&own) } else { own });
        Self {
            steps: steps.into_iter().copied().zip(paired(own)).collect(),
            line: paired(line).collect(),
            is_smoothed,
        }
    }

    fn ends(&self) -> impl Iterator<Item = (u64, Point)> {
        let last = self.steps.last().filter(|_| self.steps.len() > 1);
        self.steps.first().into_iter().chain(last).copied()
    }

    /// The line darkens with time.
    fn svg(&self, [across, up]: [&str; 2]) -> Result<String, DrawError> {
        let own = || self.steps.iter().map(|(_, point)| *point);
        let x = Axis::covering(own().map(|point| point.0).chain([0.0, 1.0]));
        let y = Axis::covering(own().map(|point| point.1).chain([0.0]));
        svg(HEIGHT, |area| {
            let mut chart = plot(area, (&x, across), (&y, up))?;
            let shade = |share: f64| BLACK.mix(0.25 + 0.6 * share);
            let dots = own().step_by(self.steps.len().div_ceil(MAX_DOTS).max(1));
            chart
                .draw_series(dots.map(|dot| Circle::new(dot, 2 * ZOOM, INK.mix(0.25).filled())))?;
            chart.draw_series(self.line.windows(2).enumerate().map(|(index, pair)| {
                let shade = shade((index + 1) as f64 / self.line.len() as f64);
                PathElement::new(pair, shade.stroke_width(2 * ZOOM))
            }))?;
            let places = Vec::from_iter(self.ends().map(|(_, point)| chart.backend_coord(&point)));
            let zoom = ZOOM as i32;
            let crowded = matches!(places[..], [first, last]
                if (first.0 - last.0).abs() < 120 * zoom && (first.1 - last.1).abs() < 14 * zoom);
            chart.draw_series(self.ends().enumerate().map(|(index, (step, point))| {
                // Toward the middle, so that it meets no axis, and clear of the other name.
                let leftward = x.share(point.0) >= 0.3;
                let anchor = if leftward { HPos::Right } else { HPos::Left };
                let away = if y.share(point.1) > 0.8 { 1 } else { -1 };
                let rise = match crowded && index == 1 {
                    true => places[0].1 - places[1].1 + 20 * zoom * away,
                    false => 6 * zoom * away,
                };
                let name = Text::new(
                    format!("step {step}"),
                    (if leftward { -7 } else { 7 } * zoom, rise),
                    font(&INK).pos(Pos::new(anchor, VPos::Center)),
                );
                let dot = Circle::new((0, 0), 4 * ZOOM, shade(index as f64).filled());
                EmptyElement::at(point) + dot + name
            }))?;
            Ok(())
        })
    }
}
