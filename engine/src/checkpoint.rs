//! The run folder's `checkpoints/`: checkpoints of the whole state, and snapshots of the weights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::{Optimizer, Registry, Weights};
use coevo_language::{Pools, Scenario};
use coevo_reports::{Extent, Recorder, RunFolder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::credit::Baselines;
use crate::error::list;
use crate::files::{PARTIAL, damage, read_json, seal, write_whole};
use crate::health::Health;
use crate::league::{SavedStandings, Spell};
use crate::lineup::Member;
use crate::rewards::Rewards;
use crate::{Error, Event, Observer, Result};

pub(crate) const FORMAT: u64 = 1;
const STATE: &str = "state.json";
const POOLS: &str = "pools.json";

/// A run as it stood after a step. It shares its weights with the run, so it is cheap to take.
pub(crate) struct State {
    pub record: Record,
    pub weights: BTreeMap<String, Weights>,
    /// A snapshot has none.
    pub optimizers: BTreeMap<String, Optimizer>,
    pub pools: Pools,
}

/// The contents of `state.json`. The step is also the position in the data and in every schedule.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u64,
    pub step: u64,
    /// By policy, the step after which its weights were published.
    pub versions: BTreeMap<String, u64>,
    pub league: Option<SavedStandings>,
    /// A snapshot has none.
    pub training: Option<Training>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Training {
    pub logs: Extent,
    pub spell: Option<Spell>,
    pub baselines: [Baselines; 2],
    pub health: Health,
    #[serde(default)]
    pub rewards: Rewards,
}

/// A checkpoint or a snapshot that has passed its checks.
pub(crate) struct Saved {
    folder: PathBuf,
    pub record: Record,
}

impl Saved {
    /// The outer error is a newer format, and the inner one is damage.
    fn open(folder: &Path) -> Result<std::result::Result<Self, String>> {
        let state = read_json::<Value>(&folder.join(STATE)).unwrap_or_default();
        if let Some(format) = state["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(Error::Input(format!(
                "{} has format {format}, and this coevo reads up to format {FORMAT}; use a newer coevo",
                folder.display()
            )));
        }
        let record = damage(folder).map_or_else(
            || serde_json::from_value(state).map_err(|error| format!("{STATE}: {error}")),
            Err,
        );
        let record = record.map_err(|cause| format!("{} is damaged: {cause}", folder.display()));
        Ok(record.map(|record| Self {
            folder: folder.to_owned(),
            record,
        }))
    }

    pub fn step(&self) -> u64 {
        self.record.step
    }

    pub fn weights(&self, policy: &str) -> Result<Weights> {
        Ok(Weights::load(&weights_file(&self.folder, policy))?)
    }

    pub fn optimizer(&self, policy: &str) -> Result<Optimizer> {
        Ok(Optimizer::load(&weights_file(
            &self.folder.join("optimizers"),
            policy,
        ))?)
    }

    pub fn pools(&self, scenario: &Scenario) -> Result<Pools> {
        Ok(scenario
            .pools
            .restored(read_json(&self.folder.join(POOLS))?))
    }

    /// Each side's pool in the league.
    pub fn members(&self) -> [Vec<Member>; 2] {
        let pools = self
            .record
            .league
            .as_ref()
            .map(|league| league.pools.clone());
        pools
            .unwrap_or_default()
            .map(|pool| pool.into_iter().map(|(member, _)| member).collect())
    }
}

fn weights_file(folder: &Path, policy: &str) -> PathBuf {
    folder.join(format!("{policy}.safetensors"))
}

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
    pub fn snapshot(&self, state: &State, registry: &Registry) -> Result<()> {
        let folder = save(&self.snapshots(), state)?;
        for policy in state.weights.keys() {
            registry.snapshot(policy, state.record.step, weights_file(&folder, policy))?;
        }
        Ok(())
    }

    /// Saves the state unless that has been done, and then removes all but the last `keep`.
    pub fn checkpoint(&self, state: &State, keep: usize) -> Result<()> {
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
    pub fn find(&self, step: Option<u64>, observer: &Observer) -> Result<Saved> {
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
    pub fn resumable(&self, recorder: &Recorder, observer: &Observer) -> Result<Option<Saved>> {
        let logged = |saved: &mut Saved| {
            let step = saved.step();
            let Some(Training { logs, .. }) = &mut saved.record.training else {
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
    pub fn lend(&self, last: u64, scenario: &Scenario, registry: &Registry) -> Result<()> {
        let snapshots = steps(&self.snapshots())
            .into_iter()
            .filter(|(step, _)| *step <= last);
        for (step, folder) in self
            .all()
            .into_iter()
            .filter(|(step, _)| *step == last)
            .chain(snapshots)
        {
            let saved = Saved::open(&folder)?.map_err(Error::Input)?;
            for policy in scenario.local_policies() {
                let published = saved.record.versions.get(policy).copied().unwrap_or(step);
                registry.restore(policy, step, published, weights_file(&folder, policy))?;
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
    logged: impl Fn(&mut Saved) -> Result<bool>,
    observer: &Observer,
) -> Result<Option<Saved>> {
    let mut faults = Vec::new();
    for folder in folders.rev() {
        let mut opened = Saved::open(folder)?;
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

fn save(parent: &Path, state: &State) -> Result<PathBuf> {
    let folder = parent.join(format!("step-{:06}", state.record.step));
    write_whole(&folder, |partial| {
        let failed = |error: &dyn std::fmt::Display| Error::write(&folder, error);
        for (policy, weights) in &state.weights {
            weights.save(&weights_file(partial, policy))?;
        }
        for (policy, optimizer) in &state.optimizers {
            let optimizers = partial.join("optimizers");
            std::fs::create_dir_all(&optimizers).map_err(|error| failed(&error))?;
            optimizer.save(&weights_file(&optimizers, policy))?;
        }
        for (name, text) in [
            (STATE, serde_json::to_string(&state.record)),
            (POOLS, serde_json::to_string(&state.pools.to_json())),
        ] {
            let text = text.map_err(|error| failed(&error))?;
            std::fs::write(partial.join(name), text + "\n").map_err(|error| failed(&error))?;
        }
        seal(partial)
    })?;
    Ok(folder)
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
