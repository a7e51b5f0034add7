//! `coevo report`: writes the report of one run, or the comparison of several.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Result, RunFolder, comparison, write_report, write_report_with_secrets};

#[derive(Args)]
pub struct ReportArgs {
    /// Run folders, or folders that --seeds wrote
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// [default: RUN/report.html, or report.html for several runs]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Show the system prompts, the tasks and their secrets, in report-with-secrets.html by default
    #[arg(long)]
    with_secrets: bool,
}

pub fn execute(args: ReportArgs) -> Result<String> {
    let mut runs = Vec::new();
    for path in &args.runs {
        runs.extend(RunFolder::open_all(path)?);
    }
    // It gets a name of its own, so that report.html stays fit to pass on.
    let name = if args.with_secrets {
        "report-with-secrets.html"
    } else {
        "report.html"
    };
    let out = args.out.unwrap_or_else(|| match &args.runs[..] {
        [path] => path.join(name),
        _ => name.into(),
    });
    if args.with_secrets {
        write_report_with_secrets(&runs, &out)?;
    } else {
        write_report(&runs, &out)?;
    }
    let table = comparison(&runs)?;
    Ok(format!("{table}\n\nReport: {}", out.display()))
}
