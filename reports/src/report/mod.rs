//! `report.html`: one page that needs nothing outside itself.

mod axis;
mod chart;
mod curves;
mod palette;
mod sample;
mod table;
mod tree;

use std::path::Path;

use indexmap::IndexSet;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use self::palette::{Colour, Palette};
use crate::folder::write_atomically;
use crate::history::History;
use crate::outline::Outline;
use crate::{Error, RunFolder, text};

/// Writes the report on one run, or the comparison of several, to the file `out`.
pub fn write_report(runs: &[RunFolder], out: &Path) -> Result<(), Error> {
    if runs.is_empty() {
        return Err(Error::refused(out, "a report needs at least one run"));
    }
    let runs = runs.iter().zip(labels(runs)).map(Run::read);
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let palette = Palette::new(runs.iter().flat_map(|run| run.outline.roles.keys()));
    let names: IndexSet<&str> = runs.iter().map(Run::name).collect();
    let page = Page {
        title: Vec::from_iter(names).join(", "),
        version: env!("CARGO_PKG_VERSION"),
        runs: (runs.iter().enumerate())
            .map(|(index, run)| RunView::new(run, palette::run(index), &palette))
            .collect::<Result<_, _>>()?,
        table: table::sections(&runs, &palette),
        curves: curves::sections(&runs, &palette).map_err(|cause| Error::draw(out, cause))?,
    };
    let html = render(&page).map_err(|cause| Error::draw(out, cause))?;
    write_atomically(out, html.as_bytes())
}

struct Run<'a> {
    folder: &'a RunFolder,
    label: String,
    outline: Outline,
    history: History,
}

impl<'a> Run<'a> {
    fn read((folder, label): (&'a RunFolder, String)) -> Result<Self, Error> {
        Ok(Self {
            folder,
            label,
            outline: Outline::read(folder)?,
            history: History::read(folder)?,
        })
    }

    fn name(&self) -> &str {
        self.outline.name.as_deref().unwrap_or(&self.label)
    }
}

/// The folders' names, or their whole paths where the names do not tell them apart.
fn labels(runs: &[RunFolder]) -> Vec<String> {
    let names: IndexSet<String> = runs
        .iter()
        .filter_map(|run| run.path().file_name())
        .map(|name| name.display().to_string())
        .collect();
    if names.len() == runs.len() {
        return names.into_iter().collect();
    }
    let paths = runs.iter().map(RunFolder::path);
    paths.map(|path| path.display().to_string()).collect()
}

#[derive(Serialize)]
struct Page<'a> {
    title: String,
    version: &'static str,
    runs: Vec<RunView<'a>>,
    table: Vec<table::Section>,
    curves: Vec<curves::Section>,
}

#[derive(Serialize)]
struct RunView<'a> {
    label: &'a str,
    colour: Colour,
    seed: Option<i64>,
    steps: u64,
    /// Only where the run has not reached them.
    planned_steps: Option<u64>,
    time: Option<String>,
    transcripts: Vec<tree::Step>,
    scenario: &'a str,
}

impl<'a> RunView<'a> {
    fn new(run: &'a Run, colour: Colour, palette: &Palette) -> Result<Self, Error> {
        let steps = run.history.last_step();
        let samples = sample::early_and_late(&run.folder.turns_file(), steps)?;
        Ok(Self {
            label: &run.label,
            colour,
            seed: run.outline.seed,
            steps,
            planned_steps: run.outline.planned_steps.filter(|&plan| plan > steps),
            time: run.history.seconds().map(text::duration),
            transcripts: (samples.iter())
                .map(|sample| tree::Step::new(sample, palette))
                .collect(),
            scenario: &run.outline.source,
        })
    }
}

fn render(page: &Page) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The `.html` ending of these names is what turns auto-escaping on.
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("transcripts.html", include_str!("transcripts.html"))?;
    templates.add_template("style.css", include_str!("style.css"))?;
    templates.get_template("page.html")?.render(Serde(page))
}
