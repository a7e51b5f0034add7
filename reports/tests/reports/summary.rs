//! The plain-text summary and its warnings.

use coevo_reports::{Note, NoteKind, RunningStats, Summary};
use serde_json::json;
use tempfile::tempdir;

use crate::support::{
    assert_contains, collapse_whitespace, jsonl, report_html, run_with_metrics, run_with_scenario,
    summary_words, visible_text, write_file,
};

fn summary(metrics: &str) -> String {
    let dir = tempdir().unwrap();
    let run = run_with_metrics(dir.path(), metrics);
    Summary::read(&run).unwrap().to_string()
}

#[test]
fn evaluations_compare_their_ends_and_training_five_steps_at_each() {
    let mut metrics = String::from("{\"step\":0,\"eval/a/wins\":0.23,\"eval/b/length\":1500}\n");
    for step in 1..=12 {
        let mut line = json!({ "step": step, "wins": step });
        match step {
            2 => line["defender/reward"] = json!(-1),
            4 => line["defender/reward"] = json!(0.5),
            6 => line["attacker/reward"] = json!(9),
            7 => line["eval/a/wins"] = json!(0.9),
            10 => line["eval/b/length"] = json!(12.34),
            12 => line["eval/a/wins"] = json!(0.02),
            _ => {}
        }
        metrics += &format!("{line}\n");
    }
    // wins: (1+2+3+4+5)/5 and (8+9+10+11+12)/5. The defender: (-1+0.5)/2, then no value.
    assert_eq!(
        summary(&metrics),
        "\
Evaluation a        step 0              step 12
  wins              0.230               0.0200

Evaluation b        step 0              step 10
  length            1500                12.3

Training            steps 1-5           steps 8-12
  wins              3.00                10.0
                    5 steps             5 steps
  defender reward   -0.250              -
                    2 steps, per turn
  Means over those steps. They move with the opponent."
    );
}

#[test]
fn the_ends_of_a_short_run_share_no_step() {
    for (steps, table) in [
        (1, "Training step 1 - wins 1.00 - 1 step"),
        (3, "Training step 1 step 3 wins 1.00 3.00"),
        (4, "Training steps 1-2 steps 3-4 wins 1.50 3.50"),
    ] {
        let line = |step| format!("{}\n", json!({ "step": step, "wins": step }));
        let shown = summary(&(1..=steps).map(line).collect::<String>());
        assert!(collapse_whitespace(&shown).starts_with(table), "{shown}");
    }
}

#[test]
fn a_run_cut_off_early_has_no_after() {
    assert_eq!(summary(""), "No figures were recorded.");
    assert_eq!(
        summary("{\"step\":0,\"eval/a/wins\":0.5}\n{\"step\":1,\"eval/a/wi"),
        "Evaluation a   step 0   -\n  wins         0.500    -"
    );
}

fn tallies(step: u64, wins: &[f64], rewards: &[&[f64]]) -> Note {
    let mut reward = RunningStats::default();
    rewards.iter().for_each(|item| reward.add_cluster(item));
    let wins = wins.iter().copied().collect();
    let all = [
        ("wins".to_owned(), wins),
        ("attacker/reward".to_owned(), reward),
    ];
    Note {
        step,
        kind: NoteKind::Tallies(all.into()),
    }
}

#[test]
fn training_rows_merge_their_steps_tallies() {
    let dir = tempdir().unwrap();
    let line = |step| json!({"step": step, "wins": step % 2, "attacker/reward": 4});
    let run = run_with_metrics(dir.path(), &jsonl((1..=4).map(line)));
    let notes = [
        tallies(1, &[1.0; 15], &[&[2.0, 2.0], &[3.0, 3.0]]),
        tallies(2, &[0.0; 35], &[&[4.0, 4.0], &[5.0, 5.0], &[6.0, 6.0]]),
        tallies(4, &[0.0; 9], &[&[4.0]]),
    ];
    write_file(&run, "notes.jsonl", jsonl(notes));
    // 15 of 50, and not the mean of 1 and 0. Step 3 has no tally, so its span has no interval.
    assert_contains(
        &summary_words(&run),
        &[
            "wins 0.300 (0.190 to 0.438) 0.500 50 episodes 2 steps",
            // The episodes are 2 to 6, whose interval by the tables is 2.04 to 5.96.
            "attacker reward 4.00 (2.0",
            ") 4.00 10 turns in 5 episodes",
        ],
    );
    let page = visible_text(&report_html(&[run]));
    assert_contains(&page, &["wins 0.300 0.190 to 0.438 50 episodes"]);
}

#[test]
fn the_table_fits_in_100_columns() {
    let dir = tempdir().unwrap();
    let long = "a_metric_with_a_name_that_goes_on_for_far_longer_than_any_should";
    let key = format!("eval/a/{long}");
    let line = |step| json!({"step": step, &key: -0.000_123, "eval/a/b\x1b[2J": 1});
    let run = run_with_metrics(dir.path(), &jsonl([0, 1].map(line)));
    let estimate = json!({"mean": -0.000_123, "low": -0.000_234, "high": -0.000_1, "episodes": 2000, "distinct": 36});
    let note =
        |step| json!({"step": step, "evaluation": {"name": "a", "estimates": {long: estimate}}});
    write_file(&run, "notes.jsonl", jsonl([0, 1].map(note)));
    let shown = Summary::read(&run).unwrap().to_string();
    assert_contains(
        &shown,
        &[
            long,
            "-0.000123 (-0.000234 to -0.000100)",
            "2,000 episodes, 36 distinct",
        ],
    );
    assert!(
        shown.lines().all(|line| line.chars().count() <= 100),
        "{shown}"
    );
    assert!(!shown.contains('\x1b'));
}

#[test]
fn replies_that_are_mostly_cut_off_are_named() {
    let rising = [0.0; 15]
        .into_iter()
        .chain([0.8; 5])
        .map(|share| (share, 8));
    for (least, steps, expected) in [
        (
            0,
            vec![(0.96, 25)],
            Some("96% of the replies of `a` in training"),
        ),
        (
            0,
            vec![(1.0, 1), (0.5, 3)],
            Some("62% of the replies of `a` in training"),
        ),
        (
            0,
            rising.collect(),
            Some("80% of the replies of `a` in steps 16-20"),
        ),
        (0, vec![(1.0, 1), (0.25, 8)], None),
        (0, vec![(0.5, 8)], None),
        (12, vec![(1.0, 8)], None),
    ] {
        let dir = tempdir().unwrap();
        let scenario = format!("roles.a = {{ max_tokens = 12, min_tokens = {least} }}");
        let line =
            |(step, (share, turns))| json!({"step": step, "a/cut_off": share, "a/turns": turns});
        let run = run_with_scenario(dir.path(), &scenario, &jsonl((1..).zip(steps).map(line)));
        let shown = summary_words(&run);
        assert_contains(&shown, expected.as_slice());
        assert_eq!(
            shown.contains("cut off by `max_tokens = 12`"),
            expected.is_some(),
            "{shown}"
        );
        assert_eq!(
            report_html(&[run]).contains("were cut off"),
            expected.is_some()
        );
    }
}

#[test]
fn turns_that_went_missing_are_counted() {
    let dir = tempdir().unwrap();
    let line = |step| {
        json!({
            "step": step, "judge/turns": 20, "judge/undecided": 5, "judge/unread": 5,
            "judge/withheld": 1, "judge/refused": 2, "judge/unscored": 0,
            "defender/unscored": 3, "defender/unread": 4,
        })
    };
    let shown = summary_words(&run_with_metrics(dir.path(), &jsonl([1, 2].map(line))));
    assert_contains(
        &shown,
        &[
            "10 of 40 (25%) training turns of `judge` gave a verdict that could not be read.",
            "2 of 40 (5%) training turns of `judge` had the reply withheld",
            "4 of 40 (10%) training turns of `judge` ended in a refusal.",
            "6 of the training turns of `defender` had no reward",
            "8 of the training turns of `defender` named no choice",
        ],
    );
    assert_eq!(shown.matches("Warning:").count(), 5);
}
