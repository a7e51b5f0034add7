//! `report.html`: one page that needs nothing outside itself.

mod axis;
mod cast;
mod chart;
mod curves;
mod files;
mod groups;
mod league;
mod palette;
mod planes;
mod sample;
mod table;
mod tree;

use std::path::Path;

use indexmap::IndexSet;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use self::groups::Group;
use self::palette::{Colour, Palette};
use crate::folder::write_atomically;
use crate::history::History;
use crate::outline::Outline;
use crate::{Error, RunFolder, text};

/// Writes the report on one run, or the comparison of several, to the file `out`; its charts as SVG
/// files and the metrics as CSV beside it; and, with a run's own report, its TensorBoard events.
pub fn write_report(runs: &[RunFolder], out: &Path) -> Result<(), Error> {
    write(runs, out, false)
}

/// Writes the report and the events of a run that is still going. The page reloads itself.
pub fn write_live_report(run: &RunFolder) -> Result<(), Error> {
    write(std::slice::from_ref(run), &run.report_file(), true)
}

fn write(runs: &[RunFolder], out: &Path, live: bool) -> Result<(), Error> {
    if runs.is_empty() {
        return Err(Error::refused(out, "a report needs at least one run"));
    }
    let runs = runs.iter().zip(labels(runs)).map(Run::read);
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let groups = groups::of(&runs);
    let palette = Palette::new(runs.iter().flat_map(|run| run.outline.roles.keys()));
    let names: IndexSet<&str> = runs.iter().map(Run::name).collect();
    let page = Page {
        title: Vec::from_iter(names).join(", "),
        version: env!("CARGO_PKG_VERSION"),
        live,
        several: runs.len() > 1,
        roles: palette.roles().collect(),
        groups: (groups
            .iter()
            .map(|group| GroupView::new(group, &palette, out)))
        .collect::<Result<_, _>>()?,
        table: table::sections(&groups, &palette),
        curves: curves::sections(&groups, &palette).map_err(|cause| Error::draw(out, cause))?,
    };
    let html = render(&page).map_err(|cause| Error::draw(out, cause))?;
    write_atomically(out, html.as_bytes())?;
    let own = match &runs[..] {
        [run] if run.folder.report_file() == out => Some(run),
        _ => None,
    };
    own.map_or(Ok(()), files::events)?;
    if live {
        return Ok(());
    }
    let curves = page.curves.iter().flat_map(|section| &section.figures);
    let leagues = page
        .groups
        .iter()
        .take(1)
        .flat_map(|group| &group.league.figures);
    files::write(out, own.is_some(), &runs, curves.chain(leagues))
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

    /// One of the folder's JSON files; null if it is absent or unreadable, since the report can do without.
    fn json(&self, name: &str) -> serde_json::Value {
        let bytes = std::fs::read(self.folder.path().join(name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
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
    live: bool,
    several: bool,
    roles: Vec<(&'a str, Colour)>,
    groups: Vec<GroupView<'a>>,
    table: Vec<table::Section>,
    curves: Vec<curves::Section>,
}

/// What cannot be averaged over seeds is the first run's.
#[derive(Serialize)]
struct GroupView<'a> {
    label: &'a str,
    colour: Colour,
    runs: Vec<RunView<'a>>,
    cast: cast::Cast,
    league: league::League,
    transcripts: Vec<tree::Step>,
    /// `None` unless it is a safety run.
    breaches: Option<sample::Breaches>,
    scenario: &'a str,
}

#[derive(Serialize)]
struct RunView<'a> {
    label: &'a str,
    seed: Option<i64>,
    /// That of the coevo which began it.
    version: Option<String>,
    steps: u64,
    /// Only where the run has not reached them.
    planned_steps: Option<u64>,
    time: Option<String>,
    tokens: Option<String>,
    warnings: &'a [(u64, String)],
}

impl<'a> GroupView<'a> {
    fn new(group: &'a Group, palette: &Palette, out: &Path) -> Result<Self, Error> {
        let run = group.runs[0];
        let (samples, breaches) = sample::read(&run.folder.turns_file(), run.history.last_step())?;
        Ok(Self {
            label: &group.label,
            colour: group.colour,
            runs: group.runs.iter().map(|run| RunView::new(run)).collect(),
            cast: cast::Cast::new(&run.outline, palette),
            league: league::League::new(run, palette).map_err(|cause| Error::draw(out, cause))?,
            transcripts: samples
                .iter()
                .map(|sample| tree::Step::new(sample, palette))
                .collect(),
            breaches: run.outline.text(&["report", "breach"]).map(|_| breaches),
            scenario: &run.outline.source,
        })
    }
}

impl<'a> RunView<'a> {
    fn new(run: &'a Run) -> Self {
        let steps = run.history.last_step();
        Self {
            label: &run.label,
            seed: run.outline.seed,
            version: run.json("inputs/started.json")["version"]
                .as_str()
                .map(str::to_owned),
            steps,
            planned_steps: run.outline.planned_steps.filter(|&plan| plan > steps),
            time: run.history.total(&History::CLOCKS).map(text::duration),
            tokens: run
                .history
                .total(&["total/sampled_tokens"])
                .map(text::count),
            warnings: &run.history.warnings,
        }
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
