//! The sections of training curves, and the choice of which charts they have.
//!
//! With one group of runs, the roles share a chart. With several, the groups share a chart, and each
//! role has its own.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde::Serialize;

use crate::analysis::groups::Group;
use crate::analysis::matchup::Matchup;
use crate::charts::{
    Caption, Colour, DrawError, EpisodeLink, Figure, Line, LineChart, NEUTRAL, Palette,
    group_colour,
};
use crate::load::{Run, Series};
use crate::statistics::{Interval, mean, min_max};

/// A metric's key, and its chart's title and y label.
type MetricChart = [&'static str; 3];

const ROLE_METRICS: [MetricChart; 6] = [
    ["reward", "Reward", "mean reward"],
    ["entropy", "Entropy", "nats per token"],
    ["tokens", "Reply length", "tokens"],
    ["no_signal", "Groups without signal", "share of groups"],
    ["role_grad_norm", "Gradient norm by role", "gradient norm"],
    ["example_loss", "Loss on examples", "nats per token"],
];
const POLICY_METRICS: [MetricChart; 4] = [
    ["grad_norm", "Gradient norm", "before clipping"],
    ["kl", "KL from the reference", "nats per token"],
    ["staleness", "Staleness", "steps"],
    [
        "logprob_gap",
        "Gap between sampler and trainer",
        "nats per token",
    ],
];

/// A metric's key, and its chart's title and note.
const LEAGUE_METRICS: [[&str; 3]; 2] = [
    [
        "league/exploitability",
        "Exploitability",
        "What a side gains, on average, by leaving the previous mixture for its best member, new snapshots included. A stronger opponent could gain more.",
    ],
    [
        "league/solver_gap",
        "Solver's gap",
        "The same for the new mixture, on the table that it was solved from. At 0 it is an equilibrium of that table.",
    ],
];

#[derive(Serialize)]
pub struct CurveSection {
    title: &'static str,
    note: &'static str,
    has_smoothed_line: bool,
    pub figures: Vec<Figure>,
}

/// A chart that is yet to be drawn. It is left out if no run has any of its metrics.
struct ChartSpec {
    title: String,
    subtitle: Option<String>,
    notes: Vec<String>,
    y_label: String,
    smooth: bool,
    /// The evaluation that it measures, or `None` for training.
    evaluation: Option<String>,
    lines: Vec<LineSpec>,
}

struct LineSpec {
    key: String,
    /// When groups are compared, the group's label and colour replace these two.
    name: String,
    colour: Colour,
    role: Option<String>,
}

pub fn curve_sections(groups: &[Group], palette: &Palette) -> Result<Vec<CurveSection>, DrawError> {
    let runs: Vec<&Run> = groups.iter().flat_map(|group| group.runs.clone()).collect();
    let last_step = runs.iter().map(|run| run.history.last_step()).max();
    let section = |title, note, charts| {
        CurveSection::draw(title, note, charts, groups, last_step.unwrap_or(0))
    };
    let training_note = if runs.iter().any(|run| run.scenario.has_past_opponents()) {
        "Means over each step's episodes, with past opponents too unless a chart says otherwise."
    } else {
        "Means over each step's episodes."
    };
    let is_comparison = groups.len() > 1;
    let mut sections = vec![
        section(
            "Evaluations",
            "The same tasks each time.",
            evaluation_charts(&runs),
        )?,
        section("Training metrics", training_note, training_charts(&runs))?,
        section(
            "Roles",
            "A reward can fall because an opponent improved. A group without signal has equal rewards, and teaches nothing.",
            role_charts(&runs, palette, is_comparison),
        )?,
        section(
            "Policies",
            "On the steps that updated them.",
            policy_charts(&runs, palette, is_comparison),
        )?,
    ];
    sections.retain(|section| !section.figures.is_empty());
    Ok(sections)
}

impl CurveSection {
    fn draw(
        title: &'static str,
        note: &'static str,
        charts: Vec<ChartSpec>,
        groups: &[Group],
        last_step: u64,
    ) -> Result<Self, DrawError> {
        let mut section = Self {
            title,
            note,
            has_smoothed_line: false,
            figures: Vec::new(),
        };
        for spec in charts {
            let lines = spec.lines(groups);
            if lines.is_empty() {
                continue;
            }
            let chart = LineChart::new(last_step, lines, spec.smooth);
            section.has_smoothed_line |= chart.has_smoothed_line();
            let caption = Caption {
                title: spec.title,
                subtitle: spec.subtitle,
                notes: [spec.notes, chart.notes()].concat(),
            };
            let drawing = chart.draw("step", &spec.y_label)?;
            section.figures.push(Figure::new(caption, drawing)?);
        }
        Ok(section)
    }
}

impl ChartSpec {
    /// A chart of one metric that belongs to no role.
    fn single(key: &str, title: &str, subtitle: Option<&str>) -> Self {
        Self {
            title: title.to_owned(),
            subtitle: subtitle.map(str::to_owned),
            notes: Vec::new(),
            y_label: title.to_owned(),
            smooth: true,
            evaluation: None,
            lines: vec![LineSpec {
                key: key.to_owned(),
                name: String::new(),
                colour: NEUTRAL,
                role: None,
            }],
        }
    }

    fn lines(&self, groups: &[Group]) -> Vec<Line> {
        let mut lines = Vec::new();
        for spec in &self.lines {
            for (index, group) in groups.iter().enumerate() {
                let (name, colour) = match groups {
                    [_] => (&spec.name, spec.colour),
                    _ => (&group.label, group_colour(index)),
                };
                lines.extend(mean_and_band(group, &spec.key).map(|(mean, band)| Line {
                    name: name.clone(),
                    colour,
                    mean,
                    band,
                    episodes: Some(EpisodeLink {
                        group: index,
                        evaluation: self.evaluation.clone(),
                        role: spec.role.clone(),
                    }),
                }));
            }
        }
        lines
    }
}

/// The mean over the seeds that have each step, in a band from their least to their greatest. A
/// single seed's band is its 95% interval, if it has one.
fn mean_and_band(group: &Group, key: &str) -> Option<(Series, [Series; 2])> {
    let seeds: Vec<_> = group
        .runs
        .iter()
        .filter_map(|run| run.history.series(key))
        .collect();
    let steps: BTreeSet<_> = seeds.iter().flat_map(|series| series.keys()).collect();
    let mut means = Series::new();
    let mut band = <[Series; 2]>::default();
    for &step in steps {
        let values = Vec::from_iter(seeds.iter().filter_map(|series| series.get(&step).copied()));
        means.insert(step, mean(&values)?);
        let edges = match &group.runs[..] {
            [run] => match run.history.interval(key, step) {
                Some(&Interval { low, high, .. }) => [low, high],
                None => [None; 2],
            },
            _ => min_max(&values)?.map(Some),
        };
        for (series, edge) in band.iter_mut().zip(edges) {
            series.extend(edge.map(|edge| (step, edge)));
        }
    }
    (!means.is_empty()).then_some((means, band))
}

fn evaluation_charts(runs: &[&Run]) -> Vec<ChartSpec> {
    let mut evaluated = IndexSet::new();
    for (name, metrics) in runs.iter().flat_map(|run| run.history.evaluations()) {
        evaluated.extend(metrics.into_iter().map(|(metric, _)| (name, metric)));
    }
    let charts = evaluated.into_iter().map(|(name, metric)| {
        let key = format!("eval/{name}/{metric}");
        let players: IndexSet<_> = runs
            .iter()
            .filter(|run| run.history.series(&key).is_some())
            .map(|run| Matchup::new(&run.scenario, name).describe_players())
            .collect();
        let notes = match players.len() {
            1 => players.into_iter().flatten().collect(),
            _ => vec!["The players differ between runs: see the table above.".to_owned()],
        };
        ChartSpec {
            notes,
            smooth: false,
            evaluation: Some(name.to_owned()),
            ..ChartSpec::single(&key, metric, Some(name))
        }
    });
    charts.collect()
}

/// The scenario's own metrics, the size of each pool, and the league's exploitability.
fn training_charts(runs: &[&Run]) -> Vec<ChartSpec> {
    let names: IndexSet<_> = runs.iter().flat_map(|run| &run.scenario.metrics).collect();
    let mut charts = Vec::new();
    for name in names {
        charts.push(ChartSpec::single(name, name, None));
        let latest = format!("latest/{name}");
        let differs = |run: &&Run| run.history.series(&latest) != run.history.series(name);
        if runs.iter().any(differs) {
            charts.push(ChartSpec::single(
                &latest,
                name,
                Some("latest against latest"),
            ));
        }
    }
    let keys: IndexSet<_> = runs.iter().flat_map(|run| run.history.keys()).collect();
    let pools = keys.into_iter().filter(|key| key.starts_with("pools/"));
    charts.extend(pools.map(|key| ChartSpec::single(key, "items", Some(key))));
    charts.extend(LEAGUE_METRICS.map(|[key, title, note]| ChartSpec {
        notes: vec![note.to_owned()],
        y_label: "payoff".to_owned(),
        smooth: false,
        ..ChartSpec::single(key, title, Some("of the Nash mixture"))
    }));
    charts
}

fn role_charts(runs: &[&Run], palette: &Palette, is_comparison: bool) -> Vec<ChartSpec> {
    let shares_a_policy = runs.iter().any(|run| {
        let policies: Vec<_> = run.scenario.roles.values().flatten().collect();
        IndexSet::<_>::from_iter(&policies).len() < policies.len()
    });
    // Unless roles share a policy, a role's gradient norm only repeats its policy's.
    let metrics = ROLE_METRICS
        .into_iter()
        .filter(|[key, ..]| shares_a_policy || *key != "role_grad_norm");
    let mut charts = charts_by_owner(metrics, &Vec::from_iter(palette.roles()), is_comparison);
    for line in charts.iter_mut().flat_map(|chart| &mut chart.lines) {
        line.role = Some(line.name.clone());
    }
    charts
}

fn policy_charts(runs: &[&Run], palette: &Palette, is_comparison: bool) -> Vec<ChartSpec> {
    // Only an asynchronous run logs `truncated`. In any other run, these two metrics stay at 0.
    let mut keys = runs.iter().flat_map(|run| run.history.keys());
    let is_asynchronous = keys.any(|key| key.ends_with("/truncated"));
    let metrics = POLICY_METRICS
        .into_iter()
        .filter(|[key, ..]| is_asynchronous || !["staleness", "logprob_gap"].contains(key));

    // A policy has the colour of its first role.
    let colour = |policy: &String| {
        let mut roles = runs.iter().flat_map(|run| &run.scenario.roles);
        let first = roles.find(|(_, used)| used.as_ref() == Some(policy));
        first.map_or(NEUTRAL, |(role, _)| palette.role(role))
    };
    let names: IndexSet<_> = runs.iter().flat_map(|run| &run.scenario.policies).collect();
    let policies: Vec<_> = names
        .into_iter()
        .map(|name| (name.as_str(), colour(name)))
        .collect();
    charts_by_owner(metrics, &policies, is_comparison)
}

/// Charts of the metrics `OWNER/KEY`, where the owners are roles or policies.
fn charts_by_owner(
    metrics: impl Iterator<Item = MetricChart>,
    owners: &[(&str, Colour)],
    is_comparison: bool,
) -> Vec<ChartSpec> {
    let owners_per_chart = if is_comparison {
        1
    } else {
        owners.len().max(1)
    };
    let mut charts = Vec::new();
    for [key, title, y_label] in metrics {
        for owners in owners.chunks(owners_per_chart) {
            let lines = owners.iter().map(|&(owner, colour)| LineSpec {
                key: format!("{owner}/{key}"),
                name: owner.to_owned(),
                colour,
                role: None,
            });
            charts.push(ChartSpec {
                title: title.to_owned(),
                subtitle: is_comparison.then(|| owners[0].0.to_owned()),
                notes: Vec::new(),
                y_label: y_label.to_owned(),
                smooth: true,
                evaluation: None,
                lines: lines.collect(),
            });
        }
    }
    charts
}
