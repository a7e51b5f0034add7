//! Signals and failures end a run with their cause, and leave it resumable and childless.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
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

/// With the run `whole`, which nothing stopped.
fn desk_with_grader() -> Desk {
    let scenario = DUET
        .replace("reward = \"letters\"", "reward = \"letters * grade(step)\"")
        .replace("steps = 3", "steps = 5");
    let function = "[functions.grade]\ncommand = ['sh', 'grade.sh']\ntimeout = 600";
    let desk = Desk::new(&format!("{scenario}\n{function}"));
    desk.write("grade.sh", GRADER);
    assert_eq!(start(&desk, "", &resuming("whole", &[])).end().0, Some(0));
    desk
}

/// Starts a run from a shell, after `setup`. All of its descendants inherit its standard output as
/// descriptor 3, so that pipe ends only when the last of them does.
fn start(desk: &Desk, setup: &str, arguments: &[&str]) -> Running {
    // The tests may themselves run under `nohup`.
    let mut command = Command::new("env");
    command
        .args(["--default-signal=HUP", "sh"])
        .args(["-c", &format!("{setup}\nexec \"$@\" 3>&1"), "sh"])
        .arg(env!("CARGO_BIN_EXE_coevo"))
        .args(arguments)
        .current_dir(desk.path(""))
        .envs([("NO_COLOR", "1"), ("NO_PROXY", "127.0.0.1")])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Running(command.spawn().unwrap())
}

impl Running {
    fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.0.id());
        succeeded(Command::new("sh").args(["-c", &kill]).output().unwrap());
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
        assert_says(&message, words);
    }
}

/// The run stands at step 2, which is no multiple of `checkpoint_every`, and goes on from there.
#[track_caller]
fn assert_resumes_after_step_2(desk: &Desk, out: &str, settings: &[&str]) {
    let run = desk.open(out);
    assert_eq!(run.series("step"), [1.0, 2.0]);
    assert_eq!(run.turns.last().unwrap()["step"], 2);
    assert_eq!(checkpoints(&run.folder), [0, 2]);
    assert!(run.folder.join("report.html").is_file());
    let _ = fs::remove_file(desk.path("fault"));
    start(desk, "", &resuming(out, settings)).assert_ends(0, &[&format!("{RESUMING} 2")]);
    assert_same(desk, out, "whole");
}

/// A run that waits for its function in the middle of step 3.
fn held(desk: &Desk, out: &str) -> Running {
    desk.write("fault", HOLD);
    let mut running = start(desk, "", &resuming(out, &[]));
    assert!(running.reaches(|| fs::remove_file(desk.path("held")).is_ok()));
    running
}

#[test]
fn a_signal_saves_the_last_complete_step() {
    let desk = desk_with_grader();
    for signal in ["INT", "TERM", "HUP"] {
        let running = held(&desk, signal);
        running.signal(signal);
        running.assert_ends(130, &["step 2 is saved", "--resume"]);
        assert_resumes_after_step_2(&desk, signal, &[]);
    }
}

/// A run that missed the signal would finish its steps, and exit with 0.
#[test]
fn a_hangup_that_is_ignored_stays_ignored() {
    let desk = desk_with_grader();
    desk.write("fault", ": > held; until [ -e sent ]; do sleep 0.05; done");
    let mut running = start(&desk, "trap '' HUP", &resuming("run", &[]));
    assert!(running.reaches(|| desk.path("held").exists()));
    running.signal("HUP");
    desk.write("sent", "");
    running.assert_ends(0, &[]);
}

#[test]
fn a_signal_is_heard_while_a_step_is_scored() {
    // Scoring all of these would take hours, and never waits.
    let desk = Desk::new(
        r#"
        roles.a.script = "x"
        turns = [{ role = "a", samples = 1000, reward = "range(100000) | map('abs') | sum" }]
        train = { steps = 1, tasks_per_step = 100 }
        "#,
    );
    let mut running = start(&desk, "ulimit -t 60", &resuming("run", &[]));
    assert!(running.reaches(|| desk.path("run/checkpoints/step-000000").exists()));
    std::thread::sleep(std::time::Duration::from_secs(3));
    running.signal("TERM");
    running.assert_ends(130, &["step 0 is saved"]);
}

#[test]
fn a_limit_on_the_size_of_files_is_named() {
    let desk = desk_with_everything();
    start(&desk, "ulimit -f 16", &resuming("run", &[]))
        .assert_ends(1, &["cannot write", "too large"]);
}

#[test]
fn a_signal_reaches_a_run_that_never_waits() {
    let scripted = "roles.a.script = 'x'\n[[turns]]\nrole = 'a'\nreward = 1";
    let roleless = "metrics.one = 'mean(one)'\n[[turns]]\nlet.one = 1";
    for (scenario, steps) in [(DUET, 5000), (scripted, 100_000), (roleless, 100_000)] {
        let desk = Desk::new(scenario);
        let steps = format!("train.steps={steps}");
        let settings = [&steps, "train.checkpoint_every=1000000"];
        let mut running = start(&desk, "", &resuming("run", &settings));
        let logged = || fs::metadata(desk.path("run/metrics.jsonl")).is_ok_and(|m| m.len() > 0);
        assert!(running.reaches(logged), "{}", running.end().1);
        running.signal("INT");
        running.assert_ends(130, &["is saved"]);
        let run = desk.open("run");
        let saved = *checkpoints(&run.folder).last().unwrap();
        assert_eq!(run.metrics.last().unwrap()["step"], saved);
    }
}

#[test]
fn a_signal_during_the_warm_up_leaves_a_run_that_starts_again() {
    let desk = desk_with_everything();
    let settings = ["policies.first.warm_up.steps=1000000"];
    for _ in 0..2 {
        let mut running = start(&desk, "", &resuming("run", &settings));
        let mut message = BufReader::new(running.0.stderr.take().unwrap());
        let mut line = String::new();
        message.read_line(&mut line).unwrap();
        assert_says(&line, &["Writing to run"]);
        running.signal("TERM");
        message.read_to_string(&mut line).unwrap();
        assert_says(&line, &["before its first step"]);
        assert_eq!(running.0.wait().unwrap().code(), Some(130));
    }
}

#[test]
fn a_second_writer_is_refused() {
    let desk = desk_with_grader();
    let first = held(&desk, "run");
    let before = files(&desk.path("run"));
    for arguments in [&resuming("run", &[])[..], &["run", "run", "--resume"]] {
        start(&desk, "", arguments).assert_ends(2, &["another process is writing"]);
    }
    let afresh = ["run", "scenario.toml", "--out", "run"];
    start(&desk, "", &afresh).assert_ends(2, &["already exists"]);
    assert!(files(&desk.path("run")) == before);
    // Readers need no lock.
    desk.ok(&["report", "run"]);
    desk.ok(&exporting("run", "model"));
    first.signal("TERM");
    first.assert_ends(130, &[]);
    assert_resumes_after_step_2(&desk, "run", &[]);
}

#[test]
fn a_function_that_dies_or_hangs_ends_the_run_with_its_cause() {
    let desk = desk_with_grader();
    desk.write("fault", "echo 'KeyError: answer' >&2; exit 1");
    let words = ["function `grade`", "without an answer", "KeyError: answer"];
    start(&desk, "", &resuming("dead", &[])).assert_ends(1, &words);

    // Only now is the time-out short, so that no step that should succeed has to beat it.
    copy(&desk.path("dead"), &desk.path("hung"));
    desk.write("fault", HOLD);
    start(
        &desk,
        "",
        &resuming("hung", &["functions.grade.timeout=0.1"]),
    )
    .assert_ends(1, &["function `grade`", "gave no answer"]);
    assert_resumes_after_step_2(&desk, "dead", &[]);
    assert_resumes_after_step_2(&desk, "hung", &[]);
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
    let desk = Desk::new(&format!(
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
    desk.write("grade.sh", GRADER);
    start(&desk, "", &resuming("whole", &[])).assert_ends(0, &[]);

    MENDED.store(false, Ordering::SeqCst);
    start(&desk, "", &resuming("run", &[])).assert_ends(1, &["503", "overloaded"]);
    let stalled = format!("models.far.endpoint=http://{silent_address}/v1");
    start(
        &desk,
        "",
        &resuming("run", &[&stalled, "models.far.timeout=0.1"]),
    )
    .assert_ends(1, &[&silent_address.to_string(), "no answer within"]);
    MENDED.store(true, Ordering::SeqCst);
    assert_resumes_after_step_2(&desk, "run", &[]);

    DONE.store(true, Ordering::SeqCst);
    std::net::TcpStream::connect(address).unwrap();
    server.join().unwrap();
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn a_write_that_fails_ends_the_run_with_its_cause() {
    let desk = desk_with_grader();
    let size = |file: &str| desk.read(&format!("whole/{file}")).len();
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
        let (out, blocks) = (format!("limit-{limit}"), limit / 512);
        let setup = format!("trap '' XFSZ; ulimit -f {blocks}");
        start(&desk, &setup, &resuming(&out, &[]))
            .assert_ends(1, &["cannot write", file, "File too large"]);
        assert_eq!(checkpoints(&desk.path(&out)), saved, "{file}");
        start(&desk, "", &resuming(&out, &[])).assert_ends(0, &[]);
        assert_same(&desk, &out, "whole");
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
        let desk = Desk::new(DUET);
        desk.run("whole", &[setting, "train.steps=2"]);
        for _ in 0..2 {
            let message = desk.fails(1, &resuming("run", &[setting]));
            assert_says(&message, &["policy `second`", cause]);
            assert_same(&desk, "run", "whole");
        }
    }
}
