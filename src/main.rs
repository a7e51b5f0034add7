//! The `coevo` command line.

mod progress;
mod shipped;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand};
use coevo_engine::{
    Assess, Error, Event, Observer, Options, Plan, Result, RunFolder, Scenario, Source, Summary,
};

use signal_hook::consts::{SIGINT, SIGTERM};

use progress::Progress;

const INTERRUPTED: u8 = 130;

/// The system allocator hands large blocks back to the kernel at once, so that every activation
/// would be paid for again in page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Train language-model roles with and against each other.
#[derive(Parser)]
#[command(version, after_help = "Start with: coevo run secret-keeper")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train on a scenario, and write a run folder with a report
    Run {
        #[command(flatten)]
        scenario: ScenarioArgs,
        /// The run folder [default: runs/NAME]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Continue the run in that folder; SCENARIO may be the folder itself
        #[arg(long)]
        resume: bool,
    },
    /// Validate a scenario and print its plan, without loading any weights
    Check {
        #[command(flatten)]
        scenario: ScenarioArgs,
    },
    /// Play a saved step's evaluations and its league's cross-play, into RUN/eval.json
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
        #[command(flatten)]
        settings: Settings,
    },
    /// Write the report of a run again, or one that compares several
    Report {
        /// Run folders
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// [default: RUN/report.html, or report.html for several runs]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Write a policy as a PEFT adapter, or as a model that transformers loads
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
}

#[derive(Args)]
struct ScenarioArgs {
    /// A TOML file, or the name of a shipped scenario
    scenario: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Args)]
struct Settings {
    /// Override a setting, as in train.steps=3
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// auto, cpu or cuda:N, for the models that name no device of their own
    #[arg(long, default_value = "auto")]
    device: String,
}

impl ScenarioArgs {
    fn load(&self) -> Result<Scenario> {
        Ok(Scenario::load(
            &shipped::source(&self.scenario)?,
            &self.settings.set,
        )?)
    }
}

/// Once the run has started, a first signal asks it to stop and a second Ctrl-C ends it at once. Until
/// then there is nothing to save, and a signal does what it always does.
fn stoppable(observer: Observer, options: &Options) -> Observer {
    let stop = options.stop.clone();
    Arc::new(move |event| {
        if matches!(event, Event::Start { .. }) {
            // Without a handler a signal still ends the run, which resumes from its last checkpoint.
            let _ = signal_hook::flag::register_conditional_shutdown(
                SIGINT,
                INTERRUPTED.into(),
                stop.clone(),
            );
            let _ =
                [SIGINT, SIGTERM].map(|signal| signal_hook::flag::register(signal, stop.clone()));
        }
        observer(event);
    })
}

/// Carries out a command, and returns what it prints.
fn execute(command: Command) -> Result<String> {
    let progress = Progress::default();
    match command {
        Command::Run {
            scenario: mut args,
            out,
            resume,
        } => {
            let mut options = Options::default();
            (options.out, options.resume) = (out, resume);
            let beside = args
                .scenario
                .parent()
                .filter(|_| args.scenario.ends_with("scenario.toml"));
            if let Ok(run) = RunFolder::open(beside.unwrap_or(&args.scenario)) {
                options.out = options.out.or(resume.then(|| run.path().to_owned()));
                args.scenario = run.scenario_file();
            }
            let scenario = args.load()?;
            let observer = stoppable(progress.observer(Some(&scenario)), &options);
            let plan = Plan::for_run(&scenario, &args.settings.device, &options, &observer)?;
            let run = coevo_engine::run(&plan, &options, &observer)?;
            Ok(format!(
                "{}\n\nReport: {}",
                Summary::read(&run)?,
                run.report_file().display()
            ))
        }
        Command::Check { scenario: args } => {
            let scenario = args.load()?;
            Ok(Plan::new(&scenario, &args.settings.device, &progress.observer(None))?.to_string())
        }
        Command::Eval {
            run,
            step,
            episodes,
            exploit,
            budget, untrained,
            settings,
        } => {
            let run = RunFolder::open(&run)?;
            let scenario = Scenario::load(&Source::file(&run.scenario_file())?, &settings.set)?;
            let mut options = Assess::default();
            (options.step, options.episodes, options.untrained) = (step, episodes, untrained);
            options.exploit = exploit.map(|role| (role, budget));
            let observer = progress.observer(None);
            let assessment =
                coevo_engine::assess(&run, &scenario, &settings.device, &options, &observer)?;
            Ok(format!(
                "{assessment}\n\nWritten to {}",
                run.path().join("eval.json").display()
            ))
        }
        Command::Report { runs, out } => {
            let runs = runs
                .iter()
                .map(|path| Ok(RunFolder::open(path)?))
                .collect::<Result<Vec<_>>>()?;
            let out = out.unwrap_or_else(|| match &runs[..] {
                [run] => run.report_file(),
                _ => "report.html".into(),
            });
            coevo_engine::write_report(&runs, &out)?;
            Ok(format!("Report: {}", out.display()))
        }
        Command::Export {
            run,
            policy,
            step,
            merge,
            out,
        } => {
            let (run, observer) = (RunFolder::open(&run)?, progress.observer(None));
            let step = coevo_engine::export(&run, &policy, step, merge, &out, &observer)?;
            Ok(format!(
                "Exported {policy} at step {step} to {}",
                out.display()
            ))
        }
    }
}

fn main() -> ExitCode {
    // A reader that has gone away, as `| head` does, is no failure, so writes go unchecked.
    match execute(Cli::parse().command) {
        Ok(text) => {
            let _ = writeln!(std::io::stdout(), "{text}");
            ExitCode::SUCCESS
        }
        Err(Error::Interrupted(text)) => {
            let _ = writeln!(std::io::stderr(), "Interrupted: {text}");
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            let status = if error.is_bad_input() { 2 } else { 1 };
            let _ = writeln!(std::io::stderr(), "{}", describe(error));
            ExitCode::from(status)
        }
    }
}

/// The error with its source lines. Lines are not wrapped, so that a path or a cause can be
/// searched for and clicked.
fn describe(error: Error) -> String {
    let options = || miette::MietteHandlerOpts::new().wrap_lines(false);
    let _ = miette::set_hook(Box::new(move |_| Box::new(options().build())));
    format!("{:?}", miette::Report::new(error))
        .trim_end()
        .to_owned()
}
