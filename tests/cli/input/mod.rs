//! Input as people really bring it: each form gives the same run, or a message with the cause.

mod cells;
mod formats;
mod hub;
mod limits;
mod scenarios;
mod shards;
mod text;

use serde_json::{Value, json};

use crate::support::*;

/// A simulation whose one turn says its whole task.
const ECHO: &str = r#"
[roles.echo]
script = "{{ task | tojson }}"

[[turns]]
role = "echo"

[train]
steps = 1
tasks_per_step = 12
"#;

/// A folder with `scenario`, and with `bytes` as the file `name`.
fn dir_with_file(scenario: &str, name: &str, bytes: impl AsRef<[u8]>) -> TestDir {
    let dir = TestDir::new(scenario);
    std::fs::write(dir.path(name), bytes).unwrap();
    dir
}

/// What each turn said in a run on this task file, or the message that refused it.
fn replies(name: &str, bytes: impl AsRef<[u8]>, script: &str) -> Result<Vec<String>, String> {
    let script = format!("roles.echo.script={}", Value::from(script));
    let dir = dir_with_file(ECHO, name, bytes);
    let mut command = dir.command(&["run", "scenario.toml", "--out", "run", "--set", &script]);
    let output = command.args(["--set", &format!("tasks.file={name}")]);
    let output = output.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    match output.status.code() {
        Some(0) => Ok((dir.open("run").turns.iter())
            .map(|turn| turn["text"].as_str().unwrap().to_owned())
            .collect()),
        Some(2) if !message.contains("panicked") => Err(message),
        status => panic!("{name} ended with {status:?}: {message}"),
    }
}

/// The tasks that a run plays from this file, in their order.
fn tasks(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let replies = replies(name, bytes, "{{ task | tojson }}")?;
    let parse = |reply: &String| serde_json::from_str(reply).unwrap();
    Ok(replies.iter().map(parse).collect())
}

/// Checks that each file gives the same run as its rows do in JSON Lines. Reports all failures at once.
#[track_caller]
fn assert_read_as<B: AsRef<[u8]>>(cases: impl IntoIterator<Item = (&'static str, B, Value)>) {
    let mut faults = Vec::new();
    let mut known = std::collections::HashMap::new();
    for (name, bytes, rows) in cases {
        let rows = rows.as_array().unwrap().iter();
        let lines: String = rows.map(|row| format!("{row}\n")).collect();
        let expected = known
            .entry(lines)
            .or_insert_with_key(|lines| tasks("rows.jsonl", lines).unwrap());
        match tasks(name, bytes) {
            Ok(found) if found == *expected => {}
            Ok(found) => faults.push(format!("{name}: {}, not {}", found[0], expected[0])),
            Err(message) => faults.push(format!("{name}: {message}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repo_path("tests/data").join(name)).unwrap()
}

/// The text as Notepad and Excel save "UTF-8": with a byte-order mark and CRLF line ends.
fn with_bom(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).into()
}

/// The text as Notepad, Excel and PowerShell's `>` save "Unicode".
fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let text = String::from_utf8(with_bom(text)).unwrap();
    text.encode_utf16().flat_map(bytes).collect()
}

/// The text as Windows programs save "ANSI" in western Europe.
fn ansi(text: &str) -> Vec<u8> {
    text.chars().map(|c| c.try_into().unwrap()).collect()
}
