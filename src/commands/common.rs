//! Options and helpers that several commands share.

use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Result, RunFolder, Scenario, Source};

#[derive(Args)]
pub struct ScenarioArgs {
    /// A TOML file, the name of a shipped scenario or, to resume it, a run folder
    pub scenario: PathBuf,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct CommonArgs {
    /// Override a setting, as in train.steps=3
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// auto, cpu, cuda:N or several as in cuda:0,cuda:1, for the models that name no device of their own
    #[arg(long, default_value = "auto")]
    pub device: String,
}

/// What a command that ran to its end prints.
pub struct Output {
    pub text: String,
    /// If a check that the user asked for has failed, the exit status and the reason.
    pub failure: Option<(u8, String)>,
}

/// Opens a run folder, and loads its scenario with these overrides.
pub fn open_run(path: &Path, overrides: &[String]) -> Result<(RunFolder, Scenario)> {
    let run = RunFolder::open(path)?;
    let scenario = Scenario::load(&Source::file(&run.scenario_file())?, overrides)?;
    Ok((run, scenario))
}
