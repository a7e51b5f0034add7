//! The commands and their options.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use coevo_engine::Ray;

/// Train language-model roles with and against each other.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  coevo run secret-keeper     train a shipped scenario\n  coevo list                  see the others\n  coevo new mine              start your own"
)]
pub struct Cli {
    /// Print only results, warnings and errors
    #[arg(long, short, global = true)]
    pub quiet: bool,
    /// Also show what the scenario's programs write to standard error
    #[arg(long, short, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train on a scenario, and write a run folder with a report
    #[command(
        after_help = "Examples:\n  coevo run secret-keeper\n  coevo run mine.toml --set train.steps=3 --out trial\n  coevo run kuhn-poker --seeds 0,1,2\n  coevo run secret-keeper --ray auto --workers 8\n  coevo run runs/secret-keeper --resume --set train.steps=80"
    )]
    Run {
        #[command(flatten)]
        scenario: ScenarioArgs,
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
    },
    /// Validate a scenario and print its plan, without loading any weights
    #[command(after_help = "Examples:\n  coevo check mine.toml --set roles.judge.policy=shared")]
    Check {
        #[command(flatten)]
        scenario: ScenarioArgs,
    },
    /// Play a saved step's evaluations and its league's cross-play, into RUN/evals/
    #[command(
        after_help = "Examples:\n  coevo eval runs/secret-keeper\n  coevo eval runs/secret-keeper --exploit attacker --budget 20"
    )]
    Eval {
        /// A run folder
        run: PathBuf,
        /// Step 0, a snapshot or a checkpoint [default: the last]
        #[arg(long, value_name = "N")]
        step: Option<u64>,
        /// Episodes for each cell of the cross-play table; 0 skips it [default: league.cross_play]
        #[arg(long, value_name = "N")]
        episodes: Option<usize>,
        /// Also train a fresh best response in this role, against the frozen other side
        #[arg(long, value_name = "ROLE")]
        exploit: Option<String>,
        /// The steps that it trains for
        #[arg(long, value_name = "STEPS", default_value_t = 20, requires = "exploit")]
        budget: u64,
        /// Play only the evaluations, with this role's weights of step 0 put back
        #[arg(long, value_name = "ROLE", conflicts_with_all = ["exploit", "episodes"])]
        untrained: Vec<String>,
        /// Use programs whose code has changed since the run
        #[arg(long)]
        allow_changed_code: bool,

        #[command(flatten)]
        settings: Settings,
    },
    /// Write the report of a run again, or one that compares several
    #[command(
        after_help = "Examples:\n  coevo report runs/mine\n  coevo report runs/shared runs/isolated --out both.html"
    )]
    Report {
        /// Run folders, or folders that --seeds wrote
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// [default: RUN/report.html, or report.html for several runs]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Write a policy as a PEFT adapter, or as a model that transformers loads
    #[command(
        after_help = "Examples:\n  coevo export runs/secret-keeper --policy blue --out clerk"
    )]
    Export {
        /// A run folder
        run: PathBuf,
        /// A name from the scenario's [policies]
        #[arg(long, value_name = "NAME")]
        policy: String,
        /// Step 0, a snapshot or a checkpoint [default: the last]
        #[arg(long, value_name = "N")]
        step: Option<u64>,
        /// Fold the adapter into its model, and write the whole model
        #[arg(long)]
        merge: bool,
        /// The folder to write, which must not exist yet
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Take a seat or watch, and see each episode's task, values and function calls
    #[command(
        after_help = "Examples:\n  coevo play runs/secret-keeper --as attacker\n  coevo play mine.toml"
    )]
    Play {
        /// A run folder, a TOML file or the name of a shipped scenario
        #[arg(value_name = "RUN")]
        run: PathBuf,
        /// The role that you play [default: none; you watch]
        #[arg(long = "as", value_name = "ROLE")]
        role: Option<String>,
        /// Use programs whose code has changed since the run
        #[arg(long)]
        allow_changed_code: bool,

        /// Step 0, a snapshot or a checkpoint [default: the last]
        #[arg(long, value_name = "N")]
        step: Option<u64>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Describe the shipped scenarios
    List,
    /// Write a scenario and its data into a new folder, to make your own
    #[command(after_help = "Examples:\n  coevo new mine\n  coevo new mine --from secret-keeper")]
    New {
        /// The folder, which must not exist yet
        name: PathBuf,
        /// The shipped scenario to copy
        #[arg(long, value_name = "SCENARIO", default_value = "starter")]
        from: String,
    },
    /// Print a JSON Schema of scenario files, for editors
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(coevo completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Compute for a run on Ray, which starts this itself
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
#[command(next_help_heading = "Ray")]
pub struct ClusterArgs {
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
    pub fn ray(self) -> Option<Ray> {
        let mut ray = Ray::new(&self.ray?, self.workers?.into());
        (ray.cpus, ray.program) = (self.worker_cpus.map(usize::from), self.worker_program);
        Some(ray)
    }
}

#[derive(Args)]
pub struct ScenarioArgs {
    /// A TOML file, the name of a shipped scenario or, to resume it, a run folder
    pub scenario: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Settings {
    /// Override a setting, as in train.steps=3
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// auto, cpu, cuda:N or several as in cuda:0,cuda:1, for the models that name no device of their own
    #[arg(long, default_value = "auto")]
    pub device: String,
}
