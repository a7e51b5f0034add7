//! The values that `templates/page.html` renders. Each field's name is a template variable.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use super::audit::AuditView;
use super::curves::{CurveSection, curve_sections};
use super::league::{ExploitView, TournamentView};
use super::players::Players;
use super::table::SectionView;
use super::tradeoff::tradeoff_figures;
use super::transcripts::StepView;
use crate::analysis::audit::verdict;
use crate::analysis::groups::Group;
use crate::analysis::headline::headline;
use crate::analysis::table::{self, Section};
use crate::analysis::warnings::warnings;
use crate::charts::{Colour, Figure, HeatMap, Palette, group_colour};
use crate::error::Error;
use crate::load::episodes::{Breaches, EpisodeSample};
use crate::load::eval_results::EvalResults;
use crate::load::{History, Run};
use crate::text::{duration, thousands};

/// The `.html` ending of a name is what turns auto-escaping on.
const TEMPLATES: [(&str, &str); 6] = [
    ("audit.html", include_str!("templates/audit.html")),
    ("page.html", include_str!("templates/page.html")),
    ("macros.html", include_str!("templates/macros.html")),
    ("league.html", include_str!("templates/league.html")),
    (
        "transcripts.html",
        include_str!("templates/transcripts.html"),
    ),
    ("style.css", include_str!("templates/style.css")),
];

#[derive(Serialize)]
pub struct Page<'a> {
    title: String,
    version: &'static str,
    is_live: bool,
    has_several_runs: bool,
    roles: Vec<(&'a str, Colour)>,
    groups: Vec<GroupView<'a>>,
    /// Each run's audit that found the worst case.
    audits: Vec<AuditView>,
    table: Vec<SectionView>,
    table_legend: &'static str,
    warnings: Vec<String>,
    curves: Vec<CurveSection>,
}

impl<'a> Page<'a> {
    /// `out` is the report's file, which an error names.
    pub fn new(
        runs: &'a [Run],
        groups: &'a [Group],
        results_by_folder: &HashMap<PathBuf, EvalResults>,
        is_live: bool,
        out: &Path,
    ) -> Result<Self, Error> {
        let names: IndexSet<&str> = runs.iter().map(Run::name).collect();
        let palette = Palette::new(runs.iter().flat_map(|run| run.scenario.roles.keys()));
        let sections = table::sections(groups);
        let group_views = groups.iter().enumerate().map(|(index, group)| {
            let results = &results_by_folder[group.runs[0].folder.path()];
            GroupView::new(index, group, &sections, results, &palette, out)
        });
        let audits = runs.iter().filter_map(|run| {
            let (file, audit) = run.audits.first()?;
            Some(AuditView::new(run, file, audit).map_err(|cause| Error::draw(out, cause)))
        });
        Ok(Self {
            audits: audits.collect::<Result<_, _>>()?,
            title: Vec::from_iter(names).join(", "),
            version: env!("CARGO_PKG_VERSION"),
            is_live,
            has_several_runs: runs.len() > 1,
            roles: palette.roles().collect(),
            groups: group_views.collect::<Result<_, _>>()?,
            table: sections
                .iter()
                .map(|section| SectionView::new(section, groups, &palette))
                .collect(),
            table_legend: table::legend(groups),
            warnings: warnings(groups),
            curves: curve_sections(groups, &palette).map_err(|cause| Error::draw(out, cause))?,
        })
    }

    pub fn render(&self) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        for (name, source) in TEMPLATES {
            environment.add_template(name, source)?;
        }
        environment.get_template("page.html")?.render(Serde(self))
    }

    /// The charts to export: all the curves, and the first group's other charts.
    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        let first = &self.groups[0];
        let curves = self.curves.iter().flat_map(|section| &section.figures);
        let ratings = first.tournaments.iter().flat_map(|view| &view.ratings);
        let audit = self.audits.iter().take(1).flat_map(|audit| &audit.figures);
        curves.chain(ratings).chain(&first.tradeoffs).chain(audit)
    }

    /// The heat maps to export, which are the first group's.
    pub fn heat_maps(&self) -> impl Iterator<Item = &HeatMap> {
        let tournaments = self.groups[0].tournaments.iter();
        tournaments.flat_map(|view| &view.heat_maps)
    }
}

/// What cannot be averaged over seeds, such as a transcript, comes from the group's first run.
#[derive(Serialize)]
struct GroupView<'a> {
    label: &'a str,
    differences: &'a [String],
    colour: Colour,
    headline: Option<String>,
    runs: Vec<RunView<'a>>,
    players: Players,
    tournaments: Vec<TournamentView>,
    exploits: Vec<ExploitView>,
    tradeoffs: Vec<Figure>,
    transcripts: Vec<StepView>,
    /// Whether past opponents played, but the transcripts mark no breach of one.
    marks_only_latest: bool,
    /// `None` unless the scenario defines `report.breach`.
    breaches: Option<Breaches>,
    scenario: &'a str,
    is_redacted: bool,
}

impl<'a> GroupView<'a> {
    fn new(
        index: usize,
        group: &'a Group,
        sections: &[Section],
        results: &EvalResults,
        palette: &Palette,
        out: &Path,
    ) -> Result<Self, Error> {
        let run = group.runs[0];
        let scenario = &run.scenario;
        let sample = EpisodeSample::read(run)?;
        let draw_error = |cause| Error::draw(out, cause);
        let mut tournaments = Vec::new();
        for tournament in &results.tournaments {
            let view = TournamentView::new(tournament, scenario, palette).map_err(draw_error)?;
            tournaments.extend(view);
        }
        Ok(Self {
            label: &group.label,
            differences: &group.differences,
            colour: group_colour(index),
            headline: headline(sections, index, group),
            runs: group.runs.iter().copied().map(RunView::new).collect(),
            players: Players::new(scenario, palette),
            tournaments,
            exploits: results.exploits.iter().map(ExploitView::new).collect(),
            tradeoffs: tradeoff_figures(run).map_err(draw_error)?,
            transcripts: sample
                .steps
                .iter()
                .map(|step| StepView::new(step, palette))
                .collect(),
            marks_only_latest: scenario.has_past_opponents() && !sample.has_past_breach(),
            breaches: scenario
                .text(&["report", "breach"])
                .map(|_| sample.breaches),
            scenario: &scenario.source,
            is_redacted: scenario.is_redacted,
        })
    }
}

#[derive(Serialize)]
struct RunView<'a> {
    label: &'a str,
    seed: Option<i64>,
    /// The version of coevo that started the run.
    version: Option<&'a str>,
    steps: u64,
    /// `None` once the run has reached them.
    planned_steps: Option<u64>,
    time: Option<String>,
    tokens: Option<String>,
    warnings: Vec<(u64, String)>,
    verdict: Option<String>,
}

impl<'a> RunView<'a> {
    fn new(run: &'a Run) -> Self {
        let steps = run.history.last_step();
        Self {
            label: &run.label,
            seed: run.scenario.seed,
            version: run.provenance.version.as_deref(),
            steps,
            planned_steps: run
                .scenario
                .planned_steps
                .filter(|&planned| planned > steps),
            time: run.history.total(&History::TIME_KEYS).map(duration),
            tokens: run.history.total(&["total/sampled_tokens"]).map(thousands),
            warnings: run.redacted_warnings(),
            verdict: verdict(run),
        }
    }
}
