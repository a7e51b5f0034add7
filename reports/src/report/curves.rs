//! Chooses the curves. One run's roles share a chart; compared runs share one for each role.

use indexmap::IndexSet;
use serde::Serialize;

use super::axis::Axis;
use super::chart::{Chart, DrawError, Line};
use super::palette::{self, Colour, NEUTRAL, Palette};
use crate::groups::Group;
use crate::lineup::Lineup;
use crate::run::Run;

#[derive(Serialize)]
pub struct Section {
    title: &'static str,
    note: &'static str,
    smoothed: bool,
    pub figures: Vec<Figure>,
}

#[derive(Serialize)]
pub struct Figure {
    pub title: String,
    pub detail: Option<String>,
    pub notes: Vec<String>,
    pub legend: Vec<(String, Colour)>,
    pub svg: String,
}

/// A chart that is yet to be drawn.
struct Draft {
    title: String,
    detail: Option<String>,
    notes: Vec<String>,
    unit: String,
    /// Each line's key, and its name and colour if there is only one group.
    keys: Vec<(String, String, Colour)>,
}

/// Each figure's key, title and unit.
const OF_ROLES: [[&str; 3]; 6] = [
    ["reward", "Reward", "mean reward"],
    ["entropy", "Entropy", "nats per token"],
    ["tokens", "Reply length", "tokens"],
    ["no_signal", "Groups without signal", "share of groups"],
    ["role_grad_norm", "Gradient norm by role", "gradient norm"],
    ["example_loss", "Loss on examples", "nats per token"],
];
const OF_POLICIES: [[&str; 3]; 4] = [
    ["grad_norm", "Gradient norm", "before clipping"],
    ["kl", "KL from the reference", "nats per token"],
    ["staleness", "Staleness", "steps"],
    [
        "logprob_gap",
        "Gap between sampler and trainer",
        "nats per token",
    ],
];

pub fn sections(groups: &[Group], palette: &Palette) -> Result<Vec<Section>, DrawError> {
    let runs: Vec<&Run> = groups.iter().flat_map(|group| group.runs.clone()).collect();
    let steps = Axis::steps(
        runs.iter()
            .map(|run| run.history.last_step())
            .max()
            .unwrap_or(0),
    );
    let roles: Vec<_> = palette.roles().collect();
    let shared = runs.iter().any(|run| {
        let policies: Vec<_> = run.outline.roles.values().flatten().collect();
        IndexSet::<_>::from_iter(&policies).len() < policies.len()
    });
    // Where no policy is shared, a role's norm is its policy's.
    let of_roles = OF_ROLES
        .into_iter()
        .filter(|[key, ..]| shared || *key != "role_grad_norm");
    let policies = policies(&runs, palette);
    // Unless sampling ran ahead, these are flat at 0.
    let stale = runs
        .iter()
        .flat_map(|run| run.history.keys())
        .any(|name| name.ends_with("/truncated"));
    let of_policies = OF_POLICIES
        .into_iter()
        .filter(|[key, ..]| stale || !["staleness", "logprob_gap"].contains(key));
    let topics = [
        (
            "Evaluations",
            "The same tasks each time.",
            evaluations(&runs),
        ),
        (
            "Training metrics",
            if runs.iter().any(|run| run.outline.meets_past_opponents()) {
                "Means over each step's episodes, with past opponents too unless a chart says otherwise."
            } else {
                "Means over each step's episodes."
            },
            metrics(&runs),
        ),
        (
            "Roles",
            "A reward can fall because an opponent improved. A group without signal has equal rewards, and teaches nothing.",
            per_owner(of_roles, &roles, groups),
        ),
        (
            "Policies",
            "On the steps that updated them.",
            per_owner(of_policies, &policies, groups),
        ),
    ];
    let mut sections = Vec::new();
    for (index, (title, note, drafts)) in topics.into_iter().enumerate() {
        let mut section = Section {
            title,
            note,
            smoothed: false,
            figures: Vec::new(),
        };
        for Draft {
            title,
            detail,
            mut notes,
            unit,
            keys,
        } in drafts
        {
            let lines = keys.iter().flat_map(|(key, name, own)| {
                groups.iter().enumerate().filter_map(move |(index, group)| {
                    let (name, colour) = match groups {
                        [_] => (name, *own),
                        _ => (&group.label, palette::run(index)),
                    };
                    Some(((name.clone(), colour), Line::of(group, key, colour)?))
                })
            });
            let (mut legend, lines): (Vec<_>, Vec<_>) = lines.unzip();
            legend.retain(|(name, _)| !name.is_empty());
            let values = &Axis::covering(lines.iter().flat_map(Line::values));
            let chart = Chart {
                steps: &steps,
                values,
                unit: &unit,
                noisy: index > 0,
                lines: &lines,
            };
            if !lines.is_empty() {
                section.smoothed |= chart.is_smoothed();
                notes.extend(chart.notes());
                section.figures.push(Figure {
                    title,
                    detail,
                    notes,
                    legend,
                    svg: chart.svg()?,
                });
            }
        }
        sections.extend((!section.figures.is_empty()).then_some(section));
    }
    Ok(sections)
}

fn single(key: String, title: &str, detail: Option<&str>) -> Draft {
    Draft {
        title: title.to_owned(),
        detail: detail.map(str::to_owned),
        notes: Vec::new(),
        unit: title.to_owned(),
        keys: vec![(key, String::new(), NEUTRAL)],
    }
}

fn evaluations(runs: &[&Run]) -> Vec<Draft> {
    let mut pairs = IndexSet::new();
    for (name, metrics) in runs.iter().flat_map(|run| run.history.evaluations()) {
        pairs.extend(metrics.into_iter().map(|(metric, _)| (name, metric)));
    }
    let draft = |(name, metric)| {
        let key = format!("eval/{name}/{metric}");
        let own = runs.iter().filter(|run| run.history.series(&key).is_some());
        let players =
            IndexSet::<_>::from_iter(own.map(|run| Lineup::of(&run.outline, name).players()));
        let notes = match players.len() {
            1 => players.into_iter().flatten().collect(),
            _ => vec!["The players differ between runs: see the table above.".to_owned()],
        };
        Draft {
            notes,
            ..single(key, metric, Some(name))
        }
    };
    pairs.into_iter().map(draft).collect()
}

fn metrics(runs: &[&Run]) -> Vec<Draft> {
    let names: IndexSet<_> = runs.iter().flat_map(|run| &run.outline.metrics).collect();
    let mut drafts = Vec::new();
    for name in names {
        drafts.push(single(name.clone(), name, None));
        let latest = format!("latest/{name}");
        if runs
            .iter()
            .any(|run| run.history.series(&latest) != run.history.series(name))
        {
            drafts.push(single(latest, name, Some("latest against latest")));
        }
    }
    let pools: IndexSet<_> = runs
        .iter()
        .flat_map(|run| run.history.keys())
        .filter(|key| key.starts_with("pools/"))
        .collect();
    drafts.extend(
        pools
            .into_iter()
            .map(|key| single(key.to_owned(), "items", Some(key))),
    );
    drafts
}

/// A policy has the colour of its first role.
fn policies<'a>(runs: &[&'a Run], palette: &Palette) -> Vec<(&'a str, Colour)> {
    let names: IndexSet<_> = runs.iter().flat_map(|run| &run.outline.policies).collect();
    let colour = |policy: &String| {
        let mut roles = runs.iter().flat_map(|run| &run.outline.roles);
        roles
            .find(|(_, own)| own.as_ref() == Some(policy))
            .map_or(NEUTRAL, |(role, _)| palette.role(role))
    };
    names
        .into_iter()
        .map(|policy| (policy.as_str(), colour(policy)))
        .collect()
}

fn per_owner<'a>(
    figures: impl Iterator<Item = [&'a str; 3]>,
    owners: &[(&str, Colour)],
    groups: &[Group],
) -> Vec<Draft> {
    let together = if groups.len() == 1 {
        owners.len().max(1)
    } else {
        1
    };
    let drafts = figures.flat_map(|[key, title, unit]| {
        owners.chunks(together).map(move |owners| Draft {
            title: title.to_owned(),
            detail: (groups.len() > 1).then(|| owners[0].0.to_owned()),
            notes: Vec::new(),
            unit: unit.to_owned(),
            keys: owners
                .iter()
                .map(|&(owner, colour)| (format!("{owner}/{key}"), owner.to_owned(), colour))
                .collect(),
        })
    });
    drafts.collect()
}
