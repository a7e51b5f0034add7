//! Making a new run folder that goes on from another run's checkpoint.

use std::path::Path;

use coevo_language::Scenario;
use coevo_reports::{Origin, RunFolder};

use super::best::BestStep;
use super::checkpoint::{ASYNCHRONOUS, write_record};
use super::checkpoint_dir::Checkpoints;
use super::inputs::{Inputs, Manifest, check_programs};
use crate::files::{copy_folder, require_free, write_atomically, write_checksums};
use crate::{Error, Observer, Plan, Result};

pub struct Fork<'a> {
    pub parent: &'a RunFolder,
    /// A checkpoint; by default the last.
    pub step: Option<u64>,
    pub out: &'a Path,
    pub device: &'a str,
    pub allow_changed_code: bool,
}

/// Writes a folder that has the parent's past and the settings of `scenario`. Resuming it trains it.
pub fn fork(scenario: &Scenario, fork: &Fork, observer: &Observer) -> Result<()> {
    let parent = fork.parent;
    let checkpoints = Checkpoints::new(parent);
    let mut saved = checkpoints.whole(fork.step, observer)?;
    let step = saved.step();
    let before = Manifest::read(parent)?.scenario;
    require_fit(scenario, &before, parent, step)?;
    require_free(fork.out)?;
    check_programs(parent, scenario, fork.allow_changed_code)?;
    let inputs = Inputs::collect(&Plan::for_saved_run(
        parent,
        scenario,
        fork.device,
        observer,
    )?)?;
    let mut origins = parent.origins()?;
    origins.push(Origin {
        run: std::path::absolute(parent.path()).map_err(|e| Error::read(parent.path(), e))?,
        step,
        policy: None,
    });
    let Some(training) = &mut saved.record.training else {
        return Err(Error::read(&saved.folder, "it has no training state"));
    };
    // The best step so far still counts if it measures the same, and the parent has kept its weights.
    let is_same = scenario.has_same_best_metric(&before)?;
    let best = training.best.filter(|_| is_same);
    let best = best.and_then(|best| {
        Some((
            best,
            checkpoints.whole(Some(best.step), observer).ok()?.folder,
        ))
    });
    training.best = best
        .as_ref()
        .map(|(best, _)| BestStep { since: 0, ..*best });
    if !scenario.has_same_alternation(&before)? {
        training.phase = None;
    }
    let mut folders = checkpoints.snapshots_until(step);
    folders.push(saved.folder.clone());
    folders.extend(best.map(|(_, folder)| folder));
    folders.dedup();
    let logs = training.logs;
    let has_changed = !scenario.changes_since(&before)?.is_empty();

    write_atomically(fork.out, |path| {
        let run = parent.copy_logs(step, logs, path)?;
        let copy_of =
            |folder: &Path| path.join(folder.strip_prefix(parent.path()).unwrap_or(folder));
        for folder in &folders {
            copy_folder(folder, &copy_of(folder))?;
        }
        let checkpoint = copy_of(&saved.folder);
        let asynchronous = checkpoint.join(ASYNCHRONOUS);
        // What was under way was begun with the old settings.
        if has_changed && asynchronous.exists() {
            std::fs::remove_dir_all(&asynchronous).map_err(|e| Error::write(&asynchronous, e))?;
        }
        write_record(&checkpoint, &saved.record)?;
        write_checksums(&checkpoint)?;
        run.set_origins(&origins)?;
        inputs.write(&run)
    })
}

fn require_fit(scenario: &Scenario, before: &str, parent: &RunFolder, step: u64) -> Result<()> {
    let mut problems = scenario.changes_unfit_for_fork(before)?;
    if !problems.is_empty() {
        problems.push(
            "A fork keeps its models, the shapes of its policies, its warm-up and the form of its league. \
             To change those, start a new run with --from"
                .to_owned(),
        );
    } else if scenario.train.steps <= step {
        problems.push(format!(
            "no step would be left after step {step}; raise `train.steps`, or fork an earlier --step"
        ));
    } else {
        return Ok(());
    }
    Err(Error::Input(format!(
        "cannot fork {}:\n{}",
        parent.path().display(),
        problems.join("\n")
    )))
}
