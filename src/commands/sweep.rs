//! `coevo sweep`: trains on each combination of some settings and seeds, and compares the runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Error, Result, RunFolder, Scenario, comparison, write_report};

use super::combinations::{Combination, combinations};
use super::common::ScenarioArgs;
use super::next_steps::next_steps;
use super::training::{Training, TrainingArgs};
use crate::progress::Progress;
use crate::shipped;

#[derive(Args)]
#[command(mut_arg("allow_changed_code", |option| option.requires("resume")))]
#[command(mut_arg("scenario", |option| option.help("A TOML file, or the name of a shipped scenario")))]
pub struct SweepArgs {
    #[command(flatten)]
    input: ScenarioArgs,
    /// A setting and the values to try, as in train.steps=10,20; repeat it to try every combination
    #[arg(long, value_name = "KEY=VALUE,VALUE", required = true)]
    over: Vec<String>,
    /// The seeds of each combination
    #[arg(
        long,
        value_name = "N,N",
        value_delimiter = ',',
        default_value = "0,1,2"
    )]
    seeds: Vec<u64>,
    /// The folder for all the runs and their report [default: runs/NAME-sweep]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Continue the sweep in that folder, which may gain values and seeds
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    training: TrainingArgs,
}

pub fn execute(args: SweepArgs, progress: &Progress) -> Result<String> {
    let ScenarioArgs { scenario, common } = args.input;
    let source = shipped::file_or_shipped(&scenario)?;
    let mut training = Training::new(args.training, &common.device, progress);
    training.options.out = args.out;
    training.options.resume = args.resume;
    let load = |more: &[String]| Ok(Scenario::load(&source, &[&common.set, more].concat())?);
    Sweep::new(&args.over, &args.seeds, &common.set)?.train(load, training)
}

pub struct Sweep<'a> {
    combinations: Vec<Combination>,
    seeds: &'a [u64],
}

impl<'a> Sweep<'a> {
    /// `set` has the overrides that all the runs share.
    pub fn new(over: &[String], seeds: &'a [u64], set: &[String]) -> Result<Self> {
        Ok(Self {
            combinations: combinations(over, seeds, set)?,
            seeds,
        })
    }

    /// Trains each run into a folder of its own, and writes the comparison beside them. A run that fails
    /// does not keep the later ones from being trained.
    pub fn train(
        &self,
        load: impl Fn(&[String]) -> Result<Scenario>,
        mut training: Training,
    ) -> Result<String> {
        // A bad value is refused now, and not after hours of the runs before it.
        for combination in &self.combinations[1..] {
            load(&combination.overrides)?;
        }
        let first = load(&self.combinations[0].overrides)?;
        let has_values = self.combinations.len() > 1;
        let name = format!(
            "{}-{}",
            first.name,
            if has_values { "sweep" } else { "seeds" }
        );
        let options = &mut training.options;
        let parent = options.out.take();
        let parent = parent.unwrap_or_else(|| default_folder(&name, options.resume));
        if RunFolder::claimed(&parent).is_some() {
            return Err(Error::Input(format!(
                "{} is one run; {} needs a folder for several",
                parent.display(),
                if has_values { "a sweep" } else { "--seeds" }
            )));
        }

        let mut runs = Vec::new();
        let mut text = String::new();
        let mut failures = Vec::new();
        for combination in &self.combinations {
            for seed in self.seeds {
                let scenario =
                    load(&[&combination.overrides[..], &[format!("seed={seed}")]].concat())?;
                let out = parent
                    .join(&combination.folder)
                    .join(format!("seed-{seed}"));
                training.options.out = Some(out.clone());
                let is_taken = out.exists() && !training.options.resume;
                match training.train(&scenario) {
                    Ok(run) if has_values => runs.push(run),
                    Ok(run) => {
                        text += &format!("Seed {seed}\n{}\n\n", training.summary(&scenario, &run)?);
                        runs.push(run);
                    }
                    Err(error) if is_taken || matches!(error, Error::Interrupted(_)) => {
                        return Err(error);
                    }
                    Err(error) => failures.push((out, error)),
                }
            }
        }
        let causes = Vec::from_iter(
            failures
                .iter()
                .map(|(out, error)| format!("{}: {error}", out.display())),
        );
        let causes = causes.join("\n");
        if runs.is_empty() {
            let messages = BTreeSet::from_iter(failures.iter().map(|(_, error)| error.to_string()));
            return Err(match messages.len() {
                1 => failures.swap_remove(0).1,
                _ => Error::Failure(causes),
            });
        }
        let report = parent.join("report.html");
        write_report(&runs, &report)?;
        if !failures.is_empty() {
            return Err(Error::Failure(format!(
                "{causes}\nThe other runs are compared in {}",
                report.display()
            )));
        }
        text += &comparison(&runs)?;
        if !has_values {
            text += &format!("\n\n{}", next_steps(&first, runs[0].path()));
        }
        Ok(format!("{text}\n\nReport: {}", report.display()))
    }
}

/// The first free one of `runs/NAME`, `runs/NAME-2` and so on. When resuming, it is the one before that.
fn default_folder(name: &str, resume: bool) -> PathBuf {
    let path = |number: u64| match number {
        0 | 1 => Path::new("runs").join(name),
        _ => Path::new("runs").join(format!("{name}-{number}")),
    };
    let first_free = (1..).find(|&number| !path(number).exists()).unwrap_or(1);
    path(first_free - u64::from(resume))
}
