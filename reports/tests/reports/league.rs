//! The report's cross-play tables, ratings and exploiters.

use std::fs;
use std::path::Path;

use coevo_reports::RunFolder;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{
    assert_contains, between, estimate, exploit, report_html, run_with_scenario, visible_text,
    without_scripts, write_file,
};

fn run(path: &Path, league: &str) -> RunFolder {
    let scenario = format!(
        "roles = {{ a = {{}}, b = {{}} }}\n[league]\nsides = {{ red = ['a'], blue = ['b'] }}\n{league}"
    );
    run_with_scenario(path, &scenario, "{\"step\":9}\n")
}

/// A result with the same value in every cell, and with only the keys that format 1 had.
fn tournament(step: u64, size: usize, mean: f64) -> Value {
    let names = Vec::from_iter((0..size).map(|step| format!("step {step}")));
    json!({
        "step": step,
        "cross_play": {
            "sides": ["red", "blue"], "rows": names, "columns": names,
            "win_rates": vec![vec![estimate(mean); size]; size],
        },
        "nash": {"red": {"step 0": 1}, "blue": {"step 0": 1}},
        "ratings": {"red": {"step 0": estimate(0.0)}},
        "regressions": [],
    })
}

fn cells(page: &str) -> Vec<&str> {
    between(page, "<td title=\"", "</td>")
}

#[test]
fn a_cell_of_one_episode_shows_its_count_and_doubt() {
    let dir = tempdir().unwrap();
    let run = run(dir.path(), "");
    let mut result = tournament(9, 2, 0.05);
    result["cross_play"]["win_rates"][0] =
        json!([{"mean": 0, "low": 0, "high": 0.83, "episodes": 1}, null]);
    write_file(&run, "league.json", result);
    let page = report_html(&[run]);
    let cells = cells(&page);
    assert_eq!(
        cells[0],
        "red step 0 against blue step 0: 0 (0 to 0.830), 1 episode\" class=\"doubtful\">0.00?\
         <small>0.00 to 0.83</small><small>n=1</small>"
    );
    assert!(cells[1].ends_with("no result\">-"));
    // 60% of blue's colour.
    assert_contains(cells[2], &["background: #66AAD1\">0.05<", "n=100"]);
    assert!(!page.contains("<h3>Nash"));
}

#[test]
fn every_cell_of_a_large_table_has_a_number_and_a_tooltip() {
    for (size, shown) in [(13, 13), (40, 40), (100, 64)] {
        let dir = tempdir().unwrap();
        let run = run(dir.path(), "");
        write_file(&run, "eval.json", tournament(9, size, 0.25));
        let page = report_html(&[run]);
        let cells = cells(&page);
        assert_eq!(cells.len(), shown * shown);
        assert!(
            cells
                .iter()
                .all(|cell| cell.ends_with(">0.25<small>n=100</small>"))
        );
        let last = size - 1;
        assert!(
            cells[cells.len() - 1]
                .starts_with(&format!("red step {last} against blue step {last}"))
        );
        assert_eq!(page.contains("64 and 64 are shown"), size > shown);
        let scale = between(&page, "<p class=\"scale\">", "</p>")[0];
        assert_eq!(visible_text(scale), "0.25 0.38 0.50 0.62 0.75");
        let svg = fs::read_to_string(dir.path().join("charts/cross-play-red-s-mean-payoff.svg"));
        assert_eq!(svg.unwrap().matches(")\"><title>").count(), shown * shown);
    }
}

#[test]
fn payoffs_are_in_their_own_units() {
    for (league, set, own_range) in [
        ("range = [-2.0, 2.0]", vec![], Value::Null),
        ("range = [0, 9]", vec!["league.range=[-2, 2]"], Value::Null),
        ("range = [0, 9]", vec![], json!([-2, 2])),
    ] {
        let dir = tempdir().unwrap();
        let run = run(dir.path(), &format!("payoff = 'returns[0]'\n{league}"));
        let mut result = tournament(9, 1, 0.475);
        result["set"] = json!(set);
        result["exploit"] = exploit("a", 0.6);
        result["exploit"]["range"] = own_range.clone();
        result["cross_play"]["range"] = own_range;
        write_file(&run, "eval.json", result);
        let page = visible_text(&report_html(&[run]));
        assert_contains(
            &page,
            &[
                "red's mean payoff, returns[0]",
                "-0.10 -0.30 to 0.10 n=100",
                "a mean payoff of 0.400 (0.200 to 0.600; 100 episodes) against step 9, and 1.00 ",
            ],
        );
        assert!(!page.contains("win rate") && !page.contains("wins"));
    }
}

#[test]
fn a_league_that_is_not_constant_sum_has_two_tables_and_no_ratings() {
    let dir = tempdir().unwrap();
    let run = run(dir.path(), "payoff = { red = 'saved', blue = 'earned' }");
    let mut result = tournament(9, 1, 0.3);
    result.as_object_mut().unwrap().remove("ratings");
    result["cross_play"]["range"] = json!([0, 10]);
    result["cross_play"]["constant_sum"] = json!(false);
    result["cross_play"]["payoffs"] = json!([[[estimate(3.0)]], [[estimate(2.0)]]]);
    let regression = |later| json!({"side": "blue", "earlier": "step 0", "later": format!("step {later}"), "opponent": "step 3"});
    result["regressions"] = (1..=7).map(regression).collect();
    write_file(&run, "league.json", result);
    let page = report_html(&[run]);
    assert_contains(cells(&page)[0], &[">3.0<"]);
    assert_contains(cells(&page)[1], &[">2.0<"]);
    assert_contains(
        &visible_text(&page),
        &[
            "red's mean payoff, saved",
            "blue's mean payoff, earned",
            "not constant-sum",
            "2 more regressions",
            "blue at step 7 clearly earns less against the other side's step 3 than it did at step 0.",
        ],
    );
    assert!(!page.contains("Elo") && !page.contains("loses to"));
}

#[test]
fn each_part_comes_from_the_newest_result_that_has_it() {
    let dir = tempdir().unwrap();
    let run = run(dir.path(), "");
    write_file(&run, "league.json", tournament(8, 1, 0.11));
    let mut first = tournament(9, 1, 0.22);
    first["exploit"] = exploit("a", 0.33);
    let mut second = tournament(8, 1, 0.44);
    second["set"] = json!(["x=1"]);
    let third = json!({"step": 7, "set": ["y=2"], "exploit": exploit("b", 0.55)});
    let untrained = json!({"step": 9, "untrained": ["a"], "set": ["z=3"]});
    for result in [first, second, third, untrained] {
        run.add_evaluation(result.to_string().as_bytes()).unwrap();
    }
    let page = report_html(std::slice::from_ref(&run));
    assert_eq!(cells(&page).len(), 1);
    assert_contains(cells(&page)[0], &[">0.44<"]);
    assert_contains(
        &visible_text(&page),
        &[
            "From coevo eval of step 8, with --set x=1 (evals/0002.json).",
            "A fresh a, trained for 9 steps, gets a mean payoff of 0.330",
            "From coevo eval of step 9 (evals/0001.json).",
            "A fresh b, trained for 9 steps, gets a mean payoff of 0.550",
            "From coevo eval of step 7, with --set y=2 (evals/0003.json).",
        ],
    );
    assert!(!page.contains("z=3"));

    write_file(&run, "league.json", tournament(20, 1, 0.11));
    let page = report_html(&[run]);
    assert_eq!(cells(&page).len(), 2);
    assert_contains(&page, &["From training, up to step 20"]);
}

#[test]
fn a_damaged_result_is_named_and_gives_way_to_the_one_before() {
    let mut ragged = tournament(9, 2, 0.25);
    ragged["cross_play"]["win_rates"] = json!([[estimate(0.25)]]);
    ragged["cross_play"]["range"] = json!([1, 1]);
    let damaged: [&[u8]; 5] = [
        b"",
        b"{\"st",
        b"\xff",
        b"[]",
        b"{\"step\":9,\"cross_play\":4}",
    ];
    for bytes in damaged {
        let dir = tempdir().unwrap();
        let run = run(dir.path(), "");
        write_file(&run, "evals/0001.json", &ragged);
        run.write("evals/0002.json", bytes).unwrap();
        let page = report_html(&[run]);
        assert_contains(
            &visible_text(&page),
            &["evals/0002.json: damaged file left out"],
        );
        assert_eq!(cells(&page).len(), 4);
        assert!(!without_scripts(&page).contains("NaN"));
    }
}
