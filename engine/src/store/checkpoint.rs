//! One checkpoint or snapshot: what it holds, and how it is written and read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::{Optimizer, Weights};
use coevo_language::{Pools, Scenario};
use coevo_reports::LogOffsets;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::best::BestStep;
use crate::advantage::Baselines;
use crate::files::{find_damage, read_json, write_atomically, write_checksums};
use crate::league::{Phase, SavedStandings};
use crate::logging::{Health, RewardMonitor};
use crate::players::Member;
use crate::runtime::Runtime;
use crate::{Error, Observer, Plan, Result};

const FORMAT: u64 = 1;
pub(super) const STATE: &str = "state.json";
const POOLS: &str = "pools.json";

/// A run as it stood after a step. It shares its weights with the run, so it is cheap to take.
pub(crate) struct State {
    pub record: StateFile,
    pub weights: BTreeMap<String, Weights>,
    /// A snapshot has no optimizers.
    pub optimizers: BTreeMap<String, Optimizer>,
    pub pools: Pools,
}

impl State {
    /// What a snapshot holds: each policy's latest weights and the pools, but nothing of the trainer's.
    pub fn of_weights(
        scenario: &Scenario,
        runtime: &Runtime,
        step: u64,
        league: Option<SavedStandings>,
    ) -> Result<Self> {
        let mut versions = BTreeMap::new();
        let mut weights = BTreeMap::new();
        for policy in scenario.local_policies() {
            let (published, latest) = runtime.registry.latest(policy)?;
            versions.insert(policy.to_owned(), published);
            weights.insert(policy.to_owned(), latest);
        }
        Ok(Self {
            record: StateFile {
                format: FORMAT,
                step,
                versions,
                league,
                training: None,
            },
            weights,
            optimizers: BTreeMap::new(),
            pools: runtime.pools.borrow().clone(),
        })
    }
}

/// The contents of `state.json`. The step is also the position in the data and in every schedule.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StateFile {
    pub format: u64,
    pub step: u64,
    /// By policy, the step after which its weights were published.
    pub versions: BTreeMap<String, u64>,
    pub league: Option<SavedStandings>,
    /// Only a checkpoint has this, and a snapshot does not.
    pub training: Option<TrainingState>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrainingState {
    /// How long the logs were at the end of the step.
    pub logs: LogOffsets,
    #[serde(rename = "spell")]
    pub phase: Option<Phase>,
    pub baselines: [Baselines; 2],
    pub health: Health,
    #[serde(default)]
    pub rewards: RewardMonitor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best: Option<BestStep>,
}

/// A checkpoint or a snapshot that has passed its checks.
pub(crate) struct Checkpoint {
    pub(super) folder: PathBuf,
    pub record: StateFile,
}

impl Checkpoint {
    /// A newer format is an error. Damage is the inner `Err`, because the caller can try an older step.
    pub(super) fn open(folder: &Path) -> Result<std::result::Result<Self, String>> {
        let state = read_json::<Value>(&folder.join(STATE)).unwrap_or_default();
        if let Some(format) = state["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(Error::Input(format!(
                "{} has format {format}, and this coevo reads up to format {FORMAT}; use a newer coevo",
                folder.display()
            )));
        }
        let record = find_damage(folder).map_or_else(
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
            .with_contents(read_json(&self.folder.join(POOLS))?))
    }

    /// Starts a runtime with these weights and pools.
    pub async fn start_runtime(&self, plan: &Plan<'_>, observer: &Observer) -> Result<Runtime> {
        let runtime = Runtime::start(plan, |policy| self.weights(policy), observer).await?;
        runtime.pools.replace(self.pools(plan.scenario)?);
        Ok(runtime)
    }

    /// Each side's population in the league.
    pub fn members(&self) -> Vec<Vec<Member>> {
        let populations = self
            .record
            .league
            .iter()
            .flat_map(|league| &league.populations);
        populations
            .map(|members| members.iter().map(|(member, _)| member.clone()).collect())
            .collect()
    }
}

pub(super) fn weights_file(folder: &Path, policy: &str) -> PathBuf {
    folder.join(format!("{policy}.safetensors"))
}

pub(super) fn save(parent: &Path, state: &State) -> Result<PathBuf> {
    let folder = parent.join(format!("step-{:06}", state.record.step));
    write_atomically(&folder, |partial| {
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
        write_checksums(partial)
    })?;
    Ok(folder)
}
