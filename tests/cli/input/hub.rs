//! Models from a mock of the Hugging Face hub, and what to do when they cannot be had.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::*;
use crate::support::http::spawn_server;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "hf_made_up";

/// `lab/open` is the tiny Llama, and `lab/gated` is too for those who have the token.
/// `fault` sees the request's method and file first, and may give a status in place of the answer.
fn answer(mut stream: TcpStream, fault: &Fault) -> std::io::Result<()> {
    let head = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    let request: Vec<_> = head.first().map_or("", |line| line).split(' ').collect();
    let path: Vec<_> = request.get(1).unwrap_or(&"").split('/').collect();
    let trusted = head.iter().any(|l| l.ends_with(&format!("Bearer {TOKEN}")));
    let refusal = |status, code| (status, format!("X-Error-Code: {code}"), Vec::new());
    let (status, header, body) = match path[..] {
        _ if let Some(status) = fault(request[0], path[path.len() - 1]) => refusal(status, "Busy"),
        ["", "lab", "gated", ..] if !trusted => refusal("401 Unauthorized", "GatedRepo"),
        ["", "lab", "open" | "gated", "resolve", _, name] => {
            match std::fs::read(reference_model("llama").join(name)) {
                Ok(bytes) => ("200 OK", format!("ETag: \"{name}\""), bytes),
                Err(_) => refusal("404 Not Found", "EntryNotFound"),
            }
        }
        _ if trusted => refusal("404 Not Found", "RepoNotFound"),
        // The hub does not tell strangers which models exist.
        _ => refusal("401 Unauthorized", "RepoNotFound"),
    };
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status}\r\n{header}\r\nX-Repo-Commit: {COMMIT}\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    stream.write_all(if request[0] == "HEAD" { &[] } else { &body })
}

type Fault = dyn Fn(&str, &str) -> Option<&'static str> + Send + Sync;

fn serve() -> String {
    serve_with(Arc::new(|_, _| None))
}

/// Starts a mock hub, and returns its address.
fn serve_with(fault: Arc<Fault>) -> String {
    spawn_server(move |stream| answer(stream, &*fault))
}

/// The status and the message of one step on the model `id`, with `HF_HOME` in the test folder.
fn run(dir: &TestDir, hub: &str, id: &str, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let model = format!("models.tiny={{ source = '{id}' }}");
    let mut command = dir.command(&["run", "scenario.toml", "--device", "cpu"]);
    command.args(["--set", &model, "--set", "train.steps=1"]);
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.to_string_lossy().starts_with("HF_")) {
        command.env_remove(name);
    }
    let output = command
        .env_remove("HF_HUB_OFFLINE")
        .env_remove("HF_HUB_CACHE")
        .env_remove("HUGGINGFACE_HUB_CACHE")
        .env("HF_HOME", dir.path("home"))
        .envs([("HF_ENDPOINT", hub), ("NO_PROXY", "127.0.0.1")])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    (output.status.code(), message)
}

#[track_caller]
fn assert_ends((status, message): (Option<i32>, String), expected: i32, words: &[&str]) {
    assert_eq!(status, Some(expected), "{message}");
    assert_contains(&message, words);
    assert!(!message.contains(TOKEN), "{message}");
}

#[test]
fn a_gated_model_or_a_wrong_id_says_what_to_do() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let hub = serve();
    let token = [("HF_TOKEN", TOKEN)];
    let advice = ["lab/gated", "accept its terms", "HF_TOKEN"];
    assert_ends(run(&dir, &hub, "lab/gated", &[]), 2, &advice);
    for variables in [&[][..], &token] {
        let ended = run(&dir, &hub, "lab/opne", variables);
        assert_ends(ended, 2, &["lab/opne", "check the id"]);
    }
    assert!(!dir.path("runs").exists());
    assert_ends(run(&dir, &hub, "lab/gated", &token), 0, &[]);

    // Where `hf auth login` leaves it.
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.write("home/token", TOKEN);
    assert_ends(run(&dir, &hub, "lab/gated", &[]), 0, &[]);
}

#[test]
fn without_a_network_the_cache_serves_or_the_message_says_what_to_do() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let hub = serve();
    // Nothing listens at a client's own port, and nothing can while it stays connected.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let dead = format!("http://{}", client.local_addr().unwrap());
    let offline = [("HF_HUB_OFFLINE", "1")];
    let advice = ["lab/open", "check the network", "HF_HUB_OFFLINE=1"];
    assert_ends(run(&dir, &dead, "lab/open", &[]), 1, &advice);
    let advice = ["lab/open", "not in the Hugging Face cache"];
    assert_ends(run(&dir, &hub, "lab/open", &offline), 2, &advice);

    // The cache is laid out as Python's is.
    assert_ends(run(&dir, &hub, "lab/open", &[]), 0, &[]);
    let cached = "home/hub/models--lab--open";
    assert_eq!(dir.read(&format!("{cached}/refs/main")), COMMIT.as_bytes());
    let weights = format!("{cached}/snapshots/{COMMIT}/model.safetensors");
    let whole = std::fs::read(reference_model("llama").join("model.safetensors")).unwrap();
    assert!(dir.read(&weights) == whole);
    assert_ends(run(&dir, &dead, "lab/open", &offline), 0, &[]);
    assert_ends(run(&dir, &dead, "lab/open", &[]), 0, &[]);

    std::fs::write(dir.path(&weights), &whole[..whole.len() - 100]).unwrap();
    let advice = ["model.safetensors", "cut off", "again"];
    assert_ends(run(&dir, &dead, "lab/open", &offline), 2, &advice);
}

#[test]
fn a_hub_that_is_busy_or_silent_leaves_the_cache_to_serve() {
    let busy = serve_with(Arc::new(|_, _| Some("429 Too Many Requests")));
    let silent = serve_with(Arc::new(|_, _| {
        std::thread::sleep(Duration::from_secs(600));
        None
    }));
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let soon = [("HF_HUB_ETAG_TIMEOUT", "1")];
    assert_ends(
        run(&dir, &silent, "lab/open", &soon),
        1,
        &["sent nothing for 1 s"],
    );
    assert_ends(run(&dir, &serve(), "lab/open", &[]), 0, &[]);
    // A download of the whole repository leaves no record of the files that it lacks.
    std::fs::remove_dir_all(dir.path("home/hub/models--lab--open/.no_exist")).unwrap();
    assert_ends(run(&dir, &busy, "lab/open", &[]), 0, &[]);
    assert_ends(run(&dir, &silent, "lab/open", &soon), 0, &[]);
}

#[test]
fn a_failed_download_is_not_kept_as_the_file() {
    let failing = serve_with(Arc::new(|method, file| {
        (method == "GET" && file == "model.safetensors").then_some("403 Forbidden")
    }));
    let dir = TestDir::new(WRITER_AND_CRITIC);
    assert_ends(
        run(&dir, &failing, "lab/open", &[]),
        1,
        &["cannot download model.safetensors"],
    );
    assert_ends(run(&dir, &serve(), "lab/open", &[]), 0, &[]);
}

#[test]
fn runs_that_start_together_share_a_slow_download() {
    let downloads = Arc::new(AtomicUsize::new(0));
    let counted = downloads.clone();
    let slow = serve_with(Arc::new(move |method, file| {
        if method == "GET" && file == "model.safetensors" {
            counted.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(Duration::from_secs(12));
        }
        None
    }));
    let cache = tempfile::tempdir().unwrap();
    let shared = [("HF_HUB_CACHE", cache.path().to_str().unwrap())];
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                assert_ends(
                    run(&TestDir::new(WRITER_AND_CRITIC), &slow, "lab/open", &shared),
                    0,
                    &[],
                )
            });
        }
    });
    assert_eq!(downloads.load(Ordering::Relaxed), 1);
}
