use coevo_reports::Summary;
use serde_json::json;
use tempfile::tempdir;

use crate::run_with;

fn summary(metrics: &str) -> String {
    let dir = tempdir().unwrap();
    let run = run_with(dir.path(), metrics);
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
Evaluation a           step 0      step 12
  wins                  0.230       0.0200

Evaluation b           step 0      step 10
  length                 1500         12.3

Training            steps 1-5   steps 8-12
  wins                   3.00         10.0
  defender reward      -0.250            -

Training figures are means over those steps, and move with the opponent."
    );
}

#[test]
fn the_ends_of_a_short_run_share_no_step() {
    for (steps, table) in [
        (1, "Training   step 1   -\n  wins       1.00   -\n"),
        (
            3,
            "Training   step 1   step 3\n  wins       1.00     3.00\n",
        ),
        (
            4,
            "Training   steps 1-2   steps 3-4\n  wins          1.50        3.50\n",
        ),
    ] {
        let line = |step| format!("{}\n", json!({ "step": step, "wins": step }));
        let shown = summary(&(1..=steps).map(line).collect::<String>());
        assert!(shown.starts_with(table), "{shown}");
    }
}

#[test]
fn a_run_cut_off_early_has_no_after() {
    assert_eq!(summary(""), "No figures were recorded.");
    assert_eq!(
        summary("{\"step\":0,\"eval/a/wins\":0.5}\n{\"step\":1,\"eval/a/wi"),
        "Evaluation a   step 0   -\n  wins          0.500   -"
    );
}

#[test]
fn damage_is_reported_with_file_and_line() {
    let dir = tempdir().unwrap();
    let run = run_with(dir.path(), "{\"step\":1}\n\n{\"wins\":2}\n{\"step\":3}\n");
    let error = Summary::read(&run).unwrap_err();
    assert!(error.is_bad_input());
    assert_eq!(
        error.to_string(),
        format!(
            "{}:3: damaged line: missing field `step` at column 10",
            dir.path().join("metrics.jsonl").display()
        )
    );

    run.write("scenario.toml", b"seed = 1\nname = \n").unwrap();
    let error = Summary::read(&run).unwrap_err().to_string();
    assert!(error.contains("scenario.toml:2: "), "{error}");
}
