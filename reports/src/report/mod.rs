//! Writes `report.html`, a single page that loads nothing from outside itself.
//!
//! Start with `write` below. `contents` reads the runs, and `page` gathers the values that `templates/`
//! render. `audit`, `table`, `players`, `curves`, `league`, `tradeoff`, `attacks` and `episodes` each
//! build one section, and `scripts/` make them interactive. `export` writes the same charts and metrics
//! as files for other programs.

mod attacks;
mod audit;
mod contents;
mod curves;
mod episode_tree;
mod episodes;
mod export;
mod league;
mod live;
mod page;
mod players;
mod render;
mod table;
mod tradeoff;

use std::path::Path;

use self::contents::Contents;
pub use self::live::keep_report_alive;
use self::page::{Edition, Page};
use crate::analysis::groups::group_runs;
use crate::error::Error;
use crate::folder::{RunFolder, write_atomically};
use crate::load::Run;

/// Writes the report on one run, or the comparison of several, to the file `out`. Beside it go the
/// charts as SVG files and the metrics as CSV. A run's own report also updates its TensorBoard events.
///
/// System prompts and the tasks' secrets are hidden.
pub fn write_report(runs: &[RunFolder], out: &Path) -> Result<(), Error> {
    write(runs, out, Edition::Shareable)
}

/// Does what [`write_report`] does, but shows the system prompts, the tasks and their secrets.
pub fn write_report_with_secrets(runs: &[RunFolder], out: &Path) -> Result<(), Error> {
    write(runs, out, Edition::WithSecrets)
}

/// Writes the report and the events of a run that is still going. The page reloads itself for as long
/// as [`keep_report_alive`] is called.
pub fn write_live_report(run: &RunFolder) -> Result<(), Error> {
    write(std::slice::from_ref(run), &run.report_file(), Edition::Live)
}

fn write(folders: &[RunFolder], out: &Path, edition: Edition) -> Result<(), Error> {
    if folders.is_empty() {
        return Err(Error::refused(out, "a report needs at least one run"));
    }
    let mut runs = Run::read_all(folders)?;
    // A live report is rewritten often, and checking every turn would make that slow.
    if edition != Edition::Live {
        runs.iter_mut().try_for_each(Run::check_turns)?;
    }
    let mut contents = Contents::read(runs)?;
    if edition != Edition::WithSecrets {
        contents.hide_secrets()?;
    }

    let runs = &contents.runs;
    let groups = group_runs(runs);
    let page = Page::new(&contents, &groups, edition).map_err(|cause| Error::draw(out, cause))?;
    let html = render::render(&page).map_err(|cause| Error::draw(out, cause))?;
    write_atomically(out, html.as_bytes())?;

    let is_runs_own_report = matches!(&runs[..], [run] if run.folder.report_file() == out);
    if is_runs_own_report {
        export::write_events(&runs[0])?;
    }
    if edition != Edition::Live {
        // Beside any other report, the files take its name, so that two reports can share a folder.
        let prefix = if is_runs_own_report {
            String::new()
        } else {
            format!("{}-", out.file_stem().unwrap_or_default().display())
        };
        export::write_charts(
            &out.with_file_name(format!("{prefix}charts")),
            page.chart_files(),
        )?;
        export::write_csv(&out.with_file_name(format!("{prefix}metrics.csv")), runs)?;
    }
    Ok(())
}
