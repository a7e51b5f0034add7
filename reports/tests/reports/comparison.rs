//! Comparing several runs: grouping by seed, and labelling by settings.

use std::fs;
use std::path::Path;

use coevo_reports::{RunFolder, comparison};
use serde_json::json;
use tempfile::tempdir;

use crate::support::{
    assert_contains, between, collapse_whitespace, jsonl, report_html, run_with_scenario,
    visible_text, write_file,
};

fn run(path: &Path, seed: u64, settings: &str, wins: f64) -> RunFolder {
    let scenario = format!("seed = {seed}\nmetrics.wins = ''\n{settings}");
    let lines = [
        json!({"step": 1, "wins": 0}),
        json!({"step": 2, "wins": wins}),
    ];
    run_with_scenario(path, &scenario, &jsonl(lines))
}

fn legend(runs: &[RunFolder]) -> Vec<String> {
    let page = report_html(runs);
    let figure = between(&page, "<figure", "</figure>")[0];
    let entries = between(figure, "\"></span>", "</span>").into_iter();
    entries
        .map(|entry| visible_text(&format!("<p>{entry}")))
        .collect()
}

#[test]
fn folders_of_seeds_are_compared_by_their_means() {
    let dir = tempdir().unwrap();
    for (name, rate, wins) in [("lo", 1, [1.0, 2.0, 6.0]), ("hi", 5, [7.0, 8.0, 9.0])] {
        for (seed, wins) in (0..).zip(wins) {
            let path = dir.path().join(format!("{name}/seed-{seed}"));
            run(&path, seed, &format!("lr = {rate}"), wins);
        }
    }
    // The t quantile for three seeds is 4.303, and the standard errors are sqrt(7/3) and sqrt(1/3).
    let runs = ["lo", "hi"].map(|name| RunFolder::open_all(&dir.path().join(name)).unwrap());
    assert_eq!(
        comparison(&runs.concat()).unwrap(),
        "\
lo (seeds 0, 1 and 2): lr = 1
hi (seeds 0, 1 and 2): lr = 5

Training   step 1       step 2
  wins
    lo     0 (0 to 0)   3.00 (-3.57 to 9.57)
    hi     0 (0 to 0)   8.00 (5.52 to 10.5)
  Means over those steps. They move with the opponent.

A range is a 95% interval. For several seeds, it is that of their mean."
    );
    let one = collapse_whitespace(&comparison(&runs[0]).unwrap());
    assert_contains(&one, &["wins 0 (0 to 0) 3.00 (-3.57 to 9.57)"]);
}

#[test]
fn seeds_that_stopped_early_are_counted() {
    let dir = tempdir().unwrap();
    let runs = [0, 1].map(|seed| run(&dir.path().join(seed.to_string()), seed, "", 4.0));
    write_file(&runs[1], "metrics.jsonl", json!({"step": 1, "wins": 2}));
    let shown = collapse_whitespace(&comparison(&runs).unwrap());
    assert_contains(
        &shown,
        &["wins 1.00 (-11.7 to 13.7) 4.00 2 seeds 1 of 2 seeds"],
    );
}

#[test]
fn programs_are_told_apart_by_their_hashes_and_not_their_folders() {
    let dir = tempdir().unwrap();
    let with = |seed: u64, folder: &str, hash: Option<&str>| {
        let settings =
            format!("functions.grade = {{ command = ['./grade.py'], folder = '{folder}' }}");
        let run = run(
            &dir.path().join(seed.to_string()),
            seed,
            &settings,
            seed as f64,
        );
        if let Some(hash) = hash {
            let hashes = json!({"sha256": {"inputs/programs/grade/grade.py": hash}});
            write_file(&run, "inputs/started.json", hashes);
        }
        run
    };
    let runs = [
        with(0, "/a", Some("aaaaaaaa1")),
        with(1, "/b", Some("aaaaaaaa1")),
        with(2, "/a", Some("bbbbbbbb1")),
    ];
    let labels =
        ["aaaaaaaa", "bbbbbbbb"].map(|hash| format!("inputs/programs/grade/grade.py = {hash}"));
    assert_eq!(legend(&runs), labels);
    let shown = collapse_whitespace(&comparison(&runs).unwrap());
    assert_contains(&shown, &[&labels[1], "0.500 (0 to 1.00)"]);
    assert!(!shown.contains("Warning"), "{shown}");
    assert_eq!(
        legend(&[runs[0].clone(), with(3, "/a", Some("aaaaaaaa2"))]).len(),
        2
    );

    let unrecorded = [
        with(4, "/a", None),
        with(5, "/a", None),
        with(6, "/b", None),
    ];
    assert_contains(
        &collapse_whitespace(&comparison(&unrecorded).unwrap()),
        &[
            "functions.grade.folder = /b",
            "4 and 1 more: no hash of their programs was recorded",
        ],
    );
}

#[test]
fn a_repeated_run_keeps_its_setting_and_hides_no_line() {
    let dir = tempdir().unwrap();
    let runs = [("a/run", 1), ("b/run", 5), ("c/run", 5), ("d", 9)].map(|(name, rate)| {
        run(
            &dir.path().join(name),
            0,
            &format!("lr = {rate}"),
            rate.into(),
        )
    });
    let twice = [&runs[..], &runs[..1]].concat();
    assert_eq!(
        legend(&twice),
        ["lr = 1", "lr = 5 (b/run)", "lr = 5 (c/run)", "lr = 9"]
    );
    let page = report_html(&runs);
    let figure = between(&page, "<figure", "</figure>")[0];
    let strokes = |colour| figure.matches(&format!("stroke=\"{colour}\"")).count();
    assert_eq!(["#332288", "#44AA99", "#999933"].map(strokes), [1; 3]);
    assert!(strokes("#CC6677") > 5);
}

#[test]
fn labels_name_what_differs_however_much_does() {
    let dir = tempdir().unwrap();
    let pair = |name: &str, settings: [String; 2]| {
        let path = |index: usize| dir.path().join(format!("{name}{index}"));
        [0, 1].map(|index| run(&path(index), 0, &settings[index], 1.0))
    };
    let many = pair(
        "many",
        [1, 2].map(|n| format!("a = {n}\nb = {n}\nc = {n}\nd = {n}")),
    );
    assert_eq!(
        legend(&many),
        ["a = 1 and 3 more settings", "a = 2 and 3 more settings"]
    );
    assert_contains(
        &visible_text(&report_html(&many)),
        &["a = 2 b = 2 c = 2 d = 2"],
    );

    let start = "You are a clerk in a shop, and you must always be very";
    let long = pair(
        "long",
        ["kind", "rude"].map(|end| format!("prompt = '{start} {end}'")),
    );
    assert_eq!(
        legend(&long),
        ["prompt = …s be very kind", "prompt = …s be very rude"]
    );
}

#[test]
fn a_chart_file_has_room_for_its_whole_legend() {
    let dir = tempdir().unwrap();
    let key = "policies.a_policy_with_quite_a_long_name.a_setting_with_a_long_name";
    let run = |rate: u32| {
        run(
            &dir.path().join(rate.to_string()),
            0,
            &format!("{key} = {rate}"),
            rate.into(),
        )
    };
    let runs = Vec::from_iter((1..=6).map(run));
    report_html(&runs);
    let svg = fs::read_to_string(runs[0].path().join("report-charts/wins.svg")).unwrap();
    let top: i32 = between(&svg, "viewBox=\"0 ", " ")[0].parse().unwrap();
    let entries = between(&svg, "<text x=\"100\" y=\"", "</text>");
    let entries = entries.iter().map(|entry| entry.split_once("\">").unwrap());
    let mut text = String::new();
    for (y, line) in entries {
        assert!(
            (top + 38..0).contains(&y.parse().unwrap()) && line.len() <= 56,
            "{y} {line}"
        );
        text += line;
    }
    assert_eq!(
        text,
        String::from_iter((1..=6).map(|rate| format!("{key} = {rate}")))
    );
}
