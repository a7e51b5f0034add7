//! Writes `report.html`, a single page that loads nothing from outside itself.
//!
//! Start with `write` below and then `page`, which gathers the values that `templates/` render.
//! `audit`, `table`, `players`, `curves`, `league`, `tradeoff` and `transcripts` each build one section of
//! the page. `export` writes the same charts and metrics as files for other programs.

mod audit;
mod curves;
mod export;
mod league;
mod page;
mod players;
mod table;
mod tradeoff;
mod transcripts;

use std::path::Path;

use self::page::Page;
use crate::analysis::groups::group_runs;
use crate::error::Error;
use crate::folder::{RunFolder, write_atomically};
use crate::load::Run;
use crate::load::eval_results::EvalResults;

/// Writes the report on one run, or the comparison of several, to the file `out`. Beside it go the
/// charts as SVG files and the metrics as CSV. A run's own report also updates its TensorBoard events.
pub fn write_report(runs: &[RunFolder], out: &Path) -> Result<(), Error> {
    write(runs, out, false)
}

/// Writes the report and the events of a run that is still going. The page reloads itself.
pub fn write_live_report(run: &RunFolder) -> Result<(), Error> {
    write(std::slice::from_ref(run), &run.report_file(), true)
}

fn write(folders: &[RunFolder], out: &Path, is_live: bool) -> Result<(), Error> {
    if folders.is_empty() {
        return Err(Error::refused(out, "a report needs at least one run"));
    }
    let mut runs = Run::read_all(folders)?;
    // A live report is rewritten often, and checking every turn would make that slow.
    if !is_live {
        runs.iter_mut().try_for_each(Run::check_turns)?;
    }
    let results_by_folder = runs
        .iter_mut()
        .map(|run| (run.folder.path().to_owned(), EvalResults::read(run)))
        .collect();

    let groups = group_runs(&runs);
    let page = Page::new(&runs, &groups, &results_by_folder, is_live, out)?;
    let html = page.render().map_err(|cause| Error::draw(out, cause))?;
    write_atomically(out, html.as_bytes())?;

    let is_runs_own_report = matches!(&runs[..], [run] if run.folder.report_file() == out);
    if is_runs_own_report {
        export::write_events(&runs[0])?;
    }
    if !is_live {
        // Beside any other report, the files take its name, so that two reports can share a folder.
        let prefix = if is_runs_own_report {
            String::new()
        } else {
            format!("{}-", out.file_stem().unwrap_or_default().display())
        };
        let charts = out.with_file_name(format!("{prefix}charts"));
        export::write_charts(&charts, page.figures(), page.heat_maps())?;
        export::write_csv(&out.with_file_name(format!("{prefix}metrics.csv")), &runs)?;
    }
    Ok(())
}
