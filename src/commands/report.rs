//! `coevo report`: writes the report of one run, or the comparison of several.

use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Result, RunFolder, comparison, write_report};

#[derive(Args)]
pub struct ReportArgs {
    /// Run folders, or folders that --seeds wrote
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// [default: RUN/report.html, or report.html for several runs]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn execute(args: ReportArgs) -> Result<String> {
    let mut runs = Vec::new();
    for path in &args.runs {
        runs.extend(RunFolder::open_all(path)?);
    }
    let out = args.out.unwrap_or_else(|| match &args.runs[..] {
        [path] => path.join("report.html"),
        _ => "report.html".into(),
    });
    write_report(&runs, &out)?;
    let table = comparison(&runs)?;
    Ok(format!("{table}\n\nReport: {}", out.display()))
}
