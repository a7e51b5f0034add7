//! Task files and drawn fields.

use std::collections::BTreeMap;
use std::ops::Range;

use coevo_language::{Error, Scenario};

use crate::{assert_refused, load_with, play};

const ECHO: &str = r#"roles.r.script = "{{ task.n }}"
turns = [{ role = "r" }]
tasks.file = "t.jsonl"
"#;

fn echo(rows: &str, set: &[&str]) -> Result<Scenario, Error> {
    load_with(ECHO, &[("t.jsonl", rows)], set)
}

fn texts(scenario: &Scenario, purpose: &str, indices: Range<u64>) -> Vec<String> {
    let text = |index| {
        let requests = scenario.preview_requests(scenario.task(purpose, index).unwrap());
        requests.unwrap().remove(0).script.unwrap().remove(0)
    };
    indices.map(text).collect()
}

fn ten_rows() -> String {
    (0..10).map(|n| format!("{{\"n\": {n}}}\n")).collect()
}

#[test]
fn each_pass_holds_every_row_in_a_new_order() {
    let scenario = echo(&ten_rows(), &[]).unwrap();
    let reseeded = echo(&ten_rows(), &["seed=1"]).unwrap();
    let passes = [
        texts(&scenario, "train", 0..10),
        texts(&scenario, "train", 10..20),
        texts(&scenario, "eval", 0..10),
        texts(&reseeded, "train", 0..10),
    ];
    for (index, pass) in passes.iter().enumerate() {
        assert!(!passes[..index].contains(pass));
        let mut sorted = pass.clone();
        sorted.sort();
        assert_eq!(sorted.concat(), "0123456789");
    }
    assert_eq!(texts(&scenario, "train", 3..7), passes[0][3..7]);
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_change_nothing() {
    let windows = format!("\u{feff}{}", ten_rows().replace('\n', "\r\n \r\n"));
    let windows = echo(&windows, &[]).unwrap();
    let plain = echo(&ten_rows(), &[]).unwrap();
    assert_eq!(windows.rows(), Some(10));
    assert_eq!(texts(&windows, "", 0..20), texts(&plain, "", 0..20));
}

#[test]
fn draws_fill_only_missing_fields_and_are_independent() {
    let set = [
        "tasks.draw={ n = [1, 2], m = ['a', 'b'] }",
        "roles.r.script={{ task.n }}{{ task.m }}",
    ];
    let scenario = echo("{}\n{\"n\": 9}", &set).unwrap();
    let mut counts = BTreeMap::new();
    for text in texts(&scenario, "", 0..1600) {
        *counts.entry(text).or_insert(0_u32) += 1;
    }
    assert_eq!(counts.len(), 6);
    for (text, expected) in [
        ("1a", 200),
        ("1b", 200),
        ("2a", 200),
        ("2b", 200),
        ("9a", 400),
    ] {
        assert!(counts[text].abs_diff(expected) < 50, "{counts:?}");
    }
}

#[test]
fn a_bad_row_is_named() {
    for (rows, place, cause) in [
        (
            "{\"n\": 1}\n\n{\"n\": }",
            "t.jsonl:3",
            "expected value at column 7",
        ),
        ("{\"n\": 1}\r\n[1]", "t.jsonl:2", "must be a JSON object"),
        ("\n", "s.toml:3", "has no rows"),
        ("{\"a\": 1}\n{\"b\": 1}", "s.toml:1", "fields are `a`, `b`"),
    ] {
        assert_refused(echo(rows, &[]), place, cause);
    }
}

#[test]
fn a_row_that_lacks_a_field_is_named_in_play() {
    let scenario = echo("{\"n\": 1}\n\n{\"m\": 1}", &[]).unwrap();
    let played = play(&scenario, 0).and(play(&scenario, 1));
    let cause = "has no field `n`, only [`m`] (step 1, task t.jsonl:3)";
    assert_refused(played, "s.toml:1", cause);
}

#[test]
fn a_guarded_field_may_be_absent() {
    for (set, turns) in [
        ("roles.r.script={{ task.n | default(0) }}", 1),
        ("roles.r.script={{ task.n if task.n is defined }}", 1),
        ("roles.r.script={{ task.n if 'n' in task }}", 1),
        ("roles.r.script={{ task.get('n', 0) }}", 1),
        ("turns.r.when=task.n is defined", 0),
    ] {
        let scenario = echo("{\"m\": 1}", &[set]).unwrap();
        assert_eq!(play(&scenario, 0).unwrap().turns.len(), turns, "{set}");
    }
}
