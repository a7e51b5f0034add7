//! The run folder's `checkpoints/`: checkpoints of the whole state, and snapshots of the weights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::Registry;
use coevo_language::Scenario;
use coevo_reports::{Recorder, RunFolder};

use super::checkpoint::{Checkpoint, State, TrainingState, save, weights_file};
use crate::error::list;
use crate::files::PARTIAL;
use crate::{Error, Event, Observer, Result};

pub(crate) struct Checkpoints {
    folder: PathBuf,
}

impl Checkpoints {
    pub fn new(run: &RunFolder) -> Self {
        Self {
            folder: run.checkpoints(),
        }
    }

    fn snapshots(&self) -> PathBuf {
        self.folder.join("snapshots")
    }

    /// Saves the latest weights, which `state` holds, and lets the registry serve them as a snapshot.
    pub fn save_snapshot(&self, state: &State, registry: &Registry) -> Result<()> {
        let folder = save(&self.snapshots(), state)?;
        for policy in state.weights.keys() {
            registry.add_snapshot(policy, state.record.step, weights_file(&folder, policy))?;
        }
        Ok(())
    }

    /// Saves the state unless that has been done, and then removes all but the last `keep` and the best.
    pub fn save_checkpoint(&self, state: &State, keep: usize) -> Result<()> {
        if !steps(&self.folder).contains_key(&state.record.step) {
            save(&self.folder, state)?;
        }
        let best = state.record.training.as_ref().and_then(|state| state.best);
        let older = steps(&self.folder).into_iter().rev().skip(keep);
        older
            .filter(|(step, _)| best.is_none_or(|best| best.step != *step))
            .try_for_each(|(_, folder)| remove(&folder))
    }

    /// Opens a checkpoint, by default the last that is not damaged. Unlike a snapshot, it can be trained on.
    pub fn whole(&self, step: Option<u64>, observer: &Observer) -> Result<Checkpoint> {
        self.find_in(steps(&self.folder), "checkpoint", step, observer)
    }

    /// The folders of the snapshots up to `step`.
    pub fn snapshots_until(&self, step: u64) -> Vec<PathBuf> {
        let mut snapshots = steps(&self.snapshots());
        snapshots.retain(|saved, _| *saved <= step);
        snapshots.into_values().collect()
    }

    /// The folders that hold weights, by step. Where a step has both, the snapshot counts: an
    /// exploiter that joined the pool has been reset by the time of the checkpoint.
    fn all(&self) -> BTreeMap<u64, PathBuf> {
        steps(&self.folder)
            .into_iter()
            .chain(steps(&self.snapshots()))
            .collect()
    }

    /// Opens a saved step, by default the last that is not damaged.
    pub fn find(&self, step: Option<u64>, observer: &Observer) -> Result<Checkpoint> {
        self.find_in(self.all(), "weights", step, observer)
    }

    fn find_in(
        &self,
        all: BTreeMap<u64, PathBuf>,
        kind: &str,
        step: Option<u64>,
        observer: &Observer,
    ) -> Result<Checkpoint> {
        let candidates = all
            .iter()
            .filter(|(saved, _)| step.is_none_or(|step| step == **saved));
        newest(candidates.map(|(_, folder)| folder), |_| Ok(true), observer)?.ok_or_else(|| {
            let place = self.folder.display();
            let steps = list(all.keys());
            Error::Input(format!(
                "{place} has no {kind} of that step; the saved steps are: {steps}"
            ))
        })
    }

    /// The newest checkpoint that is undamaged and whose steps are all in the logs.
    pub fn resumable(
        &self,
        recorder: &Recorder,
        observer: &Observer,
    ) -> Result<Option<Checkpoint>> {
        let logged = |saved: &mut Checkpoint| {
            let step = saved.step();
            let Some(TrainingState { logs, .. }) = &mut saved.record.training else {
                return Ok(false);
            };
            // Falling back to a checkpoint from before the log began would throw the training away.
            if let Some(log) = recorder.offsets().emptied_log(*logs) {
                return Err(Error::Input(format!(
                    "cannot resume from {}: the run's {log} is missing or empty; put it back",
                    saved.folder.display()
                )));
            }
            Ok(recorder
                .end_of_step(step, *logs)?
                .map(|found| *logs = found)
                .is_some())
        };
        let saved = newest(steps(&self.folder).values(), logged, observer)?;
        // Step 0 is saved before any step is played, so a run that has trained once had a checkpoint.
        let trained =
            || Ok::<_, Error>(recorder.has_trained()? || self.all().keys().any(|&step| step > 0));
        if saved.is_none() && trained()? {
            return Err(Error::Input(format!(
                "cannot resume: the run has trained, and {} has no checkpoint to go on from. Nothing was \
                 changed; put a checkpoint back, or start again with another --out",
                self.folder.display()
            )));
        }
        Ok(saved)
    }

    /// Lets the registry serve each saved step up to `last` as a snapshot.
    pub fn restore_snapshots(
        &self,
        last: u64,
        scenario: &Scenario,
        registry: &Registry,
    ) -> Result<()> {
        let snapshots = steps(&self.snapshots())
            .into_iter()
            .filter(|(step, _)| *step <= last);
        for (step, folder) in self
            .all()
            .into_iter()
            .filter(|(step, _)| *step == last)
            .chain(snapshots)
        {
            let saved = Checkpoint::open(&folder)?.map_err(Error::Input)?;
            for policy in scenario.local_policies() {
                let published = saved.record.versions.get(policy).copied().unwrap_or(step);
                registry.restore_snapshot(
                    policy,
                    step,
                    published,
                    weights_file(&folder, policy),
                )?;
            }
        }
        Ok(())
    }

    /// The checkpoints and snapshots after `step`, or all of them.
    pub fn after(&self, step: Option<u64>) -> Vec<PathBuf> {
        let saved = steps(&self.folder)
            .into_iter()
            .rev()
            .chain(steps(&self.snapshots()).into_iter().rev());
        saved
            .filter(|(saved, _)| Some(*saved) > step)
            .map(|(_, folder)| folder)
            .collect()
    }

    /// Removes what a step that was not completed saved, and what a killed run left half done.
    pub fn rewind(&self, step: u64) -> Result<()> {
        self.after(Some(step))
            .iter()
            .try_for_each(|folder| remove(folder))?;
        for parent in [self.folder.clone(), self.snapshots()] {
            for entry in parent.read_dir().into_iter().flatten().flatten() {
                if entry.file_name().to_string_lossy().starts_with(PARTIAL) {
                    std::fs::remove_dir_all(entry.path())
                        .map_err(|error| Error::write(&entry.path(), error))?;
                }
            }
        }
        Ok(())
    }
}

/// Opens the last of `folders` that is undamaged and `logged`, and warns of each that it passes over.
/// Returns `None` only if there are no folders.
fn newest<'a>(
    folders: impl DoubleEndedIterator<Item = &'a PathBuf>,
    logged: impl Fn(&mut Checkpoint) -> Result<bool>,
    observer: &Observer,
) -> Result<Option<Checkpoint>> {
    let mut problems = Vec::new();
    for folder in folders.rev() {
        let mut opened = Checkpoint::open(folder)?;
        let usable = opened.as_mut().map_or(Ok(false), &logged)?;
        match opened {
            Ok(saved) if usable => {
                for problem in problems {
                    observer(Event::Warning {
                        text: &format!("{problem}; using step {} instead", saved.step()),
                    });
                }
                return Ok(Some(saved));
            }
            Ok(_) => problems.push(format!(
                "the logs have been cut short of {}",
                folder.display()
            )),
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() {
        Ok(None)
    } else {
        Err(Error::Input(problems.join("\n")))
    }
}

/// The folder is renamed first, so that a kill cannot leave half of it under its own name.
fn remove(folder: &Path) -> Result<()> {
    let renamed = folder.with_file_name(format!(
        "{PARTIAL}{}",
        folder.file_name().unwrap_or_default().display()
    ));
    let _ = std::fs::remove_dir_all(&renamed);
    std::fs::rename(folder, &renamed)
        .and_then(|()| std::fs::remove_dir_all(&renamed))
        .map_err(|error| Error::write(folder, error))
}

/// The `step-N` folders in `parent`, by step.
fn steps(parent: &Path) -> BTreeMap<u64, PathBuf> {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            Some((
                entry
                    .file_name()
                    .to_str()?
                    .strip_prefix("step-")?
                    .parse()
                    .ok()?,
                entry.path(),
            ))
        })
        .collect()
}
