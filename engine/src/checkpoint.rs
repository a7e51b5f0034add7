//! The run folder's `checkpoints/`: checkpoints of the whole state, and snapshots of the weights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::{Learner, Registry};
use coevo_games::Scenario;
use coevo_reports::RunFolder;
use serde::Serialize;

use crate::league::Standings;
use crate::{Error, Result};

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct State<'a> {
    format: u32,
    step: u64,
    /// How many tasks have been played: the position in the data.
    tasks: u64,
    league: Option<&'a Standings>,
}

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

    pub fn checkpoint(
        &self,
        step: u64,
        registry: &Registry,
        learners: &[Learner],
        league: Option<&Standings>,
    ) -> Result<()> {
        self.save(&self.folder, step, registry, |folder| {
            for learner in learners {
                learner
                    .save(&folder.join(format!("{}.optimizer.safetensors", learner.policy())))?;
            }
            let tasks = step * self.scenario.train.tasks_per_step as u64;
            let path = folder.join("state.json");
            let state = serde_json::to_vec_pretty(&State {
                format: FORMAT,
                step,
                tasks,
                league,
            });
            std::fs::write(&path, state.map_err(|e| Error::write(&path, e))?)
                .map_err(|e| Error::write(&path, e))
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
        let folder = parent.join(format!("step-{step:06}"));
        write_whole(&folder, |partial| {
            for policy in self.scenario.policies.keys() {
                registry.save(policy, &weights_file(partial, policy))?;
            }
            more(partial)
        })?;
        Ok(folder)
    }

    /// The folders that hold weights, by step.
    pub fn saved(&self) -> BTreeMap<u64, PathBuf> {
        let entries = [self.snapshots(), self.folder.clone()]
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
