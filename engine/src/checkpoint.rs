//! The run folder's `checkpoints/`: checkpoints of the whole state, and snapshots of the weights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::{Learner, Registry};
use coevo_games::Scenario;
use coevo_reports::RunFolder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::list;
use crate::league::Mixtures;
use crate::lineup::Member;
use crate::{Error, Result};

const FORMAT: u32 = 1;
const STATE: &str = "state.json";

pub(crate) struct Checkpoints<'a> {
    folder: PathBuf,
    scenario: &'a Scenario,
}

pub(crate) fn weights_file(folder: &Path, policy: &str) -> PathBuf {
    folder.join(format!("{policy}.safetensors"))
}

impl<'a> Checkpoints<'a> {
    pub fn new(run: &RunFolder, scenario: &'a Scenario) -> Self {
        Self {
            folder: run.checkpoints(),
            scenario,
        }
    }

    fn snapshots(&self) -> PathBuf {
        self.folder.join("snapshots")
    }

    /// Saves every policy's weights, and lets the registry serve them as the snapshot of `step`.
    pub fn snapshot(&self, step: u64, registry: &Registry) -> Result<()> {
        let folder = self.save(&self.snapshots(), step, registry, |_| Ok(()))?;
        for policy in self.scenario.policies.keys() {
            registry.snapshot(policy, step, weights_file(&folder, policy))?;
        }
        Ok(())
    }

    /// `state` is an object that holds the league's and the baselines' own.
    pub fn checkpoint<'l>(
        &self,
        step: u64,
        registry: &Registry,
        learners: impl Iterator<Item = &'l Learner>,
        mut state: Value,
    ) -> Result<()> {
        state["format"] = json!(FORMAT);
        state["step"] = json!(step);
        // How many tasks have been played: the position in the data.
        state["tasks"] = json!(step * self.scenario.train.tasks_per_step as u64);
        self.save(&self.folder, step, registry, |folder| {
            let optimizers = folder.join("optimizers");
            std::fs::create_dir(&optimizers).map_err(|error| Error::write(&optimizers, error))?;
            for learner in learners {
                learner.save(&weights_file(&optimizers, learner.policy()))?;
            }
            let path = folder.join(STATE);
            std::fs::write(&path, format!("{state}\n")).map_err(|error| Error::write(&path, error))
        })?;
        Ok(())
    }

    fn save(
        &self,
        parent: &Path,
        step: u64,
        registry: &Registry,
        more: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = parent.join(step_name(step));
        write_whole(&folder, |partial| {
            for policy in self.scenario.policies.keys() {
                registry.save(policy, &weights_file(partial, policy))?;
            }
            more(partial)
        })?;
        Ok(folder)
    }

    /// The saved step and its folder; by default the last.
    pub fn find(&self, step: Option<u64>) -> Result<(u64, PathBuf)> {
        let saved = self.saved();
        let found = step.map_or(saved.last_key_value(), |step| saved.get_key_value(&step));
        found
            .map(|(&step, folder)| (step, folder.clone()))
            .ok_or_else(|| {
                let (place, steps) = (self.folder.display(), list(saved.keys()));
                Error::Input(format!(
                    "{place} has no weights of that step; the saved steps are: {steps}"
                ))
            })
    }

    /// The league's pools at the first checkpoint from `step` on, or else at the last; empty if
    /// there is none yet.
    pub fn pools(&self, step: u64) -> Result<[Vec<Member>; 2]> {
        #[derive(Deserialize)]
        struct State {
            league: Option<League>,
        }
        #[derive(Deserialize)]
        struct League {
            pools: Mixtures,
        }
        let states = self
            .saved()
            .into_keys()
            .map(|saved| (saved, self.folder.join(step_name(saved)).join(STATE)));
        let states: BTreeMap<_, _> = states.filter(|(_, path)| path.exists()).collect();
        let nearest = states.range(step..).next().or(states.last_key_value());
        let state = nearest
            .map(|(_, path)| read_json::<State>(path))
            .transpose()?;
        let pools = state
            .and_then(|state| state.league)
            .map(|league| league.pools);
        Ok(pools
            .unwrap_or_default()
            .map(|pool| pool.into_iter().map(|(member, _)| member).collect()))
    }

    /// The folders that hold weights, by step. Where a step has both, the snapshot counts: an
    /// exploiter that joined the pool has been reset by the time of the checkpoint.
    pub fn saved(&self) -> BTreeMap<u64, PathBuf> {
        let entries = [self.folder.clone(), self.snapshots()]
            .into_iter()
            .flat_map(std::fs::read_dir);
        let steps = entries.flatten().flatten().filter_map(|entry| {
            let step = entry
                .file_name()
                .to_str()?
                .strip_prefix("step-")?
                .parse()
                .ok()?;
            Some((step, entry.path()))
        });
        steps.collect()
    }
}

/// Fills a folder under another name and then renames it, so that it is there whole or not at all.
/// The rename fails, and nothing is lost, if `folder` already holds anything.
pub(crate) fn write_whole(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed = |error| Error::write(folder, error);
    let target = std::path::absolute(folder).map_err(failed)?;
    let parent = target.parent().unwrap_or(&target);
    std::fs::create_dir_all(parent).map_err(failed)?;
    let scratch = tempfile::Builder::new()
        .prefix(".partial-")
        .tempdir_in(parent)
        .map_err(failed)?;
    // One level down, because a temporary folder is private to its owner.
    let partial = scratch.path().join("whole");
    std::fs::create_dir(&partial).map_err(failed)?;
    fill(&partial)?;
    std::fs::rename(&partial, &target).map_err(failed)
}

/// Refuses a path that holds anything.
pub(crate) fn require_free(out: &Path) -> Result<()> {
    if out.exists()
        && !out
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(Error::Input(format!(
            "{} already exists; choose another --out",
            out.display()
        )));
    }
    Ok(())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| Error::read(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| Error::read(path, error))
}

fn step_name(step: u64) -> String {
    format!("step-{step:06}")
}
