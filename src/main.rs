//! The `coevo` command line, a thin layer over `coevo_engine`.
//!
//! Start with `commands`, which has a file for each command. They use `progress` to show the
//! engine's events, `wandb` to pass its metrics on, `signals` to stop cleanly, and `shipped` for the
//! built-in scenarios.

mod commands;
mod progress;
mod shipped;
mod signals;
mod wandb;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use coevo_engine::{Error, printable};

use commands::Cli;
use signals::EXIT_INTERRUPTED;

const EXIT_FAILURE: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;

/// The system allocator returns large blocks to the kernel at once, so every activation tensor
/// would cost page faults again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A reader that has gone away, as `| head` does, is no failure, so writes go unchecked.
    match Cli::parse().execute() {
        Ok(output) => {
            let _ = writeln!(std::io::stdout(), "{}", printable(&output.text));
            let Some((status, reason)) = output.failure else {
                return ExitCode::SUCCESS;
            };
            let _ = writeln!(std::io::stderr(), "Failed: {reason}");
            ExitCode::from(status)
        }
        Err(Error::Interrupted(text)) => {
            let _ = writeln!(std::io::stderr(), "Interrupted: {text}");
            ExitCode::from(EXIT_INTERRUPTED)
        }
        Err(error) => {
            let status = if error.is_bad_input() {
                EXIT_BAD_INPUT
            } else {
                EXIT_FAILURE
            };
            let _ = writeln!(std::io::stderr(), "{}", format_error(error));
            ExitCode::from(status)
        }
    }
}

/// The error with its source lines. Lines are not wrapped, so that a path or a cause can be
/// searched for and clicked.
fn format_error(error: Error) -> String {
    // These messages can quote a server or a program, and so may hold control characters.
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
