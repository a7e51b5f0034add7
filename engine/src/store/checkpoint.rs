//! One checkpoint or snapshot: what it holds, and how it is written and read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::{Optimizer, Weights};
use coevo_language::{Pools, Scenario};
use coevo_reports::LogOffsets;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::best::BestStep;
use super::under_way::UnderWay;
use crate::advantage::Baselines;
use crate::files::{find_damage, read_json, write_atomically, write_checksums};
use crate::league::{Phase, SavedStandings};
use crate::logging::{Health, RewardMonitor};
use crate::players::Member;
use crate::runtime::Runtime;
use crate::{Error, Observer, Plan, Result};

const FORMAT: u64 = 1;
const STATE: &str = "state.json";
const POOLS: &str = "pools.json";
/// The folder with `UNDER_WAY`, and the earlier steps that its episodes play with.
pub(super) const ASYNCHRONOUS: &str = "asynchronous";
const UNDER_WAY: &str = "under-way.json";

/// A run as it stood after a step. It shares its weights with the run, so it is cheap to take.
#[derive(Clone)]
pub(crate) struct State {
    pub record: StateFile,
    pub weights: BTreeMap<String, Weights>,
    /// A snapshot has no optimizers.
    pub optimizers: BTreeMap<String, Optimizer>,
    pub pools: Pools,
    pub under_way: UnderWay,
    /// The weights and the pools of the earlier steps that `under_way` needs.
    pub earlier: Vec<State>,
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
            under_way: UnderWay::default(),
            earlier: Vec::new(),
        })
    }

    /// Makes these weights the latest, and these pools the present ones.
    pub fn install(&self, runtime: &Runtime) -> Result<()> {
        for (policy, &published) in &self.record.versions {
            runtime
                .registry
                .publish(policy, published, self.weights[policy].clone())?;
        }
        runtime.pools.replace(self.pools.clone());
        Ok(())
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

    pub fn under_way(&self) -> Result<UnderWay> {
        let file = self.folder.join(ASYNCHRONOUS).join(UNDER_WAY);
        if file.exists() {
            read_json(&file)
        } else {
            Ok(UnderWay::default())
        }
    }

    /// The weights and the pools of an earlier step that [`Checkpoint::under_way`] needs.
    pub fn earlier(&self, step: u64, scenario: &Scenario) -> Result<State> {
        let folder = step_folder(&self.folder.join(ASYNCHRONOUS), step);
        let saved = Self {
            record: read_json(&folder.join(STATE))?,
            folder,
        };
        let policies = saved.record.versions.keys();
        let weights = policies.map(|policy| Ok((policy.clone(), saved.weights(policy)?)));
        Ok(State {
            weights: weights.collect::<Result<_>>()?,
            optimizers: BTreeMap::new(),
            pools: saved.pools(scenario)?,
            under_way: UnderWay::default(),
            earlier: Vec::new(),
            record: saved.record,
        })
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

fn step_folder(parent: &Path, step: u64) -> PathBuf {
    parent.join(format!("step-{step:06}"))
}

pub(super) fn save(parent: &Path, state: &State) -> Result<PathBuf> {
    let folder = step_folder(parent, state.record.step);
    write_atomically(&folder, |partial| {
        write_state(partial, state)?;
        write_checksums(partial)
    })?;
    Ok(folder)
}

fn write_state(folder: &Path, state: &State) -> Result<()> {
    let subfolder = |path: PathBuf| match std::fs::create_dir_all(&path) {
        Ok(()) => Ok(path),
        Err(error) => Err(Error::write(&path, error)),
    };
    for (policy, weights) in &state.weights {
        weights.save(&weights_file(folder, policy))?;
    }
    for (policy, optimizer) in &state.optimizers {
        optimizer.save(&weights_file(
            &subfolder(folder.join("optimizers"))?,
            policy,
        ))?;
    }
    if !state.under_way.is_empty() {
        let asynchronous = subfolder(folder.join(ASYNCHRONOUS))?;
        write_json(&asynchronous.join(UNDER_WAY), &state.under_way)?;
        for earlier in &state.earlier {
            write_state(
                &subfolder(step_folder(&asynchronous, earlier.record.step))?,
                earlier,
            )?;
        }
    }
    write_json(&folder.join(POOLS), &state.pools.to_json())?;
    write_record(folder, &state.record)
}

pub(super) fn write_record(folder: &Path, record: &StateFile) -> Result<()> {
    write_json(&folder.join(STATE), record)
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string(value).map_err(|error| Error::write(path, error))?;
    std::fs::write(path, text + "\n").map_err(|error| Error::write(path, error))
}
