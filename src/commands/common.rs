//! Options and helpers that several commands share.

use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Result, RunFolder, Scenario, Source};

use crate::shipped;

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
    /// For the models that name no device of their own: auto, cpu, cuda:N, several workers as in cuda:0,cuda:1, or layers split as in cuda:0+cuda:1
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

/// A run folder takes precedence over a shipped scenario of the same name.
pub fn open_run_or_scenario(
    path: &Path,
    overrides: &[String],
) -> Result<(Option<RunFolder>, Scenario)> {
    match shipped::file_or_shipped(path) {
        Ok(source) if !path.join("scenario.toml").exists() => {
            Ok((None, Scenario::load(&source, overrides)?))
        }
        Err(error) if !path.is_dir() => Err(error),
        _ => open_run(path, overrides).map(|(run, scenario)| (Some(run), scenario)),
    }
}
