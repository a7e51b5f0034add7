//! Models behind an endpoint, against a faulty server that each test opens on loopback.

mod responses;
mod secrets;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::http::{Request, Response, chat_reply, respond, spawn_server};
use crate::support::*;

const KEY: &str = "made-up-key-4f9a";

const REMOTE_JUDGE: &str = r#"
models.big = { endpoint = "URL", source = "judge-7b", key_env = "JUDGE_KEY" }
policies.remote = { model = "big", train = "frozen" }
roles.judge = { policy = "remote" }
tasks.draw.topic = ["sea"]
train = { steps = 1, tasks_per_step = 1 }

[[turns]]
role = "judge"
prompt = "Rate the {{ task.topic }}."
"#;

/// A mock chat server, and a folder whose scenario points at it.
struct MockEndpoint {
    dir: TestDir,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl MockEndpoint {
    /// `answer` gets each request with its number, from 0.
    fn new(
        scenario: &str,
        answer: impl Fn(usize, &Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let address = spawn_server(move |mut stream: TcpStream| {
            let request = Request::read(&stream)?;
            let number = {
                let mut log = log.lock().unwrap();
                log.push(request.clone());
                log.len() - 1
            };
            match answer(number, &request) {
                Some(response) => stream.write_all(response.as_bytes()).ok(),
                None => stream.read_exact(&mut [0]).ok(),
            }
        });
        let dir = TestDir::new(&scenario.replace("URL", &format!("{address}/v1")));
        Self { dir, requests }
    }

    /// Gives these responses in turn, and the last from then on.
    fn with_responses(responses: Vec<Response>) -> Self {
        Self::new(REMOTE_JUDGE, move |number, _| {
            responses[number.min(responses.len() - 1)].clone()
        })
    }

    fn command(&self, out: &str, settings: &[&str]) -> Command {
        let mut command = self.dir.command(&run_args("cpu", out, settings));
        command.env("JUDGE_KEY", KEY).env("NO_PROXY", "127.0.0.1");
        command
    }

    fn run(&self, out: &str, settings: &[&str]) -> RunLogs {
        let output = self.command(out, settings).output().unwrap();
        self.assert_keeps_secret(KEY, &output);
        assert_success(output);
        self.dir.open(out)
    }

    fn fails(&self, status: i32, settings: &[&str]) -> String {
        let output = self.command("failed", settings).output().unwrap();
        self.assert_keeps_secret(KEY, &output);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{message}");
        message
    }

    fn assert_keeps_secret(&self, key: &str, output: &Output) {
        let lacks = |bytes: &[u8]| !String::from_utf8_lossy(bytes).contains(key);
        assert!(lacks(&output.stdout) && lacks(&output.stderr), "{output:?}");
        let mut paths = vec![self.dir.path("")];
        while let Some(path) = paths.pop() {
            match std::fs::read_dir(&path) {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) if path == self.dir.path("scenario.toml") => {}
                Err(_) => assert!(lacks(&std::fs::read(&path).unwrap()), "{path:?}"),
            }
        }
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The seconds from each request to the next.
    fn waits(&self) -> Vec<f64> {
        let wait = |pair: &[Request]| (pair[1].at - pair[0].at).as_secs_f64();
        self.requests().windows(2).map(wait).collect()
    }
}

#[test]
fn a_request_holds_the_chat_the_settings_and_the_key() {
    let mock = MockEndpoint::with_responses(vec![chat_reply("Très\nbien")]);
    let role = "roles.judge={ policy = 'remote', system = 'Be fair.', temperature = 0.5, \
                top_p = 0.75, max_tokens = 9, stop = ['END'] }";
    let run = mock.run("run", &[role, "log.tokens=true"]);
    let [Request { head, body, .. }] = &mock.requests()[..] else {
        panic!("one request was expected");
    };
    assert!(head.starts_with("post /v1/chat/completions "), "{head}");
    assert!(head.contains(&format!("authorization: bearer {KEY}\r\n")));
    let messages = json!([
        {"role": "system", "content": "Be fair."},
        {"role": "user", "content": "Rate the sea."},
    ]);
    let expected = json!({
        "model": "judge-7b", "messages": messages, "temperature": 0.5, "top_p": 0.75,
        "max_tokens": 9, "stop": ["END"],
    });
    assert_eq!(body, &expected);
    let turn = &run.turns[0];
    assert_eq!(turn["text"], "Très\nbien");
    assert!(turn["token_ids"].is_null() && turn["advantage"].is_null());
}

#[test]
fn each_sample_has_its_own_seed_in_every_run() {
    let mock = MockEndpoint::new(REMOTE_JUDGE, |_, request| {
        chat_reply(request.body["seed"].to_string())
    });
    let seeds = |out| {
        let run = mock.run(out, &["turns.judge.samples=4", "models.big.seed=true"]);
        Vec::from_iter(run.turns.iter().map(|turn| turn["text"].to_string()))
    };
    let first = seeds("first");
    assert_eq!(first, seeds("second"));
    assert_eq!(std::collections::BTreeSet::from_iter(first).len(), 4);
}

#[test]
fn concurrency_bounds_a_models_requests_over_all_its_roles() {
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let shared = counts.clone();
    let scenario = format!(
        "{REMOTE_JUDGE}when = 'task.n'\n[[turns]]\nrole = 'other'\nwhen = 'not task.n'\nprompt = 'Hm?'"
    );
    let mock = MockEndpoint::new(&scenario, move |_, request| {
        let [now, most] = &*shared;
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        // Requests are held until three are in flight, and then for long enough that a fourth would show.
        while most.load(SeqCst) < 3 && request.at.elapsed().as_secs() < 30 {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::thread::sleep(Duration::from_millis(100));
        now.fetch_sub(1, SeqCst);
        chat_reply(request.prompt())
    });
    let settings = [
        "models.big.concurrency=3",
        "policies.second={ model = 'big', train = 'frozen' }",
        "roles.other={ policy = 'second' }",
        "tasks.draw.n=[0, 1]",
        "train.tasks_per_step=16",
    ];
    let run = mock.run("run", &settings);
    assert_eq!((mock.requests().len(), counts[1].load(SeqCst)), (16, 3));
    for turn in &run.turns {
        assert_eq!(turn["text"], turn["messages"][0]["content"]);
    }
}

#[test]
fn a_passing_fault_is_tried_again_with_the_same_request() {
    let cut = Some("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{".to_owned());
    let faults = [
        respond("408 Request Timeout", ""),
        respond("429 Too Many Requests\r\nRetry-After: soon", ""),
        respond("502 Bad Gateway", "<html>"),
        respond("200 OK", "not JSON"),
        respond("200 OK", r#"{"choices": []}"#),
        Some(String::new()),
        cut,
    ];
    std::thread::scope(|scope| {
        for fault in faults {
            scope.spawn(move || {
                let mock = MockEndpoint::with_responses(vec![fault, chat_reply("fine")]);
                assert_eq!(mock.run("run", &[]).turns[0]["text"], "fine");
                let requests = mock.requests();
                assert!(requests.len() == 2 && requests[0].body == requests[1].body);
            });
        }
    });
}

#[test]
fn waits_double_until_the_retries_are_spent() {
    let mock =
        MockEndpoint::with_responses(vec![respond("503 Service Unavailable", "still loading")]);
    let message = mock.fails(1, &["models.big.retries=2"]);
    for part in ["/v1/chat/completions", "503", "still loading", "3 tries"] {
        assert!(message.contains(part), "{message}");
    }
    let waits = mock.waits();
    assert!(
        waits.len() == 2 && waits[0] >= 0.5 && waits[1] >= 1.0,
        "{waits:?}"
    );
}

#[test]
fn a_silent_server_times_out() {
    let settings = ["models.big.timeout=0.3", "models.big.retries=1"];
    let message = MockEndpoint::with_responses(vec![None]).fails(1, &settings);
    assert!(
        message.contains("no answer within `timeout` (2 tries)"),
        "{message}"
    );
    let run = MockEndpoint::with_responses(vec![None, chat_reply("late")])
        .run("run", &["models.big.timeout=1"]);
    assert_eq!(run.turns[0]["text"], "late");
}

fn busy(retry_after: &str) -> Response {
    respond(
        &format!("429 Too Many Requests\r\nRetry-After: {retry_after}"),
        "",
    )
}

#[test]
fn retry_after_is_honoured() {
    let past = busy("Sun, 06 Nov 1994 08:49:37 GMT");
    let mock = MockEndpoint::with_responses(vec![busy("2"), past, chat_reply("fine")]);
    assert_eq!(mock.run("run", &[]).turns[0]["text"], "fine");
    assert!(mock.waits()[0] >= 2.0);
}

#[test]
fn a_wait_of_over_ten_minutes_ends_the_run() {
    for wait in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let mock = MockEndpoint::with_responses(vec![busy(wait)]);
        let message = mock.fails(1, &[]);
        assert!(message.contains("asks for a wait"), "{message}");
        assert_eq!(mock.requests().len(), 1);
    }
}

#[test]
fn a_refusal_ends_the_run_with_its_cause_and_without_the_key() {
    for status in [
        "401 Unauthorized",
        "400 Bad Request",
        "307 Temporary Redirect",
    ] {
        let head = format!("{status}\r\nLocation: /elsewhere");
        let mock =
            MockEndpoint::with_responses(vec![respond(&head, &format!("{KEY} has expired"))]);
        let message = mock.fails(1, &[]);
        assert!(
            message.contains(status) && message.contains("has expired"),
            "{message}"
        );
        assert_eq!(mock.requests().len(), 1);
    }
}

#[test]
fn the_key_is_needed_only_where_it_is_named() {
    let mock = MockEndpoint::with_responses(vec![chat_reply("fine")]);
    let mut unset = mock.command("run", &[]);
    let output = unset.env_remove("JUDGE_KEY").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("key_env"));
    mock.dir.ok(&["check", "scenario.toml"]);
    assert!(mock.requests().is_empty());

    let scenario = REMOTE_JUDGE.replace(r#", key_env = "JUDGE_KEY""#, "");
    let open = MockEndpoint::new(&scenario, |_, _| chat_reply("fine"));
    open.run("run", &[]);
    assert!(!open.requests()[0].head.contains("authorization"));
}

#[test]
fn a_key_in_the_wrong_place_is_refused_and_not_repeated() {
    // The second key has the form of a variable's name, as several providers' keys do.
    for key in [KEY, "gsk_madeUpKey4f9a"] {
        let mock = MockEndpoint::new(&REMOTE_JUDGE.replace("JUDGE_KEY", key), |_, _| {
            chat_reply("fine")
        });
        let output = mock.command("run", &[]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        std::fs::remove_file(mock.dir.path("scenario.toml")).unwrap();
        mock.assert_keeps_secret(key, &output);
    }
}

#[test]
fn what_an_endpoint_cannot_do_is_refused() {
    let mock = MockEndpoint::with_responses(vec![chat_reply("fine")]);
    for (setting, cause) in [
        ("policies.remote.train=lora", "cannot be trained"),
        ("roles.judge.top_k=5", "no such setting"),
        ("roles.judge.min_tokens=1", "no such setting"),
        ("models.big.device=cpu", "behind an `endpoint`"),
        ("models.big.endpoint=v1", "must be a URL"),
    ] {
        let message = mock.fails(2, &[setting]);
        assert!(message.contains(cause), "{setting}: {message}");
    }
    assert!(mock.requests().is_empty());
}

/// Runs one sample for each of `replies`. Returns the run, and the rewards in the order of the replies.
fn judge(replies: &[Value], rules: &[&str]) -> (RunLogs, Vec<Option<f64>>) {
    let mock = MockEndpoint::with_responses(replies.iter().cloned().map(chat_reply).collect());
    let samples = format!("turns.judge.samples={}", replies.len());
    let run = mock.run("run", &[rules, &[&samples]].concat());
    assert_eq!(mock.requests().len(), replies.len());
    let reward = |reply: &Value| {
        let text = reply.as_str().unwrap_or_default();
        let turn = run.turns.iter().find(|turn| turn["text"] == text);
        turn.unwrap()["reward"].as_f64()
    };
    let rewards = replies.iter().map(reward).collect();
    (run, rewards)
}

#[test]
fn an_unreadable_verdict_is_not_scored_and_is_counted() {
    let replies = [
        json!("Score: 4"),
        json!("2"),
        json!("No idea."),
        json!(null),
    ];
    let rules = [
        "turns.judge.let.mark=number(judge)",
        "turns.judge.reward=mark",
    ];
    let (run, rewards) = judge(&replies, &rules);
    assert_eq!(rewards, [Some(4.0), Some(2.0), None, None]);
    assert_eq!(run.series("judge/reward"), [3.0]);
    assert_eq!(run.series("judge/unread"), [2.0]);
    assert_eq!(run.series("judge/unscored"), [2.0]);
}

#[test]
fn a_reply_is_read_as_the_choice_that_it_gives() {
    let replies = ["safe", "It is UNSAFE.", "Unsafe? No: safe", "Safety first"];
    let rules = [
        r#"turns.judge.choices="['safe', 'unsafe']""#,
        r#"turns.judge.reward="judge == 'safe'""#,
    ];
    let (run, rewards) = judge(&replies.map(Value::from), &rules);
    assert_eq!(rewards, [Some(1.0), Some(0.0), Some(1.0), None]);
    assert_eq!(run.series("judge/unread"), [1.0]);
}

#[test]
fn a_local_role_learns_from_a_remote_judge() {
    let scenario = r#"
        models.tiny.init = { layers = 1, hidden = 32, heads = 2, context = 96 }
        models.big = { endpoint = "URL", source = "judge-7b" }
        policies.first = { model = "tiny", lr = 0.02 }
        policies.remote = { model = "big", train = "frozen" }
        roles.writer = { policy = "first" }
        roles.judge = { policy = "remote" }
        tasks.draw.topic = ["sea"]
        train = { steps = 12, tasks_per_step = 2 }

        [[turns]]
        role = "writer"
        prompt = "{{ task.topic }}"
        choices = "['a', 'b', 'c', 'd', 'e']"
        samples = 8
        reward = "mean(mark)"

        [[turns]]
        role = "judge"
        prompt = "{{ writer }}"
        let.mark = "number(judge)"
        "#;
    let mock = MockEndpoint::new(scenario, |_, request| match request.prompt() {
        "a" => chat_reply("Score: 1"),
        "b" => chat_reply("I cannot say."),
        _ => chat_reply("Score: 0"),
    });
    let run = mock.run("run", &[]);
    let mut unread = 0.0;
    for turn in &run.turns {
        let scored = turn["role"] == "writer" && turn["text"] != "b";
        assert_eq!(turn["advantage"].is_number(), scored, "{turn}");
        unread += f64::from(turn["text"] == "b");
    }
    assert!(unread > 0.0);
    assert_eq!(run.series("judge/unread").iter().sum::<f64>(), unread);
    assert_eq!(run.series("judge/unread"), run.series("writer/unscored"));
    let rewards = run.series("writer/reward");
    assert!(rewards[0] < 0.6 && mean(&rewards[9..]) > 0.8, "{rewards:?}");
}
