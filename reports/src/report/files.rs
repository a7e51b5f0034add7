//! The report's charts and figures, for other programs.

use std::fs;
use std::path::Path;

use indexmap::IndexSet;

use super::curves::Figure;
use super::drawings;
use super::heat::HeatMap;
use crate::folder::{safe_name, write_atomically};
use crate::run::Run;
use crate::{Error, events};

pub fn events(run: &Run) -> Result<(), Error> {
    run.folder.write(
        "tensorboard/events.out.tfevents.0.coevo",
        &events::encode(&run.history, run.started.time),
    )
}

/// Beside a run's `own` report they are `charts/` and `metrics.csv`; beside another, they take its name.
pub fn write<'a>(
    out: &Path,
    own: bool,
    runs: &[Run],
    figures: impl Iterator<Item = &'a Figure>,
    maps: impl Iterator<Item = &'a HeatMap>,
) -> Result<(), Error> {
    let stem = out.file_stem().unwrap_or_default().display();
    let beside = |name: &str| {
        out.with_file_name(if own {
            name.to_owned()
        } else {
            format!("{stem}-{name}")
        })
    };
    let charts = beside("charts");
    let mut names = IndexSet::new();
    fs::create_dir_all(&charts).map_err(|cause| Error::write(&charts, cause))?;
    let figures = figures.map(|figure| {
        let detail = figure.detail.as_deref().unwrap_or_default();
        (
            format!("{} {detail}", figure.title),
            drawings::chart(figure),
        )
    });
    let maps = maps.map(|map| {
        let title = map.detail.split(',').next().unwrap_or_default();
        (format!("Cross-play {title}"), drawings::heat_map(map))
    });
    for (title, svg) in figures.chain(maps) {
        let mut name = safe_name(&title).to_lowercase();
        while !names.insert(name.clone()) {
            name += "-2";
        }
        let path = charts.join(format!("{name}.svg"));
        let svg = svg.map_err(|cause| Error::draw(&path, cause))?;
        fs::write(&path, svg).map_err(|cause| Error::write(&path, cause))?;
    }
    let path = beside("metrics.csv");
    write_atomically(
        &path,
        &csv(runs).map_err(|cause| Error::write(&path, cause))?,
    )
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
