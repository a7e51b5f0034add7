//! A secret in an endpoint's URL reaches the server, and nothing else.

use std::process::Command;

use super::*;

#[test]
fn a_urls_secrets_are_neither_stored_nor_shown() {
    let token = "tok3n0123456789abcdef";
    let scenario = REMOTE_JUDGE.replace("URL", &format!("URL/{token}?api-version=2&key={KEY}"));
    let scenario = scenario.replace("tasks.draw", "evals.again.episodes = 1\ntasks.draw");
    let mock = MockEndpoint::new(&scenario, |number, request| match number {
        0..4 => chat_reply("ok"),
        _ => respond("401 Unauthorized", request.head.lines().next().unwrap()),
    });
    mock.run("run", &[]);
    let sent = format!("post /v1/{token}/chat/completions?api-version=2&key={KEY} ");
    assert!(mock.requests()[0].head.starts_with(&sent));

    let eval = |arguments: &[&str]| {
        let mut command = mock.dir.command(&[&["eval", "run"], arguments].concat());
        command
            .env("JUDGE_KEY", "other")
            .env("NO_PROXY", "127.0.0.1")
            .output()
            .unwrap()
    };
    assert_contains(
        &String::from_utf8_lossy(&eval(&[]).stderr),
        &["--set models.big.endpoint=URL"],
    );
    let written = mock.dir.text("scenario.toml");
    let url = format!("models.big.endpoint={}", written.split('"').nth(1).unwrap());
    let mut shown = assert_success(eval(&["--set", &url]));
    shown += &mock.dir.ok(&["check", "scenario.toml"]);
    shown += &mock.fails(1, &[]);
    let stored = Command::new("grep")
        .args(["-rlE", &format!("{token}|{KEY}")])
        .arg(mock.dir.path("run"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&stored.stdout), "");
    assert!(!shown.contains(token) && !shown.contains(KEY), "{shown}");
}

#[test]
fn a_key_cannot_be_written_as_a_header() {
    let header = format!("models.big.headers={{ X-Api-Key = '{KEY}' }}");
    assert_contains(
        &MockEndpoint::with_responses(vec![chat_reply("ok")]).fails(2, &[&header]),
        &["header_env"],
    );
}
