//! `coevo run`: trains on a scenario, with one seed or with several.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Donor, Error, Result, RunFolder, Scenario};

use super::common::ScenarioArgs;
use super::step::Step;
use super::sweep::Sweep;
use super::training::{Training, TrainingArgs};
use crate::progress::Progress;
use crate::shipped;

#[derive(Args)]
#[command(mut_arg("allow_changed_code", |option| option.requires("resume")))]
pub struct RunArgs {
    #[command(flatten)]
    input: ScenarioArgs,
    /// The run folder [default: runs/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Continue the run in that folder; SCENARIO may be the folder itself
    #[arg(long)]
    resume: bool,
    /// Run each of these seeds into DIR/seed-N, and compare them in DIR/report.html
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    seeds: Vec<u64>,
    /// Start a policy from another run's: by default the one of the same name, at its last step
    #[arg(long, value_name = "POLICY=RUN[:POLICY][@STEP]")]
    from: Vec<String>,
    #[command(flatten)]
    training: TrainingArgs,
}

pub fn execute(args: RunArgs, progress: &Progress) -> Result<String> {
    let ScenarioArgs {
        scenario: mut path,
        common,
    } = args.input;
    let mut training = Training::new(args.training, &common.device, progress);
    let options = &mut training.options;
    options.out = args.out;
    options.resume = args.resume;
    if let Some(run) = run_folder_named_by(&path) {
        if options.resume && options.out.is_none() {
            options.out = Some(run.path().to_owned());
        }
        path = run.scenario_file();
    }
    let source = shipped::file_or_shipped(&path)?;

    let donors = args.from.iter().map(|text| donor(text, progress));
    let donors = donors.collect::<Result<Vec<_>>>()?;
    let policies = BTreeSet::from_iter(args.from.iter().map(|text| text.split('=').next()));
    if policies.len() < donors.len() {
        return Err(Error::Input("--from takes each policy once".to_owned()));
    }
    options.origins = donors.iter().map(|donor| donor.origin.clone()).collect();
    let mut set = common.set.clone();
    set.extend(donors.iter().map(|donor| donor.setting.clone()));
    let load = |more: &[String]| {
        let without_donors = Scenario::load(&source, &[&common.set, more].concat())?;
        if donors.is_empty() {
            return Ok(without_donors);
        }
        donors
            .iter()
            .try_for_each(|donor| donor.check(&without_donors))?;
        Ok(Scenario::load(&source, &[&set, more].concat())?)
    };
    if args.seeds.is_empty() {
        return training.train_and_describe(&load(&[])?);
    }
    Sweep::new(&[], &args.seeds, &set)?.train(load, training)
}

/// Reads a `--from`. A path that is a run folder as it stands may hold `:` and `@`.
fn donor(text: &str, progress: &Progress) -> Result<Donor> {
    let refused = |cause: &str| Error::Input(format!("--from {text}: {cause}"));
    let (policy, mut place) = text
        .split_once('=')
        .ok_or_else(|| refused("expected POLICY=RUN, like solving=runs/first"))?;
    let mut cut_off = |separator: char| {
        let (start, end) = place.rsplit_once(separator)?;
        (!Path::new(place).exists()).then(|| {
            place = start;
            end
        })
    };
    let step = cut_off('@').map(str::parse::<Step>).transpose();
    let step = step.map_err(|cause| refused(&cause))?;
    let policies = [policy, cut_off(':').unwrap_or(policy)].map(str::to_owned);
    let run = RunFolder::open(Path::new(place))?;
    let step = Step::number(step, Some(&run), progress)?;
    Donor::new(&run, policies, step, &progress.observer(None))
}

/// The run folder that `path` is, or whose `scenario.toml` it is.
fn run_folder_named_by(path: &Path) -> Option<RunFolder> {
    // The leading `.` gives a bare `scenario.toml` a parent.
    let dotted = Path::new(".").join(path);
    let parent = dotted
        .parent()
        .filter(|_| dotted.ends_with("scenario.toml"));
    RunFolder::open(parent.unwrap_or(path)).ok()
}
