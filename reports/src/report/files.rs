//! The report's charts and figures, for other programs.

use std::fs;
use std::path::Path;

use indexmap::IndexSet;

use super::Run;
use super::curves::Figure;
use crate::folder::{safe_name, write_atomically};
use crate::{Error, events};

pub fn events(run: &Run) -> Result<(), Error> {
    let start = run.json("inputs/started.json")["time"]
        .as_f64()
        .unwrap_or(0.0);
    run.folder.write(
        "tensorboard/events.out.tfevents.0.coevo",
        &events::encode(&run.history, start),
    )
}

/// Beside a run's `own` report they are `charts/` and `metrics.csv`; beside another, they take its name.
pub fn write<'a>(
    out: &Path,
    own: bool,
    runs: &[Run],
    figures: impl Iterator<Item = &'a Figure>,
) -> Result<(), Error> {
    let stem = out.file_stem().unwrap_or_default().display();
    let beside = |name: &str| {
        out.with_file_name(if own {
            name.to_owned()
        } else {
            format!("{stem}-{name}")
        })
    };
    let (charts, mut names) = (beside("charts"), IndexSet::new());
    fs::create_dir_all(&charts).map_err(|cause| Error::write(&charts, cause))?;
    for figure in figures {
        let mut name = safe_name(&format!(
            "{} {}",
            figure.title,
            figure.detail.as_deref().unwrap_or_default()
        ))
        .to_lowercase();
        while !names.insert(name.clone()) {
            name += "-2";
        }
        let path = charts.join(format!("{name}.svg"));
        fs::write(&path, titled(figure)).map_err(|cause| Error::write(&path, cause))?;
    }
    let path = beside("metrics.csv");
    write_atomically(
        &path,
        &csv(runs).map_err(|cause| Error::write(&path, cause))?,
    )
}

/// In the page, the title and the legend are HTML. A file needs its own.
fn titled(figure: &Figure) -> String {
    const FRAME: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 -150 1600 990" width="800" font-family="sans-serif" font-size="44">
<rect y="-150" width="1600" height="150" fill="white"/>
<text x="20" y="-90"><tspan font-weight="bold">{{ title }}</tspan> {{ detail or "" }}</text>
<text x="20" y="-25">{% for name, colour in legend %}<tspan fill="{{ colour }}">━ </tspan>{{ name }} {% endfor %}</text>
{{ svg | safe }}</svg>"#;
    minijinja::Environment::new()
        .render_named_str("chart.xml", FRAME, minijinja::value::Serde(figure))
        .unwrap_or_else(|_| figure.svg.clone())
}

fn csv(runs: &[Run]) -> std::io::Result<Vec<u8>> {
    let keys: IndexSet<_> = runs.iter().flat_map(|run| run.history.keys()).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    // A spreadsheet would take some names for formulas.
    let text = |name: &str| {
        if name.starts_with(['=', '+', '-', '@']) {
            format!("'{name}")
        } else {
            name.to_owned()
        }
    };
    writer.write_record(
        ["run", "step"]
            .into_iter()
            .chain(keys.iter().copied())
            .map(text),
    )?;
    for run in runs {
        let series: Vec<_> = keys.iter().map(|key| run.history.series(key)).collect();
        for step in run.history.steps() {
            let cells = series.iter().map(|series| {
                series
                    .and_then(|series| series.get(&step))
                    .map_or(String::new(), f64::to_string)
            });
            writer.write_record(
                [text(&run.label), step.to_string()]
                    .into_iter()
                    .chain(cells),
            )?;
        }
    }
    writer.into_inner().map_err(|error| error.into_error())
}
