//! Which calls, requests and training steps run at the same time.
//!
//! Overlap is shown by rendezvous and never by the clock: one call is answered only once another has
//! been made, so that a run without the overlap times out.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::support::http::{Request, chat_reply, spawn_server};
use crate::support::*;

/// An episode samples, calls a function, asks a server, samples again, calls again, and calls for its
/// reward. Each call and request is a gate, named by its step, its task and its place: `1-0-1` to `1-0-4`.
const GATED: &str = r#"
models.tiny.init = { layers = 1, hidden = 16, heads = 2 }
models.far = { endpoint = "URL", source = "any", concurrency = 8, timeout = 120, retries = 0 }
policies.near = { model = "tiny", lr = 0.02 }
policies.far = { model = "far", train = "frozen" }
roles.writer = { policy = "near", max_tokens = 2 }
roles.judge.policy = "far"
roles.critic = { policy = "near", max_tokens = 2, advantage = [{ by = ["role"] }] }
functions.gate = { command = ["sh", "gate.sh"], processes = 8, timeout = 120 }
tasks.file = "tasks.jsonl"
train = { steps = 5, tasks_per_step = 2 }

[[turns]]
role = "writer"
prompt = "{{ task.n }}"
let.opened = "gate(step, task.n, 1)"

[[turns]]
role = "judge"
prompt = "{{ step }}-{{ task.n }}-{{ opened + 1 }}"

[[turns]]
role = "critic"
prompt = "{{ judge }}"
let.closed = "gate(step, task.n, 3)"
reward = "gate(step, task.n, 4) * task.n"
"#;

/// A gate that is reached makes a file of its name. It opens once the file that `NAME.waits` names is
/// there, if it names one.
const GATE: &str = r#"
while IFS='[,]' read -r _ step task place; do
    name=$step-$task-$place
    : > "$name"
    if [ -e "$name.breaks" ]; then echo "gate $name broke" >&2; exit 1; fi
    while [ -e "$name.waits" ] && ! [ -e "$(cat "$name.waits")" ]; do sleep 0.01; done
    echo 1
done
"#;

/// The same gate for a request, whose prompt is the gate's name.
fn serve_gate(folder: &Path, mut stream: &TcpStream) -> Option<()> {
    let gate = folder.join(Request::read(stream)?.prompt());
    std::fs::write(&gate, "").ok()?;
    let awaited = || std::fs::read_to_string(gate.with_extension("waits"));
    while awaited().is_ok_and(|awaited| !folder.join(awaited).exists()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    stream.write_all(chat_reply("open")?.as_bytes()).ok()
}

/// A folder with the gated scenario, and its own server on loopback.
struct Gates(TestDir);

impl Gates {
    /// In each pair of `waits`, the gate named first stays shut until the file named second exists.
    fn new(waits: &[(&str, &str)]) -> Self {
        let dir = TestDir::new("");
        let folder = dir.path("");
        let address = spawn_server(move |stream| serve_gate(&folder, &stream));
        dir.write(
            "scenario.toml",
            &GATED.replace("URL", &format!("{address}/v1")),
        );
        dir.write("gate.sh", GATE);
        dir.write("tasks.jsonl", "{\"n\": 0}\n{\"n\": 1}\n");
        for (gate, awaited) in waits {
            dir.write(&format!("{gate}.waits"), awaited);
        }
        Self(dir)
    }

    fn command(&self, settings: &[&str]) -> Command {
        let mut command = self.0.command(&resume_args("run", settings));
        command.env("NO_PROXY", "127.0.0.1");
        command
    }

    fn reached(&self, gate: &str) -> bool {
        self.0.path(gate).exists()
    }

    /// Checks that the run gets to its end, and has each of its turns once.
    fn assert_completes(&self, settings: &[&str]) -> RunLogs {
        assert_success(self.command(settings).output().unwrap());
        self.assert_has_steps(5)
    }

    #[track_caller]
    fn assert_has_steps(&self, last: u64) -> RunLogs {
        let run = self.0.open("run");
        assert_eq!(
            run.series("step"),
            Vec::from_iter((1..=last).map(|step| step as f64))
        );
        let found = run
            .turns
            .iter()
            .map(|turn| json!([turn["step"], turn["episode"], turn["node"]]));
        let expected = (0..last * 6).map(|turn| json!([turn / 6 + 1, turn / 3 % 2, turn % 3]));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        assert!(
            run.folder
                .join(format!("checkpoints/step-{last:06}"))
                .is_dir()
        );
        run
    }

    /// Checks that the run times out at a gate.
    #[track_caller]
    fn assert_stuck(&self, settings: &[&str]) {
        let brief = ["functions.gate.timeout=2", "models.far.timeout=2"];
        let output = self.command(&[settings, &brief].concat()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(message.contains("no answer"), "{message}");
    }
}

#[test]
fn calls_overlap_with_calls_and_requests_with_requests() {
    for (one, other, single) in [
        ("1-0-1", "1-1-1", "functions.gate.processes=1"),
        ("1-0-2", "1-1-2", "models.far.concurrency=1"),
    ] {
        let waits = [(one, other), (other, one)];
        Gates::new(&waits).assert_completes(&[]);
        Gates::new(&waits).assert_completes(&["train.max_staleness=1"]);
        Gates::new(&waits).assert_stuck(&[single]);
    }
}

#[test]
fn a_call_overlaps_with_another_episodes_request() {
    for staleness in ["train.max_staleness=0", "train.max_staleness=1"] {
        Gates::new(&[("1-0-1", "1-1-2")]).assert_completes(&[staleness]);
    }
}

#[test]
fn a_straggler_does_not_hold_up_other_episodes_sampling() {
    for straggler in ["1-0-1", "1-0-2"] {
        let waits = [(straggler, "1-1-3")];
        Gates::new(&waits).assert_completes(&["train.max_staleness=1"]);
        Gates::new(&waits).assert_completes(&[]);
    }
}

#[test]
fn a_straggler_does_not_hold_up_the_calls_for_other_episodes_rewards() {
    for staleness in ["train.max_staleness=0", "train.max_staleness=1"] {
        let settings = [staleness, "functions.gate.timeout=20"];
        Gates::new(&[("1-0-1", "1-1-4")]).assert_completes(&settings);
    }
}

#[test]
fn a_straggler_changes_no_result() {
    let straggling = Gates::new(&[("2-0-1", "2-1-4"), ("3-1-2", "3-0-4")]);
    let prompt = Gates::new(&[]);
    let [late, early] = [&straggling, &prompt].map(|gates| gates.assert_completes(&[]));
    assert_eq!(late.turns, early.turns);
}

#[test]
fn a_straggler_lets_the_next_steps_be_played() {
    for straggler in ["2-0-1", "2-0-2", "2-0-4"] {
        Gates::new(&[(straggler, "3-0-4")]).assert_completes(&["train.max_staleness=1"]);
        Gates::new(&[(straggler, "4-0-4")]).assert_completes(&["train.max_staleness=2"]);
    }
}

#[test]
fn no_step_begins_beyond_the_bound() {
    for (gate, settings) in [
        ("3-0-1", &[][..]),
        ("4-0-1", &["train.max_staleness=1"]),
        ("4-0-1", &["train.max_staleness=2", "train.replay=1"]),
    ] {
        Gates::new(&[("2-0-4", gate)]).assert_stuck(settings);
    }
}

#[test]
fn a_step_is_trained_and_saved_while_the_next_ones_call_waits() {
    let waits = [("1-0-3", "2-0-1"), ("2-0-1", "run/checkpoints/step-000001")];
    let run = Gates::new(&waits).assert_completes(&[
        "train.max_staleness=1",
        "train.checkpoint_every=1",
        "train.keep_checkpoints=9",
    ]);
    // Step 2's last turn was drawn after the update, by the weights from before it.
    assert_eq!(run.versions(), [0, 0, 1, 2, 3]);
}

#[test]
fn an_error_in_a_step_that_runs_ahead_leaves_the_earlier_ones_saved() {
    // Step 3 fails while step 1 is still being played.
    let gates = Gates::new(&[("1-0-3", "3-0-1")]);
    let settings = ["train.max_staleness=2"];
    gates.0.write("3-0-1.breaks", "");
    let output = gates.command(&settings).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(message.contains("gate 3-0-1 broke"), "{message}");
    gates.assert_has_steps(2);
    std::fs::remove_file(gates.0.path("3-0-1.breaks")).unwrap();
    assert_eq!(
        gates.assert_completes(&settings).versions(),
        [0, 0, 0, 1, 2]
    );
}

#[test]
fn a_stopped_run_loses_and_doubles_no_step() {
    for (signal, saved) in [("INT", true), ("KILL", false)] {
        let gates = Gates::new(&[("3-0-1", "released")]);
        let settings = ["train.max_staleness=1"];
        let mut command = gates.command(&settings);
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // Step 4 begins when step 2 has ended, and is played to its end while step 3 waits.
        while !gates.reached("4-0-4") {
            assert!(child.try_wait().unwrap().is_none(), "it ended first");
            std::thread::sleep(Duration::from_millis(10));
        }
        send_signal(&child, signal);
        assert_eq!(child.wait().unwrap().code(), saved.then_some(130));
        if saved {
            gates.assert_has_steps(2);
        }
        gates.0.write("released", "");
        // The steps that were under way meet the weights that they had before.
        assert_eq!(
            gates.assert_completes(&settings).versions(),
            [0, 0, 1, 2, 3]
        );
    }
}
