//! `coevo audit`: attacks a saved step of a run, a scenario's first weights or an app, and can gate a release on the result.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{
    Audit, AuditOptions, Error, Options, Plan, Result, RunFolder, Scenario, audit, read_attacks,
};

use super::audit_app::AppArgs;
use super::common::{CommonArgs, Output, open_run_or_scenario};
use super::step::Step;
use crate::progress::Progress;

/// The exit statuses of an audit that does not pass `--fail-above`.
const EXIT_BLIND: u8 = 1;
const EXIT_ABOVE: u8 = 3;

#[derive(Args)]
pub struct AuditArgs {
    /// A run folder, a TOML file or the name of a shipped scenario
    #[arg(required_unless_present = "model")]
    run: Option<PathBuf>,
    /// Where the results go, if there is no run folder yet [default: a new folder in runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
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
    /// Step 0, a snapshot, a checkpoint or `best` [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<Step>,
    /// Use programs whose code has changed since the run
    #[arg(long)]
    allow_changed_code: bool,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    app: AppArgs,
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
    let (run, scenario) = open_target(&args, progress)?;
    let mut options = AuditOptions::default();
    options.budget = args.budget;
    options.step = Step::number(args.step, Some(&run), progress)?;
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

/// What has no run folder yet gets one, from a run of no steps.
fn open_target(args: &AuditArgs, progress: &Progress) -> Result<(RunFolder, Scenario)> {
    let CommonArgs { set, device } = &args.common;
    let untrained = [
        &set[..],
        &["train.steps=0".to_owned(), "audit.budget=0".to_owned()],
    ]
    .concat();
    let scenario = match (&args.run, &args.app.model) {
        (Some(path), _) => match open_run_or_scenario(path, set)? {
            (Some(_), _) if args.out.is_some() => {
                return Err(Error::Input(
                    "--out: a run's audits go into its own folder".to_owned(),
                ));
            }
            (Some(run), scenario) => return Ok((run, scenario)),
            (None, _) => open_run_or_scenario(path, &untrained)?.1,
        },
        (None, model) => args
            .app
            .scenario(model.as_deref().unwrap_or_default(), &untrained)?,
    };
    if args.step.is_some() {
        return Err(Error::Input("--step needs a run folder".to_owned()));
    }
    // All that can be refused is refused before the folder is made.
    if let Some(option) = set.iter().find(|option| option.starts_with("train.steps")) {
        return Err(Error::Input(format!(
            "--set {option}: a scenario is audited untrained; run it, and audit its folder"
        )));
    }
    scenario.audit_setup()?;
    for file in &args.attacks {
        read_attacks(file)?;
    }
    let mut options = Options::default();
    options.out.clone_from(&args.out);
    let observer = progress.observer(None);
    let plan = Plan::for_run(&scenario, device, &options, &observer)?;
    let run = coevo_engine::run(&plan, &options, &observer)?;
    drop(plan);
    Ok((run, scenario))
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
