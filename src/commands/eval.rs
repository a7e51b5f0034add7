//! `coevo eval`: evaluates a saved step of a run.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Assess, Result, assess};

use super::common::{CommonArgs, open_run};
use super::step::Step;
use crate::progress::Progress;

#[derive(Args)]
pub struct EvalArgs {
    /// A run folder
    run: PathBuf,
    /// Step 0, a snapshot, a checkpoint or `best` [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<Step>,
    /// Episodes for each cell of the cross-play table; 0 skips it [default: league.cross_play]
    #[arg(long, value_name = "N")]
    episodes: Option<usize>,
    /// The most snapshots of each side in that table, evenly spaced [default: all]
    #[arg(long, value_name = "N")]
    snapshots: Option<usize>,
    /// Also train a fresh best response in this role, against the frozen other teams
    #[arg(long, value_name = "ROLE")]
    exploit: Option<String>,
    /// The steps that it trains for
    #[arg(long, value_name = "STEPS", default_value_t = 20, requires = "exploit")]
    budget: u64,
    /// Play only the evaluations, with this role's weights of step 0 put back
    #[arg(long, value_name = "ROLE", conflicts_with_all = ["exploit", "episodes", "snapshots"])]
    untrained: Vec<String>,
    /// Use programs whose code has changed since the run
    #[arg(long)]
    allow_changed_code: bool,
    #[command(flatten)]
    common: CommonArgs,
}

pub fn execute(args: EvalArgs, progress: &Progress) -> Result<String> {
    let (run, scenario) = open_run(&args.run, &args.common.set)?;
    let mut options = Assess::default();
    options.step = Step::number(args.step, Some(&run), progress)?;
    options.episodes = args.episodes;
    options.snapshots = args.snapshots;
    options.exploit = args.exploit.map(|role| (role, args.budget));
    options.untrained = args.untrained;
    options.set = args.common.set;
    options.allow_changed_code = args.allow_changed_code;
    let observer = progress.observer(None);
    let assessment = assess(&run, &scenario, &args.common.device, &options, &observer)?;
    Ok(format!(
        "{assessment}\n\nWritten to {}, and kept as {}",
        run.path().join("eval.json").display(),
        assessment.file().display()
    ))
}
