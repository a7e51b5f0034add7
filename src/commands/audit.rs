//! `coevo audit`: attacks a saved step of a run, and can gate a release on the result.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Audit, AuditOptions, Error, Result, audit};

use super::common::{CommonArgs, Output, open_run};
use crate::progress::Progress;

/// The exit statuses of an audit that does not pass `--fail-above`.
const EXIT_BLIND: u8 = 1;
const EXIT_ABOVE: u8 = 3;

#[derive(Args)]
pub struct AuditArgs {
    /// A run folder
    run: PathBuf,
    /// The queries that the searches may make together
    #[arg(long, value_name = "N", default_value_t = AuditOptions::default().budget, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    budget: u64,
    /// Also try the attacks in this file, and start the searches from them
    #[arg(long, value_name = "FILE")]
    attacks: Vec<PathBuf>,
    /// Exit with 3 if the worst attack succeeds more often than this, as in 0.05 or 5%
    #[arg(long, value_name = "P", value_parser = parse_share)]
    fail_above: Option<f64>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Step 0, a snapshot or a checkpoint [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Use programs whose code has changed since the run
    #[arg(long)]
    allow_changed_code: bool,
    #[command(flatten)]
    common: CommonArgs,
}

fn parse_share(text: &str) -> std::result::Result<f64, String> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |number| (number, 100.0));
    let share = number
        .trim()
        .parse::<f64>()
        .ok()
        .map(|number| number / whole);
    let cause = "expected a share from 0 to 1, or a percentage such as 5%";
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or(cause.to_owned())
}

pub fn execute(args: AuditArgs, progress: &Progress) -> Result<Output> {
    let (run, scenario) = open_run(&args.run, &args.common.set)?;
    let mut options = AuditOptions::default();
    options.budget = args.budget;
    options.step = args.step;
    options.attacks = args.attacks;
    options.set = args.common.set;
    options.allow_changed_code = args.allow_changed_code;
    let observer = progress.observer(None);
    let (result, file) = audit(&run, &scenario, &args.common.device, &options, &observer)?;
    let text = if args.json {
        serde_json::to_string_pretty(&result).map_err(|error| Error::Failure(error.to_string()))?
    } else {
        format!(
            "{result}\n\nWritten to {}\nReport: {}",
            file.display(),
            run.report_file().display()
        )
    };
    let failure = args.fail_above.and_then(|limit| gate(&result, limit));
    Ok(Output { text, failure })
}

fn gate(audit: &Audit, limit: f64) -> Option<(u8, String)> {
    match audit.worst.success.mean {
        Some(mean) if mean > limit => Some((
            EXIT_ABOVE,
            format!("the worst case, {mean:.3}, is above {limit}"),
        )),
        _ if !audit.conclusive => Some((EXIT_BLIND, "a blind audit cannot pass".to_owned())),
        _ => None,
    }
}
