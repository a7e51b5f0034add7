//! Tests of the public interface, on run folders made in temporary directories.

mod comparison;
mod damage;
mod folder;
mod league;
mod recorder;
mod report;
mod safety;
mod summary;
mod transcripts;
mod urls;

use std::fs;
use std::path::Path;

use coevo_reports::{MessageRecord, RunFolder, Summary, TurnRecord, write_report};
use serde::Serialize;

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

fn run_of(path: &Path, scenario: &str, metrics: &str) -> RunFolder {
    let run = run_with(path, metrics);
    run.write("scenario.toml", scenario.as_bytes()).unwrap();
    run
}

/// As JSON Lines.
fn log(records: impl IntoIterator<Item = impl Serialize>) -> String {
    let line = |record| serde_json::to_string(&record).unwrap() + "\n";
    records.into_iter().map(line).collect()
}

fn put(run: &RunFolder, file: &str, text: impl ToString) {
    run.write(file, text.to_string().as_bytes()).unwrap();
}

/// With one space between words, however the lines were aligned and wrapped.
fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn said(run: &RunFolder) -> String {
    words(&Summary::read(run).unwrap().to_string())
}

/// The words of a page or an SVG file, without its tags.
fn visible(markup: &str) -> String {
    let body = markup.split_once("<body>").map_or(markup, |(_, body)| body);
    let body = body.replace("<code>", "").replace("</code>", "");
    let texts = body
        .split('<')
        .filter_map(|part| Some(part.split_once('>')?.1));
    let text = words(&Vec::from_iter(texts).join(" "));
    (text.replace("&#x27;", "'").replace("&#x2f;", "/")).replace("&quot;", "\"")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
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
        ..MessageRecord::default()
    }
}

/// Every stretch of `text` that follows `start` and runs to the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let parts = text.split(start).skip(1);
    parts.map(|part| part.split_once(end).unwrap().0).collect()
}
