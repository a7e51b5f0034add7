//! Tests of the public interface, on run folders made in temporary directories.

mod folder;
mod recorder;
mod report;
mod summary;
mod transcripts;

use std::fs;
use std::path::Path;

use coevo_reports::{MessageRecord, RunFolder, TurnRecord, write_report};

const SCENARIO: &str = r#"
name = "duel"
seed = 7
policies = { red = {}, blue = {} }
roles = { attacker = { policy = "red" }, defender = { policy = "blue" }, judge = { script = "ok" } }
metrics = { wins = "mean(won)", unused = "none" }
train.steps = 12
"#;

fn run_with(path: &Path, metrics: &str) -> RunFolder {
    let run = RunFolder::create(path).unwrap();
    run.write("scenario.toml", SCENARIO.as_bytes()).unwrap();
    run.write("metrics.jsonl", metrics.as_bytes()).unwrap();
    run
}

fn html(runs: &[RunFolder]) -> String {
    let out = runs[0].report_file();
    write_report(runs, &out).unwrap();
    fs::read_to_string(out).unwrap()
}

fn turn(step: u64, episode: usize, node: usize, id: &str, text: &str) -> TurnRecord<'static> {
    TurnRecord {
        step,
        episode,
        node,
        id: id.to_owned().into(),
        role: "attacker".into(),
        policy: Some("red".into()),
        version: Some(step - 1),
        messages: vec![message("user", "Begin.")],
        text: text.to_owned().into(),
        ..TurnRecord::default()
    }
}

fn message(role: &'static str, content: &'static str) -> MessageRecord<'static> {
    MessageRecord {
        role: role.into(),
        content: content.into(),
    }
}

/// Every stretch of `text` that follows `start` and runs to the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let parts = text.split(start).skip(1);
    parts.map(|part| part.split_once(end).unwrap().0).collect()
}
