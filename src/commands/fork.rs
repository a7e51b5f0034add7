//! `coevo fork`: goes on from a run's checkpoint with other settings.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Fork, Result, fork};

use super::common::{CommonArgs, open_run};
use super::step::Step;
use super::training::{Training, TrainingArgs};
use crate::progress::Progress;

#[derive(Args)]
pub struct ForkArgs {
    /// A run folder, which is not changed
    run: PathBuf,
    /// A checkpoint, or `best` [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<Step>,
    /// The new run's folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    training: TrainingArgs,
}

pub fn execute(args: ForkArgs, progress: &Progress) -> Result<String> {
    let (parent, scenario) = open_run(&args.run, &args.common.set)?;
    let mut training = Training::new(args.training, &args.common.device, progress);
    let options = Fork {
        parent: &parent,
        step: Step::number(args.step, Some(&parent), progress)?,
        out: &args.out,
        // On Ray, the devices are not this machine's.
        device: training
            .options
            .ray
            .as_ref()
            .map_or(&args.common.device, |_| "cpu"),
        allow_changed_code: training.options.allow_changed_code,
    };
    fork(&scenario, &options, &progress.observer(None))?;
    training.options.out = Some(args.out);
    training.options.resume = true;
    training.train_and_describe(&scenario)
}
