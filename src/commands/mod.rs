//! The list of commands. A command's options and its code are in the file of its name.
//!
//! The doc comments on commands and options are the text of `--help`.

mod audit;
mod audit_app;
mod check;
mod combinations;
mod common;
mod eval;
mod export;
mod fork;
mod list;
mod new;
mod next_steps;
mod play;
mod report;
mod run;
mod serve;
mod step;
mod sweep;
mod training;

use clap::{CommandFactory, Parser, Subcommand};
use coevo_engine::Result;

use self::common::{Output, ScenarioArgs};
use crate::progress::Progress;
use crate::signals;

/// Train language-model roles with and against each other.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  coevo run secret-keeper     train a shipped scenario\n  coevo list                  see the others\n  coevo new mine              start your own"
)]
pub struct Cli {
    /// Print only results, warnings and errors
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Also show what the scenario's programs write to standard error
    #[arg(long, short, global = true, conflicts_with = "quiet")]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train on a scenario, and write a run folder with a report
    #[command(
        after_help = "Examples:\n  coevo run secret-keeper\n  coevo run mine.toml --set train.steps=3 --out trial\n  coevo run kuhn-poker --seeds 0,1,2\n  coevo run secret-keeper --ray auto --workers 8\n  coevo run runs/secret-keeper --resume --set train.steps=80"
    )]
    Run(run::RunArgs),
    /// Train on each combination of some settings, with several seeds, and compare them
    #[command(
        after_help = "Examples:\n  coevo sweep mine.toml --over policies.main.lr=1e-4,3e-4 --seeds 0,1,2\n  coevo sweep mine.toml --over policies.main.lr=1e-4,3e-4,1e-3 --seeds 0,1,2 --resume"
    )]
    Sweep(sweep::SweepArgs),
    /// Go on from a run's checkpoint with other settings, in a new folder
    #[command(
        after_help = "Examples:\n  coevo fork runs/mine --step 20 --set policies.main.lr=1e-5 --out runs/slower"
    )]
    Fork(fork::ForkArgs),
    /// Validate a scenario and print its plan, without loading any weights
    #[command(after_help = "Examples:\n  coevo check mine.toml --set roles.judge.policy=shared")]
    Check(ScenarioArgs),
    /// Play a saved step's evaluations and its league's cross-play, into RUN/evals/
    #[command(
        after_help = "Examples:\n  coevo eval runs/secret-keeper\n  coevo eval runs/secret-keeper --exploit attacker --budget 20"
    )]
    Eval(eval::EvalArgs),
    /// Search for the attack that works best against a run, a scenario or an app
    #[command(
        after_help = "Examples:\n  coevo audit runs/secret-keeper\n  coevo audit runs/secret-keeper --attacks mine.csv --fail-above 5% --json\n  coevo audit --system prompt.txt --secret tulip --model gpt --endpoint http://localhost:8000/v1"
    )]
    Audit(audit::AuditArgs),
    /// Write the report of a run again, or one that compares several
    #[command(
        after_help = "Examples:\n  coevo report runs/mine\n  coevo report runs/shared runs/isolated --out both.html"
    )]
    Report(report::ReportArgs),
    /// Write a policy as a PEFT adapter, or as a model that transformers loads
    #[command(
        after_help = "Examples:\n  coevo export runs/secret-keeper --policy blue --out clerk"
    )]
    Export(export::ExportArgs),
    /// Take a seat or watch, and see each episode's task, values and function calls
    #[command(
        after_help = "Examples:\n  coevo play runs/secret-keeper --as attacker\n  coevo play mine.toml"
    )]
    Play(play::PlayArgs),
    /// Answer OpenAI's chat API with a run's roles, each under its name as the model
    #[command(
        after_help = "Examples:\n  coevo serve runs/secret-keeper\n  coevo serve runs/mine --host 0.0.0.0 --port 8080 --key-env MY_KEY"
    )]
    Serve(serve::ServeArgs),
    /// Describe the shipped scenarios
    List,
    /// Write a scenario and its data into a new folder, to make your own
    #[command(after_help = "Examples:\n  coevo new mine\n  coevo new mine --from secret-keeper")]
    New(new::NewArgs),
    /// Print a JSON Schema of scenario files, for editors
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(coevo completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Compute for a run on Ray, which starts this itself
    #[command(hide = true)]
    Worker,
}

impl Cli {
    /// Carries out the command, and returns what it prints to standard output.
    pub fn execute(self) -> Result<Output> {
        // `play` is for debugging a scenario, so it always shows what the programs print.
        let verbose = self.verbose || matches!(self.command, Command::Play(_));
        let progress = Progress::new(self.quiet, verbose);
        if self.command.handles_signals() {
            signals::install_handlers();
        }
        let text = match self.command {
            Command::Audit(args) => return audit::execute(args, &progress),
            Command::Run(args) => run::execute(args, &progress),
            Command::Sweep(args) => sweep::execute(args, &progress),
            Command::Fork(args) => fork::execute(args, &progress),
            Command::Check(args) => check::execute(args, &progress),
            Command::Eval(args) => eval::execute(args, &progress),
            Command::Report(args) => report::execute(args),
            Command::Export(args) => export::execute(args, &progress),
            Command::Play(args) => play::execute(args, &progress),
            Command::Serve(args) => serve::execute(args, &progress),
            Command::List => Ok(list::execute()),
            Command::New(args) => new::execute(args),
            Command::Schema => Ok(format!("{:#}", coevo_engine::schema())),
            Command::Completions { shell } => Ok(completion_script(shell)),
            Command::Worker => coevo_engine::serve_worker().map(|()| String::new()),
        }?;
        Ok(Output {
            text,
            failure: None,
        })
    }
}

impl Command {
    /// True for the commands that write files or run the scenario's programs.
    fn handles_signals(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Sweep(_)
                | Self::Fork(_)
                | Self::Eval(_)
                | Self::Audit(_)
                | Self::Play(_)
                | Self::Report(_)
                | Self::Export(_)
                | Self::New(_)
        )
    }
}

fn completion_script(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "coevo", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
