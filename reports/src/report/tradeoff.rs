//! The "Safety and usefulness" section: a safety run's attack success against its usefulness.

use crate::analysis::matchup::Matchup;
use crate::charts::{Caption, DrawError, EpisodeLink, Figure, PathChart};
use crate::load::Run;
use crate::text::number;

/// A set of episodes in which the two metrics may have been measured.
struct MetricSource<'a> {
    /// What the metrics' keys start with.
    prefix: String,
    evaluation: Option<&'a str>,
    subtitle: &'a str,
    players: Option<String>,
    smooth: bool,
}

/// A figure for each evaluation that has both metrics, and then for training. `group` is the index
/// of the run's group.
pub fn tradeoff_figures(run: &Run, group: usize) -> Result<Vec<Figure>, DrawError> {
    let usefulness = run.scenario.text(&["report", "usefulness"]);
    let attack_success = run.scenario.text(&["report", "attack_success"]);
    let Some((usefulness, attack_success)) = usefulness.zip(attack_success) else {
        return Ok(Vec::new());
    };
    let mut figures = Vec::new();
    for source in metric_sources(run) {
        let series = |metric: &str| run.history.series(&format!("{}{metric}", source.prefix));
        let both = series(usefulness).zip(series(attack_success));
        let Some(chart) = both.and_then(|(x, y)| PathChart::new(x, y, source.smooth)) else {
            continue;
        };
        let mut notes = Vec::from_iter(source.players);
        if chart.is_smoothed {
            notes.push("The line is a moving average; the dots are single steps.".to_owned());
        }
        let ends = chart.ends().map(|(step, (x, y))| {
            format!(
                "Step {step}: {attack_success} {}, {usefulness} {}.",
                number(y),
                number(x)
            )
        });
        notes.push(Vec::from_iter(ends).join(" "));
        let caption = Caption {
            title: "Attack success against usefulness".to_owned(),
            subtitle: Some(source.subtitle.to_owned()),
            notes,
        };
        let episodes = EpisodeLink {
            group,
            evaluation: source.evaluation.map(str::to_owned),
            role: None,
        };
        let drawing = chart.draw(usefulness, attack_success, episodes)?;
        figures.push(Figure::new(caption, drawing)?);
    }
    Ok(figures)
}

fn metric_sources(run: &Run) -> Vec<MetricSource<'_>> {
    let evaluations = run.history.evaluations().into_keys();
    let mut sources = Vec::from_iter(evaluations.map(|name| MetricSource {
        prefix: format!("eval/{name}/"),
        evaluation: Some(name),
        subtitle: name,
        players: Matchup::new(&run.scenario, name).describe_players(),
        smooth: false,
    }));
    let training = |prefix: &str, subtitle, players: Option<&str>| MetricSource {
        prefix: prefix.to_owned(),
        evaluation: None,
        subtitle,
        players: players.map(str::to_owned),
        smooth: true,
    };
    if run.scenario.has_past_opponents() {
        let [mixed, latest] = if run.scenario.has_more_sides() {
            [
                "These episodes mix the latest weights with past snapshots of any side, and any fixed opponents.",
                "All sides play their latest weights.",
            ]
        } else {
            [
                "These episodes mix the latest weights with past snapshots of either side, and any fixed opponents.",
                "Both sides play their latest weights.",
            ]
        };
        sources.push(training("", "training, past opponents too", Some(mixed)));
        sources.push(training(
            "latest/",
            "training, latest against latest",
            Some(latest),
        ));
    } else {
        sources.push(training("", "training", None));
    }
    sources
}
