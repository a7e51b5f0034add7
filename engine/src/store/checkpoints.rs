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

    /// Saves the state unless that has been done, and then removes all but the last `keep`.
    pub fn save_checkpoint(&self, state: &State, keep: usize) -> Result<()> {
        if !steps(&self.folder).contains_key(&state.record.step) {
            save(&self.folder, state)?;
        }
        steps(&self.folder)
            .values()
            .rev()
            .skip(keep)
            .try_for_each(|folder| remove(folder))
    }

    /// The folders that hold weights, by step. Where a step has both, the snapshot counts: an
    /// exploiter that joined the pool has been reset by the time of the checkpoint.
    fn all(&self) -> BTreeMap<u64, PathBuf> {
        steps(&self.folder)
            .into_iter()
            .chain(steps(&self.snapshots()))
            .collect()
    }

    /// The saved step; by default the last that is not damaged.
    pub fn find(&self, step: Option<u64>, observer: &Observer) -> Result<Checkpoint> {
        let all = self.all();
        let candidates = all
            .iter()
            .filter(|(saved, _)| step.is_none_or(|step| step == **saved));
        newest(candidates.map(|(_, folder)| folder), |_| Ok(true), observer)?.ok_or_else(|| {
            let (place, steps) = (self.folder.display(), list(all.keys()));
            Error::Input(format!(
                "{place} has no weights of that step; the saved steps are: {steps}"
            ))
        })
    }

    /// The last checkpoint that is whole and whose steps are all in the logs, with their ends there.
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
            // Going back to before a whole log would throw the training away for its sake.
            if let Some(log) = recorder.extent().lost(*logs) {
                return Err(Error::Input(format!(
                    "cannot resume from {}: the run's {log} is missing or empty; put it back",
                    saved.folder.display()
                )));
            }
            Ok(recorder
                .end_of(step, *logs)?
                .map(|found| *logs = found)
                .is_some())
        };
        let saved = newest(steps(&self.folder).values(), logged, observer)?;
        // Step 0 is saved before any other is played, so its checkpoint has been taken away.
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

/// The last of `folders` that is whole and `logged`, with a warning for each after it. `None` only if there
/// are no folders.
fn newest<'a>(
    folders: impl DoubleEndedIterator<Item = &'a PathBuf>,
    logged: impl Fn(&mut Checkpoint) -> Result<bool>,
    observer: &Observer,
) -> Result<Option<Checkpoint>> {
    let mut faults = Vec::new();
    for folder in folders.rev() {
        let mut opened = Checkpoint::open(folder)?;
        let whole = opened.as_mut().map_or(Ok(false), &logged)?;
        match opened {
            Ok(saved) if whole => {
                for fault in faults {
                    observer(Event::Warning {
                        text: &format!("{fault}; using step {} instead", saved.step()),
                    });
                }
                return Ok(Some(saved));
            }
            Ok(_) => faults.push(format!(
                "the logs have been cut short of {}",
                folder.display()
            )),
            Err(fault) => faults.push(fault),
        }
    }
    if faults.is_empty() {
        Ok(None)
    } else {
        Err(Error::Input(faults.join("\n")))
    }
}

/// Renamed first, so that a kill cannot leave half of it under its own name.
fn remove(folder: &Path) -> Result<()> {
    let doomed = folder.with_file_name(format!(
        "{PARTIAL}{}",
        folder.file_name().unwrap_or_default().display()
    ));
    let _ = std::fs::remove_dir_all(&doomed);
    std::fs::rename(folder, &doomed)
        .and_then(|()| std::fs::remove_dir_all(&doomed))
        .map_err(|error| Error::write(folder, error))
}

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
