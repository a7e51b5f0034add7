//! End-to-end tests through the binary, on tiny models and with no network.

mod bad_input;
mod commands;
mod credit;
mod endpoints;
mod eval;
mod formats;
mod games;
mod input;
mod league;
mod learning;
mod load;
mod losses;
mod methods;
mod models;
mod newcomer;
mod overlap;
mod payoffs;
mod properties;
mod resume;
mod rewards;
mod sharing;
mod staleness;
mod tools;
mod workers;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// Two roles on a tiny random model: a writer who earns by small letters, and a critic who reads the
/// writer and earns by capitals. Tests change it with `--set`.
const DUET: &str = r#"
[models.tiny]
init = { layers = 1, hidden = 32, heads = 2, context = 96 }

[policies]
first = { model = "tiny", lr = 0.02 }
second = { model = "tiny", lr = 0.02 }

[roles]
writer = { policy = "first", max_tokens = 6 }
critic = { policy = "second", max_tokens = 6 }

[tasks.draw]
topic = ["sea", "sky"]

[[turns]]
role = "writer"
prompt = "{{ task.topic }}"
samples = 4
let.letters = "findall(writer, '[a-z]') | length"
reward = "letters"

[[turns]]
role = "critic"
prompt = "{{ writer }}"
samples = 3
let.capitals = "findall(critic, '[A-Z]') | length"
reward = "capitals"

[metrics]
letters = "mean(letters)"
capitals = "mean(capitals)"

[train]
steps = 3
tasks_per_step = 4

[log]
tokens = true
"#;

/// A scratch folder in which the binary runs.
struct Desk(tempfile::TempDir);

impl Desk {
    /// With `scenario` as `scenario.toml`.
    fn new(scenario: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("scenario.toml", scenario);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// The status and the message of a command that gets 2 GiB of memory and 30 s of a processor.
    fn capped(&self, arguments: &[&str]) -> (Option<i32>, String) {
        let script = r#"ulimit -c 0; ulimit -v 2097152; ulimit -t 30; exec "$@""#;
        let mut command = Command::new("sh");
        command
            .args(["-c", script, "sh", env!("CARGO_BIN_EXE_coevo")])
            .args(arguments);
        command
            .current_dir(self.path(""))
            .env("NO_PROXY", "127.0.0.1");
        let output = command.env("RAYON_NUM_THREADS", "1").output().unwrap();
        (
            output.status.code(),
            String::from_utf8_lossy(&output.stderr).into_owned(),
        )
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_coevo"));
        command.args(arguments).current_dir(self.0.path());
        command
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", self.path("hub"))
            .env("NO_COLOR", "1");
        command
    }

    /// Runs a command with `typed` as its standard input.
    fn typing(&self, arguments: &[&str], typed: &str) -> Output {
        let mut command = self.command(arguments);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(typed.as_bytes())
            .unwrap();
        child.wait_with_output().unwrap()
    }

    /// What a command that must succeed prints.
    fn ok(&self, arguments: &[&str]) -> String {
        succeeded(self.command(arguments).output().unwrap())
    }

    /// The message of a command that must stop with `status`.
    fn fails(&self, status: i32, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{arguments:?}: {message}"
        );
        message
    }

    fn run(&self, out: &str, settings: &[&str]) -> Run {
        let mut arguments = vec!["run", "scenario.toml", "--device", "cpu", "--out", out];
        arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
        self.ok(&arguments);
        self.open(out)
    }

    fn open(&self, out: &str) -> Run {
        let lines = |file: &str| {
            let text = String::from_utf8(self.read(&format!("{out}/{file}"))).unwrap();
            text.lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect()
        };
        Run {
            folder: self.path(out),
            metrics: lines("metrics.jsonl"),
            turns: lines("turns.jsonl"),
        }
    }
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "`{word}` is not in: {message}");
    }
}

fn succeeded(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

struct Run {
    folder: PathBuf,
    metrics: Vec<Value>,
    turns: Vec<Value>,
}

impl Run {
    /// A figure at each step that has it.
    fn series(&self, name: &str) -> Vec<f64> {
        self.metrics
            .iter()
            .filter_map(|step| step[name].as_f64())
            .collect()
    }

    /// The bytes of a policy's weights in a folder under `checkpoints/`.
    fn weights(&self, saved: &str, policy: &str) -> Vec<u8> {
        std::fs::read(
            self.folder
                .join(format!("checkpoints/{saved}/{policy}.safetensors")),
        )
        .unwrap()
    }

    /// Whether the policy's weights after step 3 differ from its first.
    fn moved(&self, policy: &str) -> bool {
        self.weights("snapshots/step-000000", policy) != self.weights("step-000003", policy)
    }
}

/// One of the tiny Hugging Face model folders that the backbone's tests use.
fn reference(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("backbone/tests/reference")
        .join(name);
    Value::from(folder.to_str().unwrap()).to_string()
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
