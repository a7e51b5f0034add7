//! Signals and failures end a run with their cause, and leave it resumable and childless.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// A function that has a child of its own. Asked about step 3, it does what the file `fault` says.
const GRADER: &str = r#"
(sleep 300; echo outlived >&3) > /dev/null 2>&1 &
while read -r arguments; do
    if [ "$arguments" = "[3]" ] && [ -e fault ]; then . ./fault; fi
    echo 1
done
"#;
const HOLD: &str = ": > held; sleep 300";

/// A folder with the grader, and with an uninterrupted run in `whole` to compare against.
fn dir_with_grader() -> TestDir {
    let scenario = WRITER_AND_CRITIC
        .replace("reward = \"letters\"", "reward = \"letters * grade(step)\"")
        .replace("steps = 3", "steps = 5");
    let function = "[functions.grade]\ncommand = ['sh', 'grade.sh']\ntimeout = 600";
    let dir = TestDir::new(&format!("{scenario}\n{function}"));
    dir.write("grade.sh", GRADER);
    assert_eq!(start(&dir, "", &resume_args("whole", &[])).end().0, Some(0));
    dir
}

/// Starts a run from a shell, after `setup`. All of its descendants inherit its standard output as
/// descriptor 3, so that pipe ends only when the last of them does.
fn start(dir: &TestDir, setup: &str, arguments: &[&str]) -> Running {
    // The tests may themselves run under `nohup`.
    let mut command = Command::new("env");
    command
        .args(["--default-signal=HUP", "sh"])
        .args(["-c", &format!("{setup}\nexec \"$@\" 3>&1"), "sh"])
        .arg(env!("CARGO_BIN_EXE_coevo"))
        .args(arguments)
        .current_dir(dir.path(""))
        .envs([("NO_COLOR", "1"), ("NO_PROXY", "127.0.0.1")])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Running(command.spawn().unwrap())
}

impl Running {
    fn signal(&self, name: &str) {
        send_signal(&self.0, name);
    }

    /// Its status and its message, once it and all its descendants have gone.
    fn end(mut self) -> (Option<i32>, String) {
        let message = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        let output = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        assert!(!output.contains("outlived"), "a child was left: {message}");
        (self.0.wait().unwrap().code(), message)
    }

    #[track_caller]
    fn assert_ends(self, status: i32, words: &[&str]) {
        let (code, message) = self.end();
        assert_eq!(code, Some(status), "{message}");
        assert_contains(&message, words);
    }
}

/// The run stands at step 2, which is no multiple of `checkpoint_every`, and goes on from there.
#[track_caller]
fn assert_resumes_after_step_2(dir: &TestDir, out: &str, settings: &[&str]) {
    let run = dir.open(out);
    assert_eq!(run.series("step"), [1.0, 2.0]);
    assert_eq!(run.turns.last().unwrap()["step"], 2);
    assert_eq!(checkpoints(&run.folder), [0, 2]);
    assert!(run.folder.join("report.html").is_file());
    let _ = fs::remove_file(dir.path("fault"));
    start(dir, "", &resume_args(out, settings)).assert_ends(0, &[&format!("{RESUMING} 2")]);
    assert_same(dir, out, "whole");
}

/// A run that waits for its function in the middle of step 3.
fn start_and_hold_at_step_3(dir: &TestDir, out: &str) -> Running {
    dir.write("fault", HOLD);
    let mut running = start(dir, "", &resume_args(out, &[]));
    assert!(running.wait_for(|| fs::remove_file(dir.path("held")).is_ok()));
    running
}

#[test]
fn a_signal_saves_the_last_complete_step() {
    let dir = dir_with_grader();
    for signal in ["INT", "TERM", "HUP"] {
        let running = start_and_hold_at_step_3(&dir, signal);
        running.signal(signal);
        running.assert_ends(130, &["step 2 is saved", "--resume"]);
        assert_resumes_after_step_2(&dir, signal, &[]);
    }
}

/// A run that missed the signal would finish its steps, and exit with 0.
#[test]
fn a_hangup_that_is_ignored_stays_ignored() {
    let dir = dir_with_grader();
    dir.write("fault", ": > held; until [ -e sent ]; do sleep 0.05; done");
    let mut running = start(&dir, "trap '' HUP", &resume_args("run", &[]));
    assert!(running.wait_for(|| dir.path("held").exists()));
    running.signal("HUP");
    dir.write("sent", "");
    running.assert_ends(0, &[]);
}

#[test]
fn a_signal_is_heard_while_a_step_is_scored() {
    // Scoring all of these would take hours, and never waits.
    let dir = TestDir::new(
        r#"
        roles.a.script = "x"
        turns = [{ role = "a", samples = 1000, reward = "range(100000) | map('abs') | sum" }]
        train = { steps = 1, tasks_per_step = 100 }
        "#,
    );
    let mut running = start(&dir, "ulimit -t 60", &resume_args("run", &[]));
    assert!(running.wait_for(|| dir.path("run/checkpoints/step-000000").exists()));
    std::thread::sleep(std::time::Duration::from_secs(3));
    running.signal("TERM");
    running.assert_ends(130, &["step 0 is saved"]);
}

#[test]
fn a_limit_on_the_size_of_files_is_named() {
    let dir = dir_with_everything();
    start(&dir, "ulimit -f 16", &resume_args("run", &[]))
        .assert_ends(1, &["cannot write", "too large"]);
}

#[test]
fn a_signal_reaches_a_run_that_never_waits() {
    let scripted = "roles.a.script = 'x'\n[[turns]]\nrole = 'a'\nreward = 1";
    let roleless = "metrics.one = 'mean(one)'\n[[turns]]\nlet.one = 1";
    for (scenario, steps) in [
        (WRITER_AND_CRITIC, 5000),
        (scripted, 100_000),
        (roleless, 100_000),
    ] {
        let dir = TestDir::new(scenario);
        let steps = format!("train.steps={steps}");
        let settings = [&steps, "train.checkpoint_every=1000000"];
        let mut running = start(&dir, "", &resume_args("run", &settings));
        let logged = || fs::metadata(dir.path("run/metrics.jsonl")).is_ok_and(|m| m.len() > 0);
        assert!(running.wait_for(logged), "{}", running.end().1);
        running.signal("INT");
        running.assert_ends(130, &["is saved"]);
        let run = dir.open("run");
        let saved = *checkpoints(&run.folder).last().unwrap();
        assert_eq!(run.metrics.last().unwrap()["step"], saved);
    }
}

#[test]
fn a_signal_during_the_warm_up_leaves_a_run_that_starts_again() {
    let dir = dir_with_everything();
    let settings = ["policies.first.warm_up.steps=1000000"];
    for _ in 0..2 {
        let mut running = start(&dir, "", &resume_args("run", &settings));
        let mut message = BufReader::new(running.0.stderr.take().unwrap());
        let mut line = String::new();
        message.read_line(&mut line).unwrap();
        assert_contains(&line, &["Writing to run"]);
        running.signal("TERM");
        message.read_to_string(&mut line).unwrap();
        assert_contains(&line, &["before its first step"]);
        assert_eq!(running.0.wait().unwrap().code(), Some(130));
    }
}

#[test]
fn a_second_writer_is_refused() {
    let dir = dir_with_grader();
    let first = start_and_hold_at_step_3(&dir, "run");
    let before = read_tree(&dir.path("run"));
    for arguments in [&resume_args("run", &[])[..], &["run", "run", "--resume"]] {
        start(&dir, "", arguments).assert_ends(2, &["another process is writing"]);
    }
    let afresh = ["run", "scenario.toml", "--out", "run"];
    start(&dir, "", &afresh).assert_ends(2, &["already exists"]);
    assert!(read_tree(&dir.path("run")) == before);
    // Readers need no lock.
    dir.ok(&["report", "run"]);
    dir.ok(&export_args("run", "model"));
    first.signal("TERM");
    first.assert_ends(130, &[]);
    assert_resumes_after_step_2(&dir, "run", &[]);
}

#[test]
fn a_function_that_dies_or_hangs_ends_the_run_with_its_cause() {
    let dir = dir_with_grader();
    dir.write("fault", "echo 'KeyError: answer' >&2; exit 1");
    let words = ["function `grade`", "without an answer", "KeyError: answer"];
    start(&dir, "", &resume_args("dead", &[])).assert_ends(1, &words);

    // Only now is the time-out short, so that no step that should succeed has to beat it.
    copy_dir(&dir.path("dead"), &dir.path("hung"));
    dir.write("fault", HOLD);
    start(
        &dir,
        "",
        &resume_args("hung", &["functions.grade.timeout=0.1"]),
    )
    .assert_ends(1, &["function `grade`", "gave no answer"]);
    assert_resumes_after_step_2(&dir, "dead", &[]);
    assert_resumes_after_step_2(&dir, "hung", &[]);
}

/// Answers chat completions until `done`, and refuses those of step 3 unless `mended`.
fn serve(listener: &TcpListener, mended: &AtomicBool, done: &AtomicBool) {
    for stream in listener.incoming() {
        if done.load(Ordering::SeqCst) {
            return;
        }
        let mut stream = BufReader::new(stream.unwrap());
        let head = stream.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| {
            let line = line.to_lowercase();
            line.strip_prefix("content-length: ")?.parse().ok()
        });
        let body = std::io::read_to_string(stream.by_ref().take(length.unwrap_or(0)));
        let refuse = body.is_ok_and(|b| b.contains("step 3")) && !mended.load(Ordering::SeqCst);
        let (status, body) = match refuse {
            true => ("503 Service Unavailable", "overloaded"),
            false => ("200 OK", r#"{"choices": [{"message": {"content": "OK"}}]}"#),
        };
        let length = body.len();
        let _ = write!(
            stream.get_mut(),
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        );
    }
}

#[test]
fn an_endpoint_that_fails_or_stalls_ends_the_run_with_its_cause() {
    static MENDED: AtomicBool = AtomicBool::new(true);
    static DONE: AtomicBool = AtomicBool::new(false);
    let [server, silent] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [address, silent_address] = [&server, &silent].map(|l| l.local_addr().unwrap());
    let server = std::thread::spawn(move || serve(&server, &MENDED, &DONE));
    let dir = TestDir::new(&format!(
        r#"
        models.tiny.init = {{ layers = 1, hidden = 16, heads = 2, context = 64 }}
        models.far = {{ endpoint = "http://{address}/v1", source = "judge", retries = 0 }}
        policies = {{ near.model = "tiny", far = {{ model = "far", train = "frozen" }} }}
        roles = {{ judge.policy = "far", writer = {{ policy = "near", max_tokens = 6 }} }}
        functions.grade.command = ["sh", "grade.sh"]
        train = {{ steps = 4, tasks_per_step = 1 }}

        [[turns]]
        role = "judge"
        prompt = "step {{{{ step }}}}"

        [[turns]]
        role = "writer"
        prompt = "{{{{ judge }}}}"
        samples = 4
        reward = "grade(step) * (findall(writer, '[a-z]') | length)"
        "#
    ));
    dir.write("grade.sh", GRADER);
    start(&dir, "", &resume_args("whole", &[])).assert_ends(0, &[]);

    MENDED.store(false, Ordering::SeqCst);
    start(&dir, "", &resume_args("run", &[])).assert_ends(1, &["503", "overloaded"]);
    let stalled = format!("models.far.endpoint=http://{silent_address}/v1");
    start(
        &dir,
        "",
        &resume_args("run", &[&stalled, "models.far.timeout=0.1"]),
    )
    .assert_ends(1, &[&silent_address.to_string(), "no answer within"]);
    MENDED.store(true, Ordering::SeqCst);
    assert_resumes_after_step_2(&dir, "run", &[]);

    DONE.store(true, Ordering::SeqCst);
    std::net::TcpStream::connect(address).unwrap();
    server.join().unwrap();
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn a_write_that_fails_ends_the_run_with_its_cause() {
    let dir = dir_with_grader();
    let size = |file: &str| dir.read(&format!("whole/{file}")).len();
    let weights = size("checkpoints/step-000005/first.safetensors");
    let optimizer = size("checkpoints/step-000005/optimizers/first.safetensors");
    let turns = size("turns.jsonl");
    assert!(optimizer < turns / 2, "the log must fill up first");
    for (limit, file, saved) in [
        (0, "scenario.toml", &[][..]),
        (weights / 2, "first.safetensors", &[]),
        ((weights + optimizer) / 2, "cannot write", &[0]),
        (turns / 2, "turns.jsonl", &[0, 2]),
    ] {
        let out = format!("limit-{limit}");
        let blocks = limit / 512;
        let setup = format!("trap '' XFSZ; ulimit -f {blocks}");
        start(&dir, &setup, &resume_args(&out, &[]))
            .assert_ends(1, &["cannot write", file, "File too large"]);
        assert_eq!(checkpoints(&dir.path(&out)), saved, "{file}");
        start(&dir, "", &resume_args(&out, &[])).assert_ends(0, &[]);
        assert_same(&dir, &out, "whole");
    }
}

#[test]
fn what_is_not_finite_never_reaches_the_weights() {
    // The critic's policy is updated second, so the failed step has already moved the writer's.
    for (setting, cause) in [
        (
            "roles.critic.advantage=[{ weight = '1e300 if step == 3 else 1' }]",
            "the gradient is not finite",
        ),
        (
            "policies.second.lr=1e300 if step == 3 else 0.02",
            "the update is not finite",
        ),
    ] {
        let dir = TestDir::new(WRITER_AND_CRITIC);
        dir.run("whole", &[setting, "train.steps=2"]);
        for _ in 0..2 {
            let message = dir.fails(1, &resume_args("run", &[setting]));
            assert_contains(&message, &["policy `second`", cause]);
            assert_same(&dir, "run", "whole");
        }
    }
}
