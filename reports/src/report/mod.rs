//! `report.html`: one page that needs nothing outside itself.

mod axis;
mod cast;
mod chart;
mod curves;
mod drawings;
mod files;
mod headline;
mod heat;
mod league;
mod palette;
mod results;
mod rows;
mod sample;
mod tradeoff;
mod tree;

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexSet;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use self::league::{League, Robustness};
use self::palette::{Colour, Palette};
use self::results::Results;
use crate::folder::write_atomically;
use crate::groups::{self, Group};
use crate::history::History;
use crate::run::Run;
use crate::{Error, RunFolder, cautions, table, text, urls};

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
    let mut runs = Run::read_all(runs)?;
    let mut results = HashMap::new();
    for run in &mut runs {
        // A live report is rewritten often, and the turns are the bulk of a run.
        if !live {
            run.check_turns()?;
        }
        let mut damage = std::mem::take(&mut run.damage);
        results.insert(run.folder.path(), Results::read(run, &mut damage));
        run.damage = damage;
    }
    let groups = groups::of(&runs);
    let palette = Palette::new(runs.iter().flat_map(|run| run.outline.roles.keys()));
    let names: IndexSet<&str> = runs.iter().map(Run::name).collect();
    let sections = table::sections(&groups);
    let views = groups.iter().enumerate().map(|(index, group)| {
        let headline = headline::of(&sections, index, group);
        let results = results
            .remove(group.runs[0].folder.path())
            .unwrap_or_default();
        GroupView::new(index, group, headline, results, &palette, out)
    });
    let page = Page {
        title: Vec::from_iter(names).join(", "),
        version: env!("CARGO_PKG_VERSION"),
        live,
        several: runs.len() > 1,
        roles: palette.roles().collect(),
        groups: views.collect::<Result<_, _>>()?,
        table: (sections.iter())
            .map(|section| rows::Section::new(section, &groups, &palette))
            .collect(),
        table_key: table::key(&groups),
        cautions: cautions::of(&groups),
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
    let first = &page.groups[0];
    let ratings = first.leagues.iter().flat_map(|league| &league.ratings);
    let figures = curves.chain(ratings).chain(&first.tradeoffs);
    let maps = first.leagues.iter().flat_map(|league| &league.maps);
    files::write(out, own.is_some(), &runs, figures, maps)
}

#[derive(Serialize)]
struct Page<'a> {
    title: String,
    version: &'static str,
    live: bool,
    several: bool,
    roles: Vec<(&'a str, Colour)>,
    groups: Vec<GroupView<'a>>,
    table: Vec<rows::Section>,
    table_key: &'static str,
    cautions: Vec<String>,
    curves: Vec<curves::Section>,
}

/// What cannot be averaged over seeds is the first run's.
#[derive(Serialize)]
struct GroupView<'a> {
    label: &'a str,
    differences: &'a [String],
    colour: Colour,
    headline: Option<String>,
    runs: Vec<RunView<'a>>,
    cast: cast::Cast,
    leagues: Vec<League>,
    robustness: Vec<Robustness>,
    tradeoffs: Vec<curves::Figure>,
    transcripts: Vec<tree::Step>,
    /// Whether past opponents played, and no breach of one is marked in the transcripts.
    only_latest: bool,
    /// `None` unless it is a safety run.
    breaches: Option<sample::Breaches>,
    scenario: &'a str,
    /// Whether the scenario is shown without part of a URL.
    is_cut: bool,
}

#[derive(Serialize)]
struct RunView<'a> {
    label: &'a str,
    seed: Option<i64>,
    /// That of the coevo which began it.
    version: Option<&'a str>,
    steps: u64,
    /// Only where the run has not reached them.
    planned_steps: Option<u64>,
    time: Option<String>,
    tokens: Option<String>,
    warnings: Vec<(u64, String)>,
}

impl<'a> GroupView<'a> {
    fn new(
        index: usize,
        group: &'a Group,
        headline: Option<String>,
        results: Results,
        palette: &Palette,
        out: &Path,
    ) -> Result<Self, Error> {
        let run = group.runs[0];
        let (samples, breaches) = sample::read(run)?;
        let leagues = (results.tournaments.into_iter())
            .filter_map(|found| League::new(found, &run.outline, palette).transpose());
        let undrawn = |cause| Error::draw(out, cause);
        Ok(Self {
            label: &group.label,
            differences: &group.differences,
            colour: palette::run(index),
            headline,
            runs: group.runs.iter().map(|run| RunView::new(run)).collect(),
            cast: cast::Cast::new(&run.outline, palette),
            leagues: leagues.collect::<Result<_, _>>().map_err(undrawn)?,
            robustness: results.exploits.into_iter().map(Robustness::new).collect(),
            tradeoffs: tradeoff::figures(run).map_err(undrawn)?,
            transcripts: samples
                .iter()
                .map(|sample| tree::Step::new(sample, palette))
                .collect(),
            only_latest: run.outline.meets_past_opponents()
                && !(samples.iter())
                    .flat_map(|sample| sample.episodes.values().flatten())
                    .any(|logged| logged.past_breach),
            breaches: run.outline.text(&["report", "breach"]).map(|_| breaches),
            scenario: &run.outline.source,
            is_cut: run.outline.is_cut,
        })
    }
}

impl<'a> RunView<'a> {
    fn new(run: &'a Run) -> Self {
        let steps = run.history.last_step();
        Self {
            label: &run.label,
            seed: run.outline.seed,
            version: run.started.version.as_deref(),
            steps,
            planned_steps: run.outline.planned_steps.filter(|&plan| plan > steps),
            time: run.history.total(&History::CLOCKS).map(text::duration),
            tokens: run
                .history
                .total(&["total/sampled_tokens"])
                .map(text::count),
            warnings: (run.history.warnings.iter())
                .map(|(step, text)| (*step, urls::cut_all(&run.outline.endpoints.cut(text))))
                .collect(),
        }
    }
}

fn render(page: &Page) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The `.html` ending of these names is what turns auto-escaping on.
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("parts.html", include_str!("parts.html"))?;
    templates.add_template("league.html", include_str!("league.html"))?;
    templates.add_template("transcripts.html", include_str!("transcripts.html"))?;
    templates.add_template("style.css", include_str!("style.css"))?;
    templates.get_template("page.html")?.render(Serde(page))
}
