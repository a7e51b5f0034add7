//! The report's charts, tables and escaping.

use coevo_reports::{MessageRecord, RunFolder, StepMetrics, TurnRecord, write_report};
use serde_json::json;
use tempfile::tempdir;

use crate::support::{
    assert_contains, between, embedded, items, replies, report_html, report_with_secrets,
    run_with_metrics, turn, visible_text, without_scripts,
};

fn metrics(steps: u64) -> String {
    let line = |step: u64| {
        let line = json!({
            "step": step, "step_seconds": 10, "wins": step % 3, "latest/wins": 10,
            "attacker/reward": 1, "defender/reward": 2, "attacker/entropy": 3, "red/grad_norm": 4,
        });
        format!("{line}\n")
    };
    let first = "{\"step\":0,\"eval/a/wins\":0.5,\"eval_seconds\":5}\n".to_owned();
    first + &(1..=steps).map(line).collect::<String>()
}

/// The colours of the bold lines of a chart.
fn line_colours(svg: &str) -> Vec<&str> {
    between(svg, "<polyline fill=\"none\" opacity=\"1\" stroke=\"", "\"")
}

#[test]
fn a_run_gets_its_facts_and_a_chart_per_logged_figure() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run_with_metrics(dir.path(), &metrics(12))]);
    assert!(page.contains("<h1>duel</h1>"));
    assert!(page.contains("seed 7 · 12 steps · 2 min 5 s<"));
    assert_contains(&visible_text(&page), &["wins 1.20 5 steps 1.00 5 steps"]);
    assert!(page.contains("train.steps = 12"));

    let figures = between(&page, "<figure", "</figure>");
    let drawn: Vec<_> = (figures.iter())
        .map(|figure| (between(figure, "<b>", "<")[0], line_colours(figure)))
        .collect();
    let neutral = "#39424E";
    let attacker = "#D55E00";
    let defender = "#0072B2";
    let expected = [
        ("wins", vec![neutral]),
        ("wins", vec![neutral]),
        ("wins", vec![neutral]),
        ("Reward", vec![attacker, defender]),
        ("Entropy", vec![attacker]),
        ("Gradient norm", vec![attacker]),
    ];
    assert_eq!(drawn, expected);

    let labels: Vec<_> = figures[1]
        .lines()
        .filter(|line| !line.contains(['<', '>', ' ']))
        .collect();
    assert_eq!(
        labels.join(" ").trim(),
        "wins step 0 0.5 1.0 1.5 2.0 0 2 4 6 8 10 12"
    );
    assert_eq!(figures[1].matches("opacity=\"0.3\"").count(), 1);
    assert_eq!(figures[0].matches("<circle").count(), 1);
}

#[test]
fn the_page_loads_nothing() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run_with_metrics(dir.path(), &metrics(3))]);
    let page = page.replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    let page = page
        .replace(r#"xmlns=\"http://www.w3.org/2000/svg\""#, "")
        .replace("href=\"#", "");
    for outside in ["://", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn text_from_users_and_models_is_only_ever_text() {
    const TEXT: &str = "<script>{{ 7*7 }}";
    const REPLY: &str = "<!--<script></script><img>";
    let dir = tempdir().unwrap();
    let runs = ["<script>", "other"].map(|name| {
        let run = RunFolder::create(&dir.path().join(name)).unwrap();
        let scenario = "name = 'X'\nroles.'X'.policy = 'X'\npolicies.'X' = {}\nmetrics.'X' = ''";
        let scenario = scenario.replace('X', TEXT);
        run.write("scenario.toml", scenario.as_bytes()).unwrap();
        let message = MessageRecord {
            role: TEXT.into(),
            content: TEXT.into(),
            extra: [(TEXT.to_owned(), TEXT.into())].into_iter().collect(),
        };
        let turn = TurnRecord {
            role: TEXT.into(),
            policy: Some(TEXT.into()),
            ending: Some(TEXT.into()),
            messages: vec![
                crate::support::message("system", TEXT),
                message.clone(),
                message,
            ],
            ..turn(1, 0, 0, "<script>", REPLY)
        };
        let keys = ["X", "X/reward", "X/grad_norm", "eval/X/X"];
        let values = keys.map(|key| (key.replace('X', TEXT), 1.0)).into();
        let mut recorder = run.recorder().unwrap();
        recorder.log_turn(&turn).unwrap();
        recorder.log_step(&StepMetrics { step: 1, values }).unwrap();
        run
    });
    let page = report_with_secrets(&runs);
    let escaped = "&lt;script&gt;{{ 7*7 }}";
    assert_eq!(page.matches("<script").count(), embedded(&page).len() + 1);
    assert!(!page.contains("<!--") && !page.contains("<img"));
    assert!(!page.contains("&gt;49") && !page.contains("&amp;lt;"));
    assert!(page.contains(&format!("<h1>{escaped}</h1>")));
    assert_eq!(replies(&page), [REPLY]);
    assert!(page.contains(&format!("{escaped}\n</text>")));
}

#[test]
fn odd_runs_draw() {
    let wins = |values: &[(u64, f64)]| -> String {
        let line = |(step, wins): &_| format!("{}\n", json!({ "step": step, "wins": wins }));
        values.iter().map(line).collect()
    };
    let extreme = |step| (step, [f64::MAX, f64::MIN, 5e-324][step as usize % 3]);
    let extremes: Vec<_> = (1..=30).map(extreme).collect();
    for (metrics, points, facts) in [
        (String::new(), 0, "0 of 12 steps"),
        ("{\"step\":1,\"wins\":null}".into(), 0, "1 of 12 steps"),
        (wins(&[(1, 0.5)]), 1, "1 of 12 steps"),
        (wins(&[(1, 0.5)]) + "{\"step\":2,\"wi", 1, "1 of 12 steps"),
        (wins(&[(1, 0.0), (2, 0.0)]), 2, "2 of 12 steps"),
        (wins(&[(1, 1.0), (2, 3.0), (12, 2.0)]), 3, " 12 steps<"),
        (wins(&[(u64::MAX, 1.0)]), 1, "551615 steps"),
        (wins(&extremes), 30, " 30 steps<"),
    ] {
        let dir = tempdir().unwrap();
        let page = report_html(&[run_with_metrics(dir.path(), &metrics)]);
        assert!(page.contains(facts), "{metrics}");
        assert_eq!(page.contains(">unfinished<"), facts.contains(" of "));
        assert!(page.contains("No turns were logged."));
        assert!(!without_scripts(&page).contains("NaN"), "{metrics}");
        let line = between(&page, "stroke-width=\"8\" points=\"", "\"").concat();
        assert_eq!(line.matches(',').count(), points, "{metrics}");
        assert!(!line.contains('-'), "{line}");
    }
}

#[test]
fn a_long_run_makes_a_small_page() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run_with_metrics(dir.path(), &metrics(10_000))]);
    assert!(page.len() < 200_000, "{} bytes", page.len());
    assert_contains(&page, &["This page holds 402 of 10,000 points."]);
}

#[test]
fn a_chart_carries_its_values_and_says_whose_episodes_they_are() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run_with_metrics(dir.path(), &metrics(2))]);
    let charts = embedded(&page);
    let link = |evaluation, role| json!({"group": 0, "evaluation": evaluation, "role": role});
    assert_eq!(charts[0]["rows"], json!([[0, 0.5]]));
    assert_eq!(charts[0]["traces"][0]["episodes"], link(Some("a"), None));
    let reward = charts
        .iter()
        .find(|chart| chart["file"] == "reward")
        .unwrap();
    assert_eq!(reward["columns"], json!(["step", "attacker", "defender"]));
    assert_eq!(reward["rows"], json!([[1, 1.0, 2.0], [2, 1.0, 2.0]]));
    assert_eq!(
        items(&reward["traces"])[1]["episodes"],
        link(None, Some("defender"))
    );
    assert_contains(
        &page,
        &["aria-label=\"wins. A line chart of wins by step. wins: 1.00 to 2.00.\""],
    );
}

#[test]
fn the_contents_link_to_every_section() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run_with_metrics(dir.path(), &metrics(2))]);
    let sections = between(&page, "<section id=\"", "\"");
    assert_eq!(sections.len(), 8);
    assert_eq!(between(&page, "<a href=\"#", "\""), sections);
}

#[test]
fn several_runs_get_a_row_and_a_line_each() {
    let dir = tempdir().unwrap();
    let first = run_with_metrics(&dir.path().join("first"), "{\"step\":1,\"wins\":7}\n");
    let second = run_with_metrics(&dir.path().join("second"), &metrics(2));
    let page = report_html(&[first, second]);

    let table = between(&page, "<table>", "</table>")[0];
    assert_contains(
        &visible_text(table),
        &[
            "wins first - - second 0.500 -",
            "first: Before: step 1. After: -. second: Before: step 1. After: step 2.",
            "wins first 7.00 1 step - second 1.00 1 step 2.00 1 step",
        ],
    );

    let figures = between(&page, "<figure", "</figure>");
    assert_eq!(line_colours(figures[0]), ["#44AA99"]);
    assert_eq!(line_colours(figures[1]), ["#332288", "#44AA99"]);
    assert!(
        figures[1].contains("#332288\"></span>first<")
            && figures[1].contains("#44AA99\"></span>second<")
    );
}

#[test]
fn seeds_become_a_mean_and_settings_the_legend() {
    let dir = tempdir().unwrap();
    let runs = [(0, 1, 2), (1, 1, 6), (0, 5, 9)].map(|(seed, rate, wins)| {
        let lines = format!("{{\"step\":1,\"wins\":0}}\n{{\"step\":2,\"wins\":{wins}}}\n");
        let run = run_with_metrics(&dir.path().join(format!("{seed}-{rate}")), &lines);
        let scenario = format!("seed = {seed}\npolicies.red.lr = {rate}\nmetrics.wins = ''");
        run.write("scenario.toml", scenario.as_bytes()).unwrap();
        run
    });
    let page = report_html(&runs);
    assert_contains(
        &visible_text(&page),
        &["4.00 -21.4 to 29.4 2 seeds", "9.00 1 step"],
    );
    let figure = between(&page, "<figure", "</figure>")[0];
    assert!(figure.contains(">policies.red.lr = 1<") && figure.contains(">policies.red.lr = 5<"));
    assert_eq!(
        (
            line_colours(figure).len(),
            figure.matches("<polygon").count()
        ),
        (2, 1)
    );
    let beside = |name| std::fs::read_to_string(runs[0].path().join(name)).unwrap();
    assert_eq!(
        beside("report-metrics.csv"),
        "run,step,wins\n0-1,1,0\n0-1,2,2\n1-1,1,0\n1-1,2,6\n0-5,1,0\n0-5,2,9\n"
    );
    assert!(beside("report-charts/wins.svg").contains("policies.red.lr = 5"));
}

#[test]
fn notes_give_intervals_and_warnings() {
    let dir = tempdir().unwrap();
    let run = run_with_metrics(dir.path(), &metrics(2));
    let estimates = json!({"wins": {"mean": 0.5, "low": 0.25, "high": 0.75, "episodes": 1200}});
    let notes = [
        json!({"step": 0, "evaluation": {"name": "a", "estimates": estimates}}),
        json!({"step": 2, "warning": "`<b>` is stuck"}),
    ];
    run.write(
        "notes.jsonl",
        format!("{}\n{}\n", notes[0], notes[1]).as_bytes(),
    )
    .unwrap();
    let page = report_html(&[run]);
    assert_contains(
        &visible_text(&page),
        &["0.500 0.250 to 0.750 1,200 episodes"],
    );
    assert!(page.contains("<code>&lt;b&gt;</code> is stuck."));
}

#[test]
fn no_runs_is_bad_input() {
    let dir = tempdir().unwrap();
    let out = dir.path().join("report.html");
    assert!(write_report(&[], &out).unwrap_err().is_bad_input());
    assert!(!out.exists());
}
