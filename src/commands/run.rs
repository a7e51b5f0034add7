//! `coevo run`: trains on a scenario, with one seed or with several.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use coevo_engine::{
    Error, Event, Observer, Options, Plan, Ray, Result, RunFolder, Scenario, Source, Summary,
    comparison, write_report,
};

use super::common::{CommonArgs, ScenarioArgs};
use super::next_steps::next_steps;
use crate::progress::Progress;
use crate::{shipped, signals};

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    input: ScenarioArgs,
    /// The run folder [default: runs/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Continue the run in that folder; SCENARIO may be the folder itself
    #[arg(long)]
    resume: bool,
    /// Use programs whose code has changed since the run
    #[arg(long, requires = "resume")]
    allow_changed_code: bool,
    /// Run each of these seeds into DIR/seed-N, and compare them in DIR/report.html
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    seeds: Vec<u64>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Ray")]
struct ClusterArgs {
    /// Train on a Ray cluster: HOST:PORT, auto for the one this machine is in, or local for a private one
    #[arg(long, value_name = "ADDRESS", requires = "workers")]
    ray: Option<String>,
    /// How many workers share the sampling and the gradients
    #[arg(long, value_name = "N", requires = "ray", value_parser = clap::value_parser!(u16).range(1..))]
    workers: Option<u16>,
    /// CPUs for each worker [default: the most that lets all fit, or 1 beside a GPU]
    #[arg(long, value_name = "N", requires = "ray", value_parser = clap::value_parser!(u16).range(1..))]
    worker_cpus: Option<u16>,
    /// A coevo that every node has [default: this one, shipped to the nodes that lack it]
    #[arg(long, value_name = "PATH", requires = "ray", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    worker_program: Option<String>,
}

impl ClusterArgs {
    fn into_ray(self) -> Option<Ray> {
        let mut ray = Ray::new(&self.ray?, self.workers?.into());
        ray.cpus = self.worker_cpus.map(usize::from);
        ray.program = self.worker_program;
        Some(ray)
    }
}

pub fn execute(args: RunArgs, progress: &Progress) -> Result<String> {
    let mut options = Options::default();
    options.out = args.out;
    options.resume = args.resume;
    options.allow_changed_code = args.allow_changed_code;
    options.ray = args.cluster.into_ray();

    let ScenarioArgs {
        scenario: mut path,
        common,
    } = args.input;
    if let Some(run) = run_folder_named_by(&path) {
        if options.resume && options.out.is_none() {
            options.out = Some(run.path().to_owned());
        }
        path = run.scenario_file();
    }
    let source = shipped::file_or_shipped(&path)?;
    let scenario = Scenario::load(&source, &common.set)?;
    if !args.seeds.is_empty() {
        return train_seeds(&args.seeds, &source, &scenario, &common, options, progress);
    }
    let run = train(&scenario, &common.device, &options, progress)?;
    Ok(format!(
        "{}\n\n{}\n\nReport: {}",
        Summary::read(&run)?,
        next_steps(&scenario, run.path()),
        run.report_file().display()
    ))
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

fn train(
    scenario: &Scenario,
    device: &str,
    options: &Options,
    progress: &Progress,
) -> Result<RunFolder> {
    let show_progress = progress.observer(Some(scenario));
    let stop = options.stop.clone();
    let observer: Observer = Arc::new(move |event| {
        // Until the run has started there is nothing to save, so a signal simply ends the process.
        if matches!(event, Event::Start { .. }) {
            signals::enable_graceful_stop(&stop);
        }
        show_progress(event);
    });
    let plan = Plan::for_run(scenario, device, options, &observer)?;
    coevo_engine::run(&plan, options, &observer)
}

/// Trains each seed into `seed-N` under one folder, and writes the comparison there.
fn train_seeds(
    seeds: &[u64],
    source: &Source,
    scenario: &Scenario,
    common: &CommonArgs,
    mut options: Options,
    progress: &Progress,
) -> Result<String> {
    let has_duplicate = (1..seeds.len()).any(|index| seeds[..index].contains(&seeds[index]));
    let sets_seed = |option: &String| option.split('=').next() == Some("seed");
    if has_duplicate || common.set.iter().any(sets_seed) {
        return Err(Error::Input(
            "--seeds takes each seed once, and not beside --set seed".to_owned(),
        ));
    }
    let parent = options
        .out
        .take()
        .unwrap_or_else(|| default_seeds_folder(&scenario.name, options.resume));
    if RunFolder::claimed(&parent).is_some() {
        return Err(Error::Input(format!(
            "{} is one run; --seeds needs a folder for several",
            parent.display()
        )));
    }

    let mut runs = Vec::new();
    let mut summaries = String::new();
    for seed in seeds {
        let mut overrides = common.set.clone();
        overrides.push(format!("seed={seed}"));
        let seeded = Scenario::load(source, &overrides)?;
        options.out = Some(parent.join(format!("seed-{seed}")));
        let run = train(&seeded, &common.device, &options, progress)?;
        summaries += &format!("Seed {seed}\n{}\n\n", Summary::read(&run)?);
        runs.push(run);
    }
    let report = parent.join("report.html");
    write_report(&runs, &report)?;
    Ok(format!(
        "{summaries}{}\n\n{}\n\nReport: {}",
        comparison(&runs)?,
        next_steps(scenario, runs[0].path()),
        report.display()
    ))
}

/// The first free one of `runs/NAME-seeds`, `runs/NAME-seeds-2` and so on. When resuming, it is the
/// one before that.
fn default_seeds_folder(name: &str, resume: bool) -> PathBuf {
    let path = |number: u64| match number {
        0 | 1 => Path::new("runs").join(format!("{name}-seeds")),
        _ => Path::new("runs").join(format!("{name}-seeds-{number}")),
    };
    let first_free = (1..).find(|&number| !path(number).exists()).unwrap_or(1);
    path(first_free - u64::from(resume))
}
