//! Chooses the charts: one per logged key, with one line per run.

use indexmap::IndexSet;
use serde::Serialize;

use super::Run;
use super::axis::Axis;
use super::chart::{Chart, DrawError};
use super::palette::{self, Colour, NEUTRAL, Palette};
use crate::history::Series;

#[derive(Serialize)]
pub struct Section {
    title: &'static str,
    note: &'static str,
    smoothed: bool,
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    title: String,
    detail: Option<String>,
    colour: Option<Colour>,
    /// Starts a row, so that the figure it is compared with lands beside it.
    leads: bool,
    svg: String,
}

struct Curve<'a> {
    key: String,
    title: &'a str,
    detail: Option<&'a str>,
    unit: &'a str,
    /// The colour of the role that the figure belongs to, if there is one.
    colour: Option<Colour>,
}

struct Topic<'a> {
    title: &'static str,
    note: &'static str,
    noisy: bool,
    /// The curves of a group are meant to be compared, and so share a scale.
    groups: Vec<Vec<Curve<'a>>>,
}

pub fn sections(runs: &[Run], palette: &Palette) -> Result<Vec<Section>, DrawError> {
    let last_step = runs.iter().map(|run| run.history.last_step()).max();
    let steps = Axis::steps(last_step.unwrap_or(0));
    let topics = [
        Topic {
            title: "Evaluations",
            note: "The same tasks each time, played on the latest weights.",
            noisy: false,
            groups: evaluations(runs),
        },
        Topic {
            title: "Training metrics",
            note: "Means over each step's episodes.",
            noisy: true,
            groups: metrics(runs),
        },
        Topic {
            title: "Rewards",
            note: "Each role's mean reward. It can fall because an opponent improved.",
            noisy: true,
            groups: per_role(runs, palette, "reward", "mean reward"),
        },
        Topic {
            title: "Entropy",
            note: "How varied each role's replies are. Near 0, a prompt always gets the same reply.",
            noisy: true,
            groups: per_role(runs, palette, "entropy", "nats per token"),
        },
        Topic {
            title: "Gradient norm",
            note: "For each policy, before clipping, on the steps that updated it.",
            noisy: true,
            groups: gradient_norms(runs, palette),
        },
    ];
    let mut sections = Vec::new();
    for topic in topics {
        sections.push(draw(topic, runs, &steps)?);
    }
    sections.retain(|section| !section.figures.is_empty());
    Ok(sections)
}

fn evaluations<'a>(runs: &'a [Run]) -> Vec<Vec<Curve<'a>>> {
    let mut pairs = IndexSet::new();
    for (name, metrics) in runs.iter().flat_map(|run| run.history.evaluations()) {
        pairs.extend(metrics.into_iter().map(|(metric, _)| (name, metric)));
    }
    let curve = |(name, metric)| Curve {
        key: format!("eval/{name}/{metric}"),
        title: metric,
        detail: Some(name),
        unit: metric,
        colour: None,
    };
    pairs.into_iter().map(|pair| vec![curve(pair)]).collect()
}

fn metrics<'a>(runs: &'a [Run]) -> Vec<Vec<Curve<'a>>> {
    let names: IndexSet<_> = runs.iter().flat_map(|run| &run.outline.metrics).collect();
    let group = |name: &'a String| {
        let curve = |key, detail| Curve {
            key,
            title: name,
            detail: Some(detail),
            unit: name,
            colour: None,
        };
        vec![
            curve(name.clone(), "all episodes"),
            curve(format!("latest/{name}"), "latest against latest"),
        ]
    };
    names.into_iter().map(group).collect()
}

fn per_role<'a>(
    runs: &'a [Run],
    palette: &Palette,
    figure: &str,
    unit: &'a str,
) -> Vec<Vec<Curve<'a>>> {
    let roles: IndexSet<_> = runs
        .iter()
        .flat_map(|run| run.outline.roles.keys())
        .collect();
    let curve = |role: &'a String| Curve {
        key: format!("{role}/{figure}"),
        title: role,
        detail: None,
        unit,
        colour: Some(palette.role(role)),
    };
    roles.into_iter().map(|role| vec![curve(role)]).collect()
}

fn gradient_norms<'a>(runs: &'a [Run], palette: &Palette) -> Vec<Vec<Curve<'a>>> {
    let policies: IndexSet<_> = runs.iter().flat_map(|run| &run.outline.policies).collect();
    let curve = |policy: &'a String| {
        let roles: IndexSet<&str> = (runs.iter().flat_map(|run| &run.outline.roles))
            .filter(|(_, played_by)| played_by.as_ref() == Some(policy))
            .map(|(role, _)| role.as_str())
            .collect();
        let only_role = roles.first().copied().filter(|_| roles.len() == 1);
        Curve {
            key: format!("{policy}/grad_norm"),
            title: policy,
            detail: only_role.filter(|role| role != policy),
            unit: "gradient norm",
            colour: only_role.map(|role| palette.role(role)),
        }
    };
    policies.into_iter().map(|name| vec![curve(name)]).collect()
}

fn draw(topic: Topic, runs: &[Run], steps: &Axis) -> Result<Section, DrawError> {
    let mut section = Section {
        title: topic.title,
        note: topic.note,
        smoothed: false,
        figures: Vec::new(),
    };
    for group in &topic.groups {
        let all_lines = group.iter().flat_map(|curve| lines(curve, runs));
        let values = Axis::covering(all_lines.flat_map(|(_, series)| series.values().copied()));
        let logged = |curve: &&Curve| !lines(curve, runs).is_empty();
        let curves: Vec<&Curve> = group.iter().filter(logged).collect();
        for (place, curve) in curves.iter().enumerate() {
            let chart = Chart {
                steps,
                values: &values,
                unit: curve.unit,
                noisy: topic.noisy,
                lines: lines(curve, runs),
            };
            section.smoothed |= chart.is_smoothed();
            section.figures.push(Figure {
                title: curve.title.into(),
                detail: curve.detail.map(String::from),
                colour: curve.colour,
                leads: place == 0 && curves.len() > 1,
                svg: chart.svg()?,
            });
        }
    }
    Ok(section)
}

fn lines<'a>(curve: &Curve, runs: &'a [Run]) -> Vec<(Colour, &'a Series)> {
    let colour = |index| match runs {
        [_] => curve.colour.unwrap_or(NEUTRAL),
        _ => palette::run(index),
    };
    (runs.iter().enumerate())
        .filter_map(|(index, run)| Some((colour(index), run.history.series(&curve.key)?)))
        .collect()
}
