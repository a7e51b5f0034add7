//! Command-line arguments that many tests pass.

pub const RUN_ARGS: [&str; 6] = ["run", "scenario.toml", "--device", "cpu", "--out", "run"];

/// `--set` before each setting.
pub fn set_args<'a>(settings: &[&'a str]) -> Vec<&'a str> {
    settings
        .iter()
        .flat_map(|setting| ["--set", setting])
        .collect()
}

/// Runs `scenario.toml` on these devices, into the folder `out`.
pub fn run_args<'a>(devices: &'a str, out: &'a str, settings: &[&'a str]) -> Vec<&'a str> {
    let mut arguments = vec!["run", "scenario.toml", "--device", devices, "--out", out];
    arguments.extend(set_args(settings));
    arguments
}

/// Continues the run in `out`, or starts it if there is none.
pub fn resume_args<'a>(out: &'a str, settings: &[&'a str]) -> Vec<&'a str> {
    let mut arguments = run_args("cpu", out, settings);
    arguments.push("--resume");
    arguments
}
