//! `coevo sweep`: trains on each combination of some settings and seeds, and compares the runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Error, Result, RunFolder, Scenario, comparison, safe_name, write_report};
use sha2::{Digest, Sha256};

use super::common::ScenarioArgs;
use super::next_steps::next_steps;
use super::training::{Training, TrainingArgs};
use crate::progress::Progress;
use crate::shipped;

const MAX_RUNS: usize = 1000;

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

/// One value of each setting that is swept.
#[derive(Clone, Default)]
struct Combination {
    /// Its folder, within the sweep's. It is empty if only the seed varies.
    folder: String,
    overrides: Vec<String>,
}

pub struct Sweep<'a> {
    combinations: Vec<Combination>,
    seeds: &'a [u64],
}

impl<'a> Sweep<'a> {
    /// `set` has the overrides that all the runs share.
    pub fn new(over: &[String], seeds: &'a [u64], set: &[String]) -> Result<Self> {
        let key_of = |option: &String| {
            option
                .split('=')
                .next()
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        let mut keys: BTreeSet<_> = set.iter().map(key_of).collect();
        if BTreeSet::from_iter(seeds).len() < seeds.len() || !keys.insert("seed".to_owned()) {
            return Err(Error::Input(
                "--seeds takes each seed once, and not beside --set seed".to_owned(),
            ));
        }
        let mut combinations = vec![Combination::default()];
        for option in over {
            let refused = |cause: &str| Error::Input(format!("--over {option}: {cause}"));
            let key = key_of(option);
            let values = split_values(option.split_once('=').map_or("", |(_, values)| values));
            if values.contains(&"") {
                return Err(refused("expected KEY=VALUE,VALUE, like train.steps=10,20"));
            }
            if values.len() < 2 || BTreeSet::from_iter(&values).len() < values.len() {
                return Err(refused(
                    "give two or more different values, without brackets round them",
                ));
            }
            if !keys.insert(key.clone()) {
                return Err(refused("--set, --seeds or another --over has that key too"));
            }
            if combinations.len() * values.len() * seeds.len() > MAX_RUNS {
                return Err(refused(&format!("a sweep can have {MAX_RUNS} runs")));
            }
            let longer = combinations
                .iter()
                .flat_map(|combination| combination.with(&key, &values));
            combinations = longer.collect();
        }
        Ok(Self {
            combinations,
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
        if runs.is_empty() {
            return Err(failures.swap_remove(0).1);
        }
        let report = parent.join("report.html");
        write_report(&runs, &report)?;
        if !failures.is_empty() {
            let causes = failures
                .iter()
                .map(|(out, error)| format!("{}: {error}\n", out.display()));
            return Err(Error::Failure(format!(
                "{}The other runs are compared in {}",
                String::from_iter(causes),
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

impl Combination {
    /// This combination with each of the key's values.
    fn with(&self, key: &str, values: &[&str]) -> Vec<Self> {
        let short_key = safe_name(key.rsplit('.').next().unwrap_or(key));
        let separator = if self.folder.is_empty() { "" } else { "," };
        let extend = |value: &&str| {
            // A longer text may be a prompt, which should not end up in paths and in W&B's names.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            let name = match value.len() <= 24 && value.chars().all(is_plain) {
                true => (*value).to_owned(),
                false => String::from_iter(
                    Sha256::digest(value)[..4]
                        .iter()
                        .map(|byte| format!("{byte:02x}")),
                ),
            };
            Self {
                folder: format!("{}{separator}{short_key}={name}", self.folder),
                overrides: [&self.overrides[..], &[format!("{key}={value}")]].concat(),
            }
        };
        values.iter().map(extend).collect()
    }
}

/// Splits at each comma that is outside brackets and quotes. An apostrophe within a word starts no quote.
fn split_values(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let mut quote = None;
    let mut previous = ',';
    let is_separator = |c: char| {
        let before = std::mem::replace(&mut previous, c);
        match (quote, c) {
            (Some(open), _) if open == c && (open, before) != ('"', '\\') => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') if !before.is_alphanumeric() => quote = Some(c),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, _) => return c == ',' && depth == 0,
        }
        false
    };
    text.split(is_separator).map(str::trim).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_split_outside_brackets_and_quotes() {
        let values = [
            "1e-4",
            "ramp(1, 0, step)",
            "[0.2, 0.3]",
            r#""a, \"b\"""#,
            "it's",
            "{ a = ',' }",
        ];
        assert_eq!(split_values(&values.join(", ")), values);
    }
}
