//! The `coevo` command line.

mod arguments;
mod progress;
mod seat;
mod shipped;
mod signals;
mod train;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use coevo_engine::{
    Assess, Error, Options, Plan, PlayOptions, Result, RunFolder, Scenario, Source, printable,
};

use arguments::{Cli, Command};
use progress::Progress;
use signals::INTERRUPTED;

/// The system allocator hands large blocks back to the kernel at once, so that every activation
/// would be paid for again in page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Carries out a command, and returns what it prints.
fn execute(
    Cli {
        command,
        quiet,
        verbose,
    }: Cli,
) -> Result<String> {
    let progress = Progress::new(quiet, verbose || matches!(command, Command::Play { .. }));
    if matches!(
        command,
        Command::Run { .. }
            | Command::Eval { .. }
            | Command::Play { .. }
            | Command::Report { .. }
            | Command::Export { .. }
            | Command::New { .. }
    ) {
        signals::listen();
    }
    match command {
        Command::Run {
            scenario,
            out,
            resume,
            allow_changed_code,
            seeds,
            cluster,
        } => {
            let mut options = Options::default();
            (options.out, options.resume, options.ray) = (out, resume, cluster.ray());
            options.allow_changed_code = allow_changed_code;
            train::run(scenario, options, &seeds, &progress)
        }
        Command::Check { scenario: args } => {
            let scenario = Scenario::load(&shipped::source(&args.scenario)?, &args.settings.set)?;
            Ok(Plan::new(&scenario, &args.settings.device, &progress.observer(None))?.to_string())
        }
        Command::Play {
            run,
            role,
            allow_changed_code,
            step,
            settings,
        } => {
            let (run, scenario) = match shipped::source(&run) {
                Ok(source) if !run.join("scenario.toml").exists() => {
                    (None, Scenario::load(&source, &settings.set)?)
                }
                Err(error) if !run.is_dir() => return Err(error),
                _ => open(&run, &settings.set).map(|(run, scenario)| (Some(run), scenario))?,
            };
            let options = PlayOptions {
                run: run.as_ref(),
                step,
                role: role.as_deref(),
                device: &settings.device,
                allow_changed_code,
            };
            let terminal = seat::Terminal::new(role.is_none());
            coevo_engine::play(&scenario, &options, &terminal, &progress.observer(None))?;
            Ok(String::new())
        }
        Command::Worker => coevo_engine::serve_worker().map(|()| String::new()),
        Command::List => Ok(shipped::list()),
        Command::New { name, from } => shipped::copy(&from, &name),
        Command::Schema => Ok(format!("{:#}", coevo_engine::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "coevo", &mut script);
            Ok(String::from_utf8_lossy(&script).into_owned())
        }
        Command::Eval {
            run,
            step,
            episodes,
            exploit,
            budget,
            untrained,
            allow_changed_code,
            settings,
        } => {
            let (run, scenario) = open(&run, &settings.set)?;
            let mut options = Assess::default();
            (options.step, options.episodes, options.untrained) = (step, episodes, untrained);
            options.set = settings.set.clone();
            options.allow_changed_code = allow_changed_code;
            options.exploit = exploit.map(|role| (role, budget));
            let observer = progress.observer(None);
            let assessment =
                coevo_engine::assess(&run, &scenario, &settings.device, &options, &observer)?;
            Ok(format!(
                "{assessment}\n\nWritten to {}, and kept as {}",
                run.path().join("eval.json").display(),
                assessment.file().display()
            ))
        }
        Command::Report { runs, out } => report(&runs, out),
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

fn report(paths: &[PathBuf], out: Option<PathBuf>) -> Result<String> {
    let runs = paths.iter().map(|path| RunFolder::open_all(path));
    let runs = runs.collect::<std::result::Result<Vec<_>, _>>()?.concat();
    let out = out.unwrap_or_else(|| match paths {
        [path] => path.join("report.html"),
        _ => "report.html".into(),
    });
    coevo_engine::write_report(&runs, &out)?;
    Ok(format!(
        "{}\n\nReport: {}",
        coevo_engine::comparison(&runs)?,
        out.display()
    ))
}

/// A run folder, and its scenario with these overrides.
fn open(path: &Path, set: &[String]) -> Result<(RunFolder, Scenario)> {
    let run = RunFolder::open(path)?;
    let scenario = Scenario::load(&Source::file(&run.scenario_file())?, set)?;
    Ok((run, scenario))
}

fn main() -> ExitCode {
    // A reader that has gone away, as `| head` does, is no failure, so writes go unchecked.
    match execute(Cli::parse()) {
        Ok(text) => {
            let _ = writeln!(std::io::stdout(), "{}", printable(&text));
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
    // These can quote a server or a program.
    let error = match error {
        Error::Input(text) => Error::Input(printable(&text)),
        Error::Failure(text) => Error::Failure(printable(&text)),
        error => error,
    };
    let options = || miette::MietteHandlerOpts::new().wrap_lines(false);
    let _ = miette::set_hook(Box::new(move |_| Box::new(options().build())));
    format!("{:?}", miette::Report::new(error))
        .trim_end()
        .to_owned()
}
