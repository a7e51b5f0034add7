//! `coevo export`: writes a trained policy for other libraries to load.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Result, RunFolder, export};

use super::step::Step;
use crate::progress::Progress;

#[derive(Args)]
pub struct ExportArgs {
    /// A run folder
    run: PathBuf,
    /// A name from the scenario's [policies]
    #[arg(long, value_name = "NAME")]
    policy: String,
    /// Step 0, a snapshot, a checkpoint or `best` [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<Step>,
    /// Fold the adapter into its model, and write the whole model
    #[arg(long)]
    merge: bool,
    /// The folder to write, which must not exist yet
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn execute(args: ExportArgs, progress: &Progress) -> Result<String> {
    let run = RunFolder::open(&args.run)?;
    let observer = progress.observer(None);
    let step = export(
        &run,
        &args.policy,
        Step::number(args.step, Some(&run), progress)?,
        args.merge,
        &args.out,
        &observer,
    )?;
    Ok(format!(
        "Exported {} at step {step} to {}",
        args.policy,
        args.out.display()
    ))
}
