//! A run gives the same bytes however it is threaded, stopped, damaged or moved.

mod changes;
mod checkpoints;
mod interruptions;
mod kills;
mod no_data_loss;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

/// Everything that outlives a step: optimizers, schedules, the place in a task file, a moving
/// baseline, a pool, and a league with an exploiter whose sides take turns.
const EVERY_FEATURE: &str = r#"
[models.tiny]
init = { layers = 1, hidden = 16, heads = 2, context = 64 }

[policies.first]
model = "tiny"
rank = 2
lr = "0.05 * 0.2 ** (step / steps)"
entropy = "ramp(0.1, 0.01, step / 8)"
warm_up = { steps = 3, lr = 0.02 }

[policies.second]
model = "tiny"
train = "full"
lr = 0.01
kl = 0.05

[policies.hunter]
model = "tiny"
rank = 2
lr = 0.05

[roles.writer]
policy = "first"
max_tokens = 4
examples = { file = "tasks.jsonl", prompt = "{{ task.topic }}", reply = "abc", batch = 2 }

[roles.critic]
policy = "second"
max_tokens = 4
advantage = [{ by = ["role"], baseline = "moving", scale = "none" }]

[tasks]
file = "tasks.jsonl"
draw.mark = ["!", "?"]

[pools.said]
size = 7

[[turns]]
role = "writer"
prompt = "{{ task.topic }}{{ task.mark }}{{ pick(pools.said) or '' }}"
samples = 3
let.letters = "findall(writer, '[a-z]') | length"
reward = "letters"
add.said = "writer if letters else none"

[[turns]]
role = "critic"
prompt = "{{ writer }}"
let.capitals = "findall(critic, '[A-Z]') | length"
reward = "capitals"

[metrics]
letters = "mean(letters)"

[league]
sides = { red = ["writer"], blue = ["critic"] }
payoff = "mean(letters) - mean(capitals)"
range = [-4, 4]
snapshot_every = 4
opponents = { latest = 1, pfsp = 1, nash = 1 }
cross_play = 1
pool = 3
alternate = { every = 3, until.red = "letters > 1", window = 2 }
exploiters.hunt = { side = "red", policy = "hunter", every = 5, share = 0.3 }

[evals.again]
every = 5
episodes = 2

[train]
steps = 14
tasks_per_step = 4
checkpoint_every = 2

[log]
tokens = true
"#;

const TASKS: &str = r#"{"topic": "sea"}
{"topic": "sky"}
{"topic": "sand"}
{"topic": "salt"}
{"topic": "sun"}
"#;

/// What a run says when it restores a checkpoint.
const RESUMING: &str = "Resuming after step";

fn dir_with_everything() -> TestDir {
    let dir = TestDir::new(EVERY_FEATURE);
    dir.write("tasks.jsonl", TASKS);
    dir
}

fn export_args<'a>(run: &'a str, out: &'a str) -> [&'a str; 7] {
    ["export", run, "--policy", "first", "--merge", "--out", out]
}

/// The steps that have a checkpoint.
fn checkpoints(run: &Path) -> Vec<u64> {
    let names = entry_names(&run.join("checkpoints"), "step-");
    names
        .iter()
        .map(|name| name[5..].parse().unwrap())
        .collect()
}

/// The files that must be reproducible: the logs without their timings, the snapshots and the last
/// checkpoint.
fn reproducible_files(run: &Path) -> BTreeMap<String, Vec<u8>> {
    let last = format!("checkpoints/step-{:06}/", checkpoints(run).last().unwrap());
    let mut files = read_tree(run);
    files.retain(|name, _| {
        let saved = name.starts_with(&last) || name.starts_with("checkpoints/snapshots/");
        let log = name.ends_with(".jsonl") && !name.contains('/');
        log || saved && !name.ends_with("SHA256SUMS")
    });
    let mut metrics = String::new();
    for line in str::from_utf8(&files["metrics.jsonl"]).unwrap().lines() {
        let mut step: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        step.retain(|key, _| !key.ends_with("_seconds") && !key.ends_with("_per_second"));
        metrics += &format!("{}\n", Value::Object(step));
    }
    files.insert("metrics.jsonl".to_owned(), metrics.into());
    // The length of the metrics depends on the digits of their clock readings.
    let state = files.get_mut(&format!("{last}state.json")).unwrap();
    let mut record: Value = serde_json::from_slice(state).unwrap();
    record["training"]["logs"][2].take();
    *state = record.to_string().into();
    files
}

#[track_caller]
fn assert_same(dir: &TestDir, run: &str, expected: &str) {
    let [found, expected] = [run, expected].map(|run| reproducible_files(&dir.path(run)));
    let all: BTreeSet<_> = found.keys().chain(expected.keys()).collect();
    let differing: Vec<_> = all
        .into_iter()
        .filter(|name| found.get(*name) != expected.get(*name))
        .collect();
    assert!(differing.is_empty(), "{run} differs in {differing:?}");
    let leftovers = entry_names(&dir.path(run).join("checkpoints"), ".");
    assert!(leftovers.is_empty(), "{run} still has {leftovers:?}");
}

/// A run in the background, which a failing test does not leave behind.
struct Running(Child);

impl Running {
    /// Waits until `seen` holds. False if the run ends first.
    fn wait_for(&mut self, mut seen: impl FnMut() -> bool) -> bool {
        while !seen() {
            if self.0.try_wait().unwrap().is_some() {
                return false;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        true
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_thread_count_changes_no_byte() {
    let dir = dir_with_everything();
    // Wide enough for the arithmetic to be shared out.
    let settings = ["models.tiny.init.hidden=128", "train.steps=5"];
    for threads in ["1", "2", "5"] {
        let mut command = dir.command(&resume_args(threads, &settings));
        assert_success(command.env("RAYON_NUM_THREADS", threads).output().unwrap());
        assert_same(&dir, threads, "1");
    }
}

#[test]
fn three_sides_resume_to_the_same_bytes() {
    let third_side = "[roles.judge]\npolicy = 'second'\nmax_tokens = 2\n\
        [[turns]]\nrole = 'judge'\nprompt = '{{ critic }}'\nsamples = 2\nreward = 'judge | length'\n";
    let dir = dir_with_everything();
    dir.write("scenario.toml", &format!("{EVERY_FEATURE}{third_side}"));
    for (name, payoff) in [
        ("teams", "league.teams.allies=['red', 'green']"),
        (
            "rivals",
            "league.payoff={ red = 'mean(letters)', blue = 'mean(capitals)', green = '-mean(letters)' }",
        ),
    ] {
        let settings = [
            "league.sides.green=['judge']",
            "league.fixed.mute.judge.script=''",
            "league.snapshot_every=2",
            "train={ steps = 8, tasks_per_step = 4, checkpoint_every = 5 }",
            payoff,
        ];
        let unbroken = format!("{name}-unbroken");
        dir.ok(&resume_args(&unbroken, &settings));
        copy_dir(&dir.path(&unbroken), &dir.path(name));
        fs::remove_dir_all(dir.path(&format!("{name}/checkpoints/step-000008"))).unwrap();
        let said = dir.stderr_of(&resume_args(name, &settings));
        assert_contains(&said, &[&format!("{RESUMING} 5")]);
        assert_same(&dir, name, &unbroken);
    }
}
