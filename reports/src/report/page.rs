//! The values that `templates/page.html` renders. Each field's name is a template variable.

use indexmap::IndexSet;
use serde::Serialize;

use super::attacks::AttacksView;
use super::audit::AuditView;
use super::contents::Contents;
use super::curves::{CurveSection, curve_sections};
use super::episodes::episodes_json;
use super::league::{ExploitView, TournamentView};
use super::live::timestamp;
use super::players::Players;
use super::table::SectionView;
use super::tradeoff::tradeoff_figures;
use crate::analysis::audit::verdict;
use crate::analysis::groups::Group;
use crate::analysis::headline::headline;
use crate::analysis::table::{self, Section};
use crate::analysis::warnings::warnings;
use crate::charts::{Colour, DrawError, Figure, HeatMap, Palette, group_colour};
use crate::load::{History, Run};
use crate::text::{duration, thousands};

#[derive(Clone, Copy, PartialEq)]
pub enum Edition {
    Shareable,
    /// A shareable page that reloads itself.
    Live,
    WithSecrets,
}

#[derive(Serialize)]
pub struct Page<'a> {
    title: String,
    version: &'static str,
    /// When a live page was written.
    alive: Option<String>,
    has_secrets: bool,
    has_several_runs: bool,
    groups: Vec<GroupView<'a>>,
    /// Each run's audit that found the worst case.
    audits: Vec<AuditView>,
    table: Vec<SectionView>,
    table_legend: &'static str,
    warnings: Vec<String>,
    curves: Vec<CurveSection>,
    /// The JSON that `episodes.js` reads.
    episodes: Option<String>,
}

impl<'a> Page<'a> {
    pub fn new(
        contents: &'a Contents,
        groups: &'a [Group],
        edition: Edition,
    ) -> Result<Self, DrawError> {
        let runs = &contents.runs;
        let names: IndexSet<&str> = runs.iter().map(Run::name).collect();
        let palette = Palette::new(runs.iter().flat_map(|run| run.scenario.roles.keys()));
        let sections = table::sections(groups);
        let group_views = (groups.iter().enumerate())
            .map(|(index, group)| GroupView::new(index, group, &sections, contents, &palette));
        let labels = (groups.iter()).map(|group| (runs.len() > 1).then_some(&*group.runs[0].label));
        let samples = Vec::from_iter(labels.zip(&contents.samples));
        let audits = runs.iter().filter_map(|run| {
            let (file, audit) = run.audits.first()?;
            Some(AuditView::new(run, file, audit))
        });
        Ok(Self {
            audits: audits.collect::<Result<_, _>>()?,
            title: Vec::from_iter(names).join(", "),
            version: env!("CARGO_PKG_VERSION"),
            has_secrets: edition == Edition::WithSecrets,
            has_several_runs: runs.len() > 1,
            groups: group_views.collect::<Result<_, _>>()?,
            table: sections
                .iter()
                .map(|section| SectionView::new(section, groups, &palette))
                .collect(),
            table_legend: table::legend(groups),
            warnings: warnings(groups),
            curves: curve_sections(groups, &palette)?,
            episodes: episodes_json(&samples, &palette),
            alive: (edition == Edition::Live).then(timestamp),
        })
    }

    /// The name and the text of each chart to export: all the curves, and the first group's others.
    pub fn chart_files(&self) -> impl Iterator<Item = (&str, String)> {
        let first = &self.groups[0];
        let curves = self.curves.iter().flat_map(|section| &section.figures);
        let ratings = first.tournaments.iter().flat_map(|view| &view.ratings);
        let audit = self.audits.iter().take(1).flat_map(|audit| &audit.figures);
        let figures = curves.chain(ratings).chain(&first.tradeoffs).chain(audit);
        let heat_maps = first.tournaments.iter().flat_map(|view| &view.heat_maps);
        figures
            .map(Figure::file)
            .chain(heat_maps.map(HeatMap::file))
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
    /// Whether past opponents played, but the episodes mark no breach of one.
    marks_only_latest: bool,
    /// `None` unless the scenario defines `report.breach`.
    breaches: Option<AttacksView>,
    scenario: &'a str,
    is_redacted: bool,
    has_hidden_settings: bool,
}

impl<'a> GroupView<'a> {
    fn new(
        index: usize,
        group: &'a Group,
        sections: &[Section],
        contents: &Contents,
        palette: &Palette,
    ) -> Result<Self, DrawError> {
        let run = group.runs[0];
        let scenario = &run.scenario;
        let results = &contents.results[run.folder.path()];
        let sample = &contents.samples[index];
        let mut turns = sample.episodes.iter().flat_map(|episode| &episode.turns);
        let mut tournaments = Vec::new();
        for tournament in &results.tournaments {
            tournaments.extend(TournamentView::new(tournament, scenario, palette)?);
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
            tradeoffs: tradeoff_figures(run, index)?,
            marks_only_latest: scenario.has_past_opponents() && !turns.any(|turn| turn.past_breach),
            breaches: sample.breaches.as_ref().map(AttacksView::new),
            scenario: &scenario.source,
            is_redacted: scenario.is_redacted,
            has_hidden_settings: scenario.has_hidden_settings,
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
    origins: Vec<String>,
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
            origins: run
                .origins
                .iter()
                .flatten()
                .map(ToString::to_string)
                .collect(),
        }
    }
}
