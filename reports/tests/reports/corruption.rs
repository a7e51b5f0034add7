//! A corrupt line or file is named and skipped, and the rest is still read.

use coevo_reports::{RunFolder, Summary, comparison, corruption_warnings};
use serde_json::json;
use tempfile::tempdir;

use crate::support::{
    assert_contains, collapse_whitespace, jsonl, replies, report_html, run_with_metrics,
    summary_words, turn, visible_text, write_file,
};

const LINES: [(&[u8], &str); 7] = [
    (b"garbage \x1b[2J", "it is not JSON"),
    (b"\0\0\0\0", "it is not JSON"),
    (b"{\"step\":3,\"wi", "it is cut short"),
    (b"{\"step\":1,\"warning\":\"\xff\"}", "it is not UTF-8"),
    (b"[1]", "its JSON has the wrong shape"),
    (b"{\"wins\":2}", "its JSON has the wrong shape"),
    (
        b"{\"step\":3,\"wins\":\"many\"}",
        "its JSON has the wrong shape",
    ),
];

/// Inserts `line` as the second line of the file.
fn insert(run: &RunFolder, file: &str, line: &[u8]) {
    let whole = std::fs::read_to_string(run.path().join(file)).unwrap();
    let (first, rest) = whole.split_once('\n').unwrap();
    let damaged = [first.as_bytes(), line, rest.as_bytes()].join(&b'\n');
    run.write(file, &damaged).unwrap();
}

#[test]
fn the_rest_of_a_log_is_read_and_the_line_named() {
    for file in ["metrics.jsonl", "notes.jsonl", "turns.jsonl"] {
        for (line, cause) in LINES {
            let dir = tempdir().unwrap();
            let metrics = jsonl([1, 2, 3].map(|step| json!({"step": step, "wins": step})));
            let runs = ["a", "b"].map(|name| run_with_metrics(&dir.path().join(name), &metrics));
            let run = &runs[0];
            let warning = |step| json!({"step": step, "warning": format!("note {step}")});
            write_file(run, "notes.jsonl", jsonl([1, 3].map(warning)));
            let turn =
                |(step, episode)| turn(step, episode, 0, "ask", &format!("at {step}.{episode}"));
            write_file(
                run,
                "turns.jsonl",
                jsonl([(1, 0), (1, 1), (2, 0), (3, 0)].map(turn)),
            );
            insert(run, file, line);

            let named = format!("{file}:2: damaged line left out: {cause}");
            assert_contains(&summary_words(run), &[&named, "wins 1.00 3.00"]);
            assert_contains(
                &collapse_whitespace(&comparison(&runs).unwrap()),
                &[&format!("a/{named}")],
            );
            let page = report_html(&runs[..1]);
            assert_contains(&visible_text(&page), &[&named, "note 3"]);
            assert_eq!(replies(&page), ["at 1.0", "at 1.1", "at 2.0", "at 3.0"]);
            let whole_path = format!("{}/{named}", run.path().display());
            assert_eq!(
                corruption_warnings(run),
                Vec::from_iter((file != "turns.jsonl").then_some(whole_path))
            );
        }
    }
}

#[test]
fn a_log_of_garbage_names_its_first_lines_and_counts_the_rest() {
    let dir = tempdir().unwrap();
    let messages = corruption_warnings(&run_with_metrics(dir.path(), &"x\n".repeat(5000)));
    assert_eq!(messages.len(), 11);
    assert!(messages[10].ends_with("metrics.jsonl: 4,990 more damaged lines left out"));
}

#[test]
fn impossible_statistics_count_as_corrupt() {
    for tally in [
        json!({"count": u64::MAX, "sum": 1, "squares": 1}),
        json!({"count": 2, "sum": 1, "squares": 1, "repeats": 3}),
        json!({"count": 2, "sum": 1, "squares": 1, "pairs": u64::MAX}),
    ] {
        let dir = tempdir().unwrap();
        let run = run_with_metrics(
            dir.path(),
            &jsonl((1..=4).map(|step| json!({"step": step, "wins": 1}))),
        );
        let note = |step| json!({"step": step, "tallies": {"wins": tally}});
        write_file(&run, "notes.jsonl", jsonl([1, 2].map(note)));
        assert_contains(
            &summary_words(&run),
            &["wins 1.00 1.00", "notes.jsonl:2: damaged"],
        );
    }
}

#[test]
fn a_damaged_scenario_is_refused_with_its_line() {
    let dir = tempdir().unwrap();
    let run = run_with_metrics(dir.path(), "");
    write_file(&run, "scenario.toml", "seed = 1\nname = \n");
    let error = Summary::read(&run).unwrap_err();
    assert!(error.is_bad_input());
    assert_contains(&error.to_string(), &["scenario.toml:2: "]);
}
