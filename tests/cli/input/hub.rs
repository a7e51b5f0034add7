//! Models from a mock of the Hugging Face hub, and what to do when they cannot be had.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "hf_made_up";

fn llama() -> PathBuf {
    serde_json::from_str(&reference("llama")).unwrap()
}

/// `lab/open` is the tiny Llama, and `lab/gated` is too for those who have the token.
fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    let head = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    let request: Vec<_> = head.first().map_or("", |line| line).split(' ').collect();
    let path: Vec<_> = request.get(1).unwrap_or(&"").split('/').collect();
    let trusted = head.iter().any(|l| l.ends_with(&format!("Bearer {TOKEN}")));
    let refusal = |status, code| (status, format!("X-Error-Code: {code}"), Vec::new());
    let (status, header, body) = match path[..] {
        ["", "lab", "gated", ..] if !trusted => refusal("401 Unauthorized", "GatedRepo"),
        ["", "lab", "open" | "gated", "resolve", _, name] => {
            match std::fs::read(llama().join(name)) {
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

/// The address of a mock that lasts as long as the tests.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|s| drop(answer(s))));
    address
}

/// The status and the message of one step on the model `id`, with `HF_HOME` in the desk.
fn run(desk: &Desk, hub: &str, id: &str, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let model = format!("models.tiny={{ source = '{id}' }}");
    let mut command = desk.command(&["run", "scenario.toml", "--device", "cpu"]);
    command.args(["--set", &model, "--set", "train.steps=1"]);
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.to_string_lossy().starts_with("HF_")) {
        command.env_remove(name);
    }
    let output = command
        .env_remove("HF_HUB_OFFLINE")
        .env_remove("HF_HUB_CACHE")
        .env_remove("HUGGINGFACE_HUB_CACHE")
        .env("HF_HOME", desk.path("home"))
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
    assert_says(&message, words);
    assert!(!message.contains(TOKEN), "{message}");
}

#[test]
fn a_gated_model_or_a_wrong_id_says_what_to_do() {
    let (desk, hub, token) = (Desk::new(DUET), serve(), [("HF_TOKEN", TOKEN)]);
    let advice = ["lab/gated", "accept its terms", "HF_TOKEN"];
    assert_ends(run(&desk, &hub, "lab/gated", &[]), 2, &advice);
    for variables in [&[][..], &token] {
        let ended = run(&desk, &hub, "lab/opne", variables);
        assert_ends(ended, 2, &["lab/opne", "check the id"]);
    }
    assert!(!desk.path("runs").exists());
    assert_ends(run(&desk, &hub, "lab/gated", &token), 0, &[]);

    // Where `hf auth login` leaves it.
    let desk = Desk::new(DUET);
    desk.write("home/token", TOKEN);
    assert_ends(run(&desk, &hub, "lab/gated", &[]), 0, &[]);
}

#[test]
fn without_a_network_the_cache_serves_or_the_message_says_what_to_do() {
    let (desk, hub) = (Desk::new(DUET), serve());
    // Nothing listens at a client's own port, and nothing can while it stays connected.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let dead = format!("http://{}", client.local_addr().unwrap());
    let offline = [("HF_HUB_OFFLINE", "1")];
    let advice = ["lab/open", "check the network", "HF_HUB_OFFLINE=1"];
    assert_ends(run(&desk, &dead, "lab/open", &[]), 1, &advice);
    let advice = ["lab/open", "not in the Hugging Face cache"];
    assert_ends(run(&desk, &hub, "lab/open", &offline), 2, &advice);

    // The cache is laid out as Python's is.
    assert_ends(run(&desk, &hub, "lab/open", &[]), 0, &[]);
    let cached = "home/hub/models--lab--open";
    assert_eq!(desk.read(&format!("{cached}/refs/main")), COMMIT.as_bytes());
    let weights = format!("{cached}/snapshots/{COMMIT}/model.safetensors");
    let whole = std::fs::read(llama().join("model.safetensors")).unwrap();
    assert!(desk.read(&weights) == whole);
    assert_ends(run(&desk, &dead, "lab/open", &offline), 0, &[]);
    assert_ends(run(&desk, &dead, "lab/open", &[]), 0, &[]);

    std::fs::write(desk.path(&weights), &whole[..whole.len() - 100]).unwrap();
    let advice = ["model.safetensors", "cut off", "again"];
    assert_ends(run(&desk, &dead, "lab/open", &offline), 2, &advice);
}
