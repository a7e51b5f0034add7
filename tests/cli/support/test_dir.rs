//! Runs the binary in a temporary folder.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use super::arguments::run_args;
use super::assertions::assert_success;
use super::run_logs::RunLogs;

const BINARY: &str = env!("CARGO_BIN_EXE_coevo");

/// A temporary folder in which the binary runs. Every file name is relative to it.
pub struct TestDir(tempfile::TempDir);

impl TestDir {
    /// Makes a folder with `scenario` as its `scenario.toml`.
    pub fn new(scenario: &str) -> Self {
        let dir = Self(tempfile::tempdir().unwrap());
        dir.write("scenario.toml", scenario);
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// The binary with these arguments, kept offline and away from the user's model cache.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", self.path("hub"))
            .env("NO_COLOR", "1");
        command
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub fn ok(&self, arguments: &[&str]) -> String {
        assert_success(self.command(arguments).output().unwrap())
    }

    /// Runs a command that must succeed, and returns its standard error.
    pub fn stderr_of(&self, arguments: &[&str]) -> String {
        self.fails(0, arguments)
    }

    /// Runs a command that must exit with `status`, and returns its standard error.
    pub fn fails(&self, status: i32, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{arguments:?}: {message}"
        );
        message
    }

    /// Trains `scenario.toml` on the CPU with these settings, into the folder `out`.
    pub fn run(&self, out: &str, settings: &[&str]) -> RunLogs {
        self.ok(&run_args("cpu", out, settings));
        self.open(out)
    }

    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let text = self.text(name);
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Reads the logs of the run in `out`.
    pub fn open(&self, out: &str) -> RunLogs {
        let records = |file: &str| self.json_lines(&format!("{out}/{file}"));
        RunLogs {
            folder: self.path(out),
            metrics: records("metrics.jsonl"),
            turns: records("turns.jsonl"),
        }
    }

    pub fn run_with_stdin(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        child.wait_with_output().unwrap()
    }

    /// Runs a command with 2 GiB of memory and 30 s of CPU time.
    pub fn run_with_memory_cap(&self, arguments: &[&str]) -> (Option<i32>, String) {
        self.run_with_limits("ulimit -v 2097152; ulimit -t 30", arguments)
    }

    /// Runs a command on one thread, after the shell's `limits`. Returns its status and its standard
    /// error.
    pub fn run_with_limits(&self, limits: &str, arguments: &[&str]) -> (Option<i32>, String) {
        let script = format!(r#"ulimit -c 0; {limits}; exec "$@""#);
        let output = Command::new("sh")
            .args(["-c", &script, "sh", BINARY])
            .args(arguments)
            .current_dir(self.path(""))
            .env("NO_PROXY", "127.0.0.1")
            .env("RAYON_NUM_THREADS", "1")
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        (output.status.code(), message)
    }
}

/// Sends a signal, such as `INT` or `TERM`, to a command that a test has spawned.
pub fn send_signal(child: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", child.id());
    assert_success(Command::new("sh").args(["-c", &kill]).output().unwrap());
}
