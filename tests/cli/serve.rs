//! `coevo serve` over plain HTTP. `checks/test_serve.py` has the real client, and transformers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::*;

const HEADERS: &str = "Host: localhost\r\nContent-Type: application/json\r\n";

struct Server {
    child: Child,
    announcement: String,
    address: String,
    dir: TestDir,
}

impl Server {
    fn start(settings: &[&str], options: &[&str]) -> Self {
        let dir = TestDir::new(WRITER_AND_CRITIC);
        dir.run("run", settings);
        let mut command = dir.command(&["serve", "run", "--port", "0", "--device", "cpu"]);
        let command = command
            .args(options)
            .env("MY_KEY", "made-up")
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let address = line.split("http://").nth(1).unwrap().replace("/v1", "");
        Self {
            child,
            announcement: line,
            address,
            dir,
        }
    }

    /// HTTP/1.0 keeps a stream from being cut into chunks.
    fn open(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let length = body.len();
        write!(
            stream,
            "{line} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        stream
    }

    fn send(&self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let mut response = String::new();
        self.open(line, headers, body)
            .read_to_string(&mut response)
            .unwrap();
        let body = response.split_once("\r\n\r\n").unwrap().1;
        (response[9..12].parse().unwrap(), body.to_owned())
    }

    fn chat(&self, fields: &Value) -> (u16, String) {
        self.send("POST /v1/chat/completions", HEADERS, &request(fields))
    }

    fn choices(&self, fields: &Value) -> Value {
        let (status, body) = self.chat(fields);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["choices"].take()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn request(fields: &Value) -> String {
    let mut body = json!({"model": "writer", "messages": [{"role": "user", "content": "sea"}]});
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    body.to_string()
}

#[test]
fn a_role_replies_as_it_does_in_an_evaluation_of_the_same_step() {
    let greedy = "evals.greedy={ episodes = 1, set = { 'roles.writer.temperature' = 0, 'tasks.draw.topic' = ['sea'] } }";
    let settings = [
        greedy,
        "roles.writer.system='Be brief.'",
        "roles.writer.max_tokens=11",
    ];
    let logprobs = |step: u64, options: &[&str]| {
        let server = Server::start(&settings, options);
        let choice = server.choices(&json!({"temperature": 0, "logprobs": true}))[0].take();
        let turns = server.dir.json_lines("run/eval_turns.jsonl");
        let played = turns.iter().find(|turn| turn["step"] == step).unwrap();
        assert_eq!(choice["message"]["content"], played["text"]);
        let served = choice["logprobs"]["content"].as_array().unwrap().iter();
        let served = Vec::from_iter(served.map(|entry| number(&entry["logprob"]) as f32));
        let logged = played["logprobs"].as_array().unwrap().iter();
        assert_eq!(
            served,
            Vec::from_iter(logged.map(|each| number(each) as f32))
        );
        served
    };
    assert_ne!(logprobs(3, &[]), logprobs(0, &["--step", "0"]));
}

#[test]
fn a_seeded_reply_is_the_same_streamed_or_whole_and_alone_or_among_others() {
    // The cache holds few of the replies at once.
    let server = Server::start(&["train.batch_tokens=100"], &[]);
    let fields = |seed: usize| {
        let model = ["writer", "critic"][seed % 2];
        json!({"model": model, "seed": seed, "n": 3, "max_tokens": 50, "top_p": 0.9, "stop": ["ab", "q"]})
    };
    let alone = Vec::from_iter((0..8).map(|seed| server.choices(&fields(seed))));
    assert_ne!(alone[0][0]["message"], alone[0][1]["message"]);
    let reasons = json!(alone).to_string();
    assert!(reasons.contains("\"stop\"") && reasons.contains("\"length\""));
    std::thread::scope(|scope| {
        for (seed, whole) in alone.iter().enumerate() {
            let server = &server;
            scope.spawn(move || {
                let mut fields = fields(seed);
                fields["stream"] = true.into();
                let events = server.chat(&fields).1;
                let events = events
                    .strip_suffix("data: [DONE]\n\n")
                    .unwrap()
                    .split_terminator("\n\n");
                let mut texts = [const { String::new() }; 3];
                for event in events {
                    let chunk: Value = serde_json::from_str(&event["data: ".len()..]).unwrap();
                    let choice = &chunk["choices"][0];
                    texts[number(&choice["index"]) as usize] +=
                        choice["delta"]["content"].as_str().unwrap_or_default();
                }
                for (index, text) in texts.iter().enumerate() {
                    assert_eq!(whole[index]["message"]["content"], *text);
                }
            });
        }
    });
}

#[test]
fn a_bad_request_gets_the_apis_own_error_and_the_server_goes_on() {
    let server = Server::start(&[], &[]);
    let long = json!([{"role": "user", "content": "a".repeat(100)}]);
    let image = json!([{"role": "user", "content": [{"type": "image_url"}]}]);
    for (fields, status, param) in [
        (json!({"model": "nobody"}), 404, "model"),
        (json!({"messages": []}), 400, "messages"),
        (json!({"messages": long}), 400, "messages"),
        (json!({"messages": image}), 400, "messages[0]"),
        (json!({"n": 0}), 400, "n"),
        (json!({"temperature": -1}), 400, "temperature"),
        (json!({"stop": [""]}), 400, "stop"),
        (json!({"top_logprobs": 2}), 400, "top_logprobs"),
        (json!({"tool_choice": "required"}), 400, "tool_choice"),
        (json!({"frequency_penalty": 0.5}), 400, "frequency_penalty"),
        (
            json!({"response_format": {"type": "json_object"}}),
            400,
            "response_format",
        ),
        (json!({"temprature": 1}), 400, "temprature"),
    ] {
        let (found, body) = server.chat(&fields);
        let error = &serde_json::from_str::<Value>(&body).unwrap()["error"];
        assert_eq!(
            (found, error["param"].as_str()),
            (status, Some(param)),
            "{body}"
        );
    }
    let post = "POST /v1/chat/completions";
    let good = request(&json!({}));
    for (line, headers, body, status) in [
        (post, HEADERS, "{", 400),
        (post, HEADERS, &"[".repeat(100_000), 400),
        (post, HEADERS, &" ".repeat(5 << 20), 413),
        (
            post,
            "Host: localhost\r\nContent-Type: text/plain\r\n",
            &good,
            415,
        ),
        (
            post,
            &HEADERS.replace("localhost", "other.test"),
            &good,
            403,
        ),
        ("POST /v1/embeddings", HEADERS, &good, 404),
        (post, HEADERS, &good, 200),
    ] {
        assert_eq!(
            server.send(line, headers, body).0,
            status,
            "{line} {headers} {body:.20}"
        );
    }
}

#[test]
fn a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place() {
    let endless = ["models.tiny.init.context=200000", "train.steps=0"];
    let options = [
        "--max-requests",
        "1",
        "--set",
        "roles.writer={ policy = 'first', min_tokens = 199000, max_tokens = 199000 }",
    ];
    let server = Server::start(&endless, &options);
    let mut stream = server.open(
        "POST /v1/chat/completions",
        HEADERS,
        &request(&json!({"stream": true})),
    );
    stream.read_exact(&mut [0; 1000]).unwrap();
    let short = json!({"max_tokens": 1});
    assert_eq!(server.chat(&short).0, 429);
    drop(stream);
    let is_served = |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        server.chat(&short).0 == 200
    };
    assert!((0..1000).any(is_served));
}

#[test]
fn any_address_but_localhost_needs_a_key() {
    let server = Server::start(&[], &["--key-env", "MY_KEY"]);
    let models = |key: &str| {
        server.send(
            "GET /v1/models",
            &format!("Authorization: Bearer {key}\r\n"),
            "",
        )
    };
    assert_eq!([models("").0, models("made-uq").0], [401; 2]);
    assert_contains(&models("made-up").1, &["\"critic\"", "\"writer\""]);
    let refusal = |options: &[&str]| server.dir.fails(2, &[&["serve", "run"], options].concat());
    assert_contains(&refusal(&["--host", "0.0.0.0"]), &["needs a key"]);
    assert_contains(&refusal(&["--key-env", "NOT_SET"]), &["not set"]);
}

#[test]
fn the_best_step_is_served() {
    let settings = [
        "train={ steps = 2, best = { metric = 'eval/validation/score' } }",
        "evals.validation={ episodes = 1, every = 1, set = { 'metrics.score' = '[1, 3, 2][step]' } }",
    ];
    let server = Server::start(&settings, &["--step", "best"]);
    assert_contains(&server.announcement, &["of step 1 at"]);
}
