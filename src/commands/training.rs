//! What `run`, `sweep` and `fork` share: their options, and training one run.

use std::sync::Arc;

use clap::Args;
use coevo_engine::{
    Event, Observer, Options, Plan, Ray, Result, RunFolder, Scenario, Summary, best_step,
};

use super::next_steps::next_steps;
use crate::progress::Progress;
use crate::signals;
use crate::wandb::Wandb;

#[derive(Args)]
pub struct TrainingArgs {
    /// Use programs whose code has changed since the run
    #[arg(long)]
    allow_changed_code: bool,
    /// Also log the metrics to this project on Weights & Biases
    #[arg(long, value_name = "PROJECT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    wandb: Option<String>,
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

/// Trains runs one after another, with the same options.
pub struct Training<'a> {
    pub options: Options,
    wandb: Option<String>,
    device: &'a str,
    progress: &'a Progress,
}

impl<'a> Training<'a> {
    pub fn new(args: TrainingArgs, device: &'a str, progress: &'a Progress) -> Self {
        let mut options = Options::default();
        options.allow_changed_code = args.allow_changed_code;
        options.ray = args.cluster.into_ray();
        Self {
            options,
            wandb: args.wandb,
            device,
            progress,
        }
    }

    pub fn train(&self, scenario: &Scenario) -> Result<RunFolder> {
        let show_progress = self.progress.observer(Some(scenario));
        let wandb = self.wandb.as_deref().map(Wandb::start).transpose()?;
        let wandb = wandb.map(Arc::new);
        let observer: Observer = Arc::new({
            let stop = self.options.stop.clone();
            let wandb = wandb.clone();
            move |event| {
                // Until the run has started there is nothing to save, so a signal simply ends the process.
                if matches!(event, Event::Start { .. }) {
                    signals::enable_graceful_stop(&stop);
                }
                if let Some(wandb) = &wandb {
                    wandb.observe(&event);
                }
                show_progress(event);
            }
        });
        let plan = Plan::for_run(scenario, self.device, &self.options, &observer);
        let run = plan.and_then(|plan| coevo_engine::run(&plan, &self.options, &observer));
        if let Some(Err(cause)) = wandb.map(|wandb| wandb.finish()) {
            self.progress.warn(&cause);
        }
        run
    }

    /// Trains, and says how it went and what to do next.
    pub fn train_and_describe(&self, scenario: &Scenario) -> Result<String> {
        let run = self.train(scenario)?;
        Ok(format!(
            "{}\n\n{}\n\nReport: {}",
            self.summary(scenario, &run)?,
            next_steps(scenario, run.path()),
            run.report_file().display()
        ))
    }

    pub fn summary(&self, scenario: &Scenario, run: &RunFolder) -> Result<String> {
        let mut text = Summary::read(run)?.to_string();
        if let Some(settings) = &scenario.train.best
            && let Ok(best) = best_step(run, &self.progress.observer(None))
        {
            let (metric, step, value) = (&settings.metric, best.step, best.value);
            text += &format!(
                "\n\n`{metric}` was best at step {step}: {value:.3}. Use that step with --step best."
            );
            if let Some(patience) = best.spent_patience(settings) {
                text += &format!(
                    "\nNothing beat it within `train.best.patience` = {patience}, which ends training."
                );
            }
        }
        Ok(text)
    }
}
