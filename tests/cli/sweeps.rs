//! `coevo sweep`.

use crate::support::*;

/// The metric is the task's `n` times its `k`, so the table can be worked out by hand.
const PRODUCT: &str = r#"
roles.player.script = "x"
tasks.draw = { n = [1], k = [1] }
metrics.product = "task.n * task.k"
train.steps = 1

[[turns]]
role = "player"
"#;

#[test]
fn a_sweep_trains_each_combination_and_resumes_with_more_values() {
    let dir = TestDir::new(PRODUCT);
    let sweep = |values, resume: &[&str]| {
        let over = ["--over", values, "--over", "tasks.draw.k=[10],[100]"];
        dir.ok(&[
            &["sweep", "scenario.toml", "--seeds", "0,1"],
            &over[..],
            resume,
        ]
        .concat())
    };
    let table = sweep("tasks.draw.n=[2],[3]", &[]);
    assert_contains(
        &table,
        &[
            "20.0 (20.0 to 20.0)",
            "300 (300 to 300)",
            "n=06d033ec,k=40d9afd0 (seeds 0 and 1)",
        ],
    );
    let first = "runs/scenario-sweep/n=038966de,k=41164c42/seed-1/metrics.jsonl";
    let logged = dir.read(first);

    let table = sweep("tasks.draw.n=[2],[3],[4]", &["--resume"]);
    assert_contains(&table, &["400 (400 to 400)"]);
    assert_eq!(dir.read(first), logged);
    assert_contains(
        &dir.text("runs/scenario-sweep/report.html"),
        &["tasks.draw.n = [4]"],
    );
    assert_contains(
        &dir.ok(&["report", "runs/scenario-sweep"]),
        &["400 (400 to 400)"],
    );
}

#[test]
fn a_bad_sweep_is_refused_before_any_run() {
    let dir = TestDir::new(PRODUCT);
    let many = format!(
        "train.steps={}",
        Vec::from_iter((0..400).map(|n| n.to_string())).join(",")
    );
    for (over, cause) in [
        ("train.steps", "expected KEY=VALUE,VALUE"),
        ("train.steps=[1,2]", "two or more different values"),
        ("train.steps=1,1", "two or more different values"),
        ("train.steps=1,x", "`steps`"),
        ("train.step=1,2", "unknown key `step`"),
        ("seed=1,2", "has that key too"),
        (&many, "1000 runs"),
    ] {
        assert_contains(
            &dir.fails(2, &["sweep", "scenario.toml", "--over", over]),
            &[cause],
        );
        assert!(!dir.path("runs").exists());
    }
}

#[test]
fn a_run_that_fails_does_not_end_the_sweep() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let over = ["--over", "turns.writer.reward=[1][step],letters"];
    let message = dir.fails(
        1,
        &[
            &["sweep", "scenario.toml", "--seeds", "0", "--out", "all"],
            &over[..],
        ]
        .concat(),
    );
    assert_contains(
        &message,
        &["seed-0: ", "The other runs are compared in all/report.html"],
    );
    assert_eq!(
        dir.open("all/reward=letters/seed-0")
            .series("letters")
            .len(),
        3
    );
}
