//! Builds run folders for the tests, and picks text out of a report.

use std::fs;
use std::path::Path;

use coevo_reports::{
    MessageRecord, RunFolder, Summary, TurnRecord, write_report, write_report_with_secrets,
};
use serde::Serialize;
use serde_json::{Value, json};

const SCENARIO: &str = r#"
name = "duel"
seed = 7
policies = { red = {}, blue = {} }
roles = { attacker = { policy = "red" }, defender = { policy = "blue" }, judge = { script = "ok" } }
metrics = { wins = "mean(won)", unused = "none" }
train.steps = 12
"#;

pub fn run_with_metrics(path: &Path, metrics: &str) -> RunFolder {
    let run = RunFolder::create(path).unwrap();
    run.write("scenario.toml", SCENARIO.as_bytes()).unwrap();
    run.write("metrics.jsonl", metrics.as_bytes()).unwrap();
    run
}

pub fn run_with_scenario(path: &Path, scenario: &str, metrics: &str) -> RunFolder {
    let run = run_with_metrics(path, metrics);
    run.write("scenario.toml", scenario.as_bytes()).unwrap();
    run
}

pub fn jsonl(records: impl IntoIterator<Item = impl Serialize>) -> String {
    let line = |record| serde_json::to_string(&record).unwrap() + "\n";
    records.into_iter().map(line).collect()
}

pub fn write_file(run: &RunFolder, file: &str, text: impl ToString) {
    run.write(file, text.to_string().as_bytes()).unwrap();
}

/// Leaves one space between words, so that a test does not depend on alignment or wrapping.
pub fn collapse_whitespace(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

pub fn summary_words(run: &RunFolder) -> String {
    collapse_whitespace(&Summary::read(run).unwrap().to_string())
}

pub fn without_scripts(page: &str) -> String {
    let parts = page.split("</script>");
    parts
        .map(|part| part.split("<script").next().unwrap())
        .collect()
}

/// Each piece of JSON that a page holds for its script.
pub fn embedded(page: &str) -> Vec<Value> {
    let scripts = between(page, "<script type=\"application/json\">", "</script>");
    scripts
        .into_iter()
        .map(|json| serde_json::from_str(json).unwrap())
        .collect()
}

/// The page's sources of episodes, with each turn's texts in the place of their numbers.
pub fn sources(page: &str) -> Vec<Value> {
    fn resolve(value: &mut Value, texts: &Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| resolve(item, texts)),
            _ => *value = texts[value.as_u64().unwrap() as usize].clone(),
        }
    }
    let data = embedded(page).pop().unwrap();
    let mut sources = items(&data["sources"]).to_vec();
    for source in &mut sources {
        for episode in source["episodes"].as_array_mut().unwrap() {
            episode
                .get_mut("fields")
                .into_iter()
                .for_each(|text| resolve(text, &data["texts"]));
            for turn in episode["turns"].as_array_mut().unwrap() {
                for key in [
                    "text",
                    "prompt",
                    "transcript",
                    "ending",
                    "error",
                    "player",
                    "values",
                ] {
                    turn.get_mut(key)
                        .into_iter()
                        .for_each(|text| resolve(text, &data["texts"]));
                }
            }
        }
    }
    sources
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// The turns of a page's first source, by step and episode.
pub fn turns(page: &str) -> Vec<Value> {
    let mut episodes = items(&sources(page)[0]["episodes"]).to_vec();
    episodes.sort_by_key(|episode| (episode["step"].as_u64(), episode["number"].as_u64()));
    episodes
        .iter()
        .flat_map(|episode| items(&episode["turns"]).to_vec())
        .collect()
}

pub fn replies(page: &str) -> Vec<String> {
    let turns = turns(page).into_iter();
    turns
        .map(|turn| turn["text"].as_str().unwrap().to_owned())
        .collect()
}

/// The words of a page or an SVG file, without its tags.
pub fn visible_text(markup: &str) -> String {
    let body = markup.split_once("<body>").map_or(markup, |(_, body)| body);
    let body = without_scripts(body)
        .replace("<code>", "")
        .replace("</code>", "");
    let texts = body
        .split('<')
        .filter_map(|part| Some(part.split_once('>')?.1));
    let text = collapse_whitespace(&Vec::from_iter(texts).join(" "));
    (text.replace("&#x27;", "'").replace("&#x2f;", "/")).replace("&quot;", "\"")
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

pub fn report_html(runs: &[RunFolder]) -> String {
    let out = runs[0].report_file();
    write_report(runs, &out).unwrap();
    fs::read_to_string(out).unwrap()
}

pub fn report_with_secrets(runs: &[RunFolder]) -> String {
    let out = runs[0].path().join("whole.html");
    write_report_with_secrets(runs, &out).unwrap();
    fs::read_to_string(out).unwrap()
}

pub fn turn(step: u64, episode: usize, node: usize, id: &str, text: &str) -> TurnRecord<'static> {
    TurnRecord {
        step,
        episode,
        node,
        id: id.to_owned().into(),
        role: "attacker".into(),
        policy: Some("red".into()),
        version: Some(step.saturating_sub(1)),
        messages: vec![message("user", "Begin.")],
        text: text.to_owned().into(),
        ..TurnRecord::default()
    }
}

pub fn message(role: &'static str, content: &'static str) -> MessageRecord<'static> {
    MessageRecord {
        role: role.into(),
        content: content.into(),
        ..MessageRecord::default()
    }
}

/// Every stretch of `text` that follows `start` and runs to the next `end`.
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let parts = text.split(start).skip(1);
    parts.map(|part| part.split_once(end).unwrap().0).collect()
}

pub fn estimate(mean: f64) -> Value {
    json!({"mean": mean, "low": mean - 0.05, "high": mean + 0.05, "episodes": 100})
}

pub fn exploit(role: &str, mean: f64) -> Value {
    let attempt = |mean| json!({"after": estimate(mean)});
    json!({
        "role": role, "budget": 9, "conclusive": true,
        "against_step": attempt(mean), "against_step_0": attempt(0.75),
    })
}
