//! Run folders that released versions wrote still open. Those in `tests/data` are never rewritten.

use crate::support::*;

/// A folder with a copy of the fixture as `old`.
fn dir_with_old_run(fixture: &str) -> TestDir {
    let dir = TestDir::new("");
    copy_dir(&repo_path("tests/data").join(fixture), &dir.path("old"));
    dir
}

/// Its league kept one side's payoffs, and it has an `eval.json` and no `evals/`.
#[test]
fn a_game_of_format_1_reports_resumes_and_keeps_its_evaluation() {
    let dir = dir_with_old_run("format-1-game");
    let evaluation = dir.read("old/eval.json");
    let before = dir.open("old");
    dir.ok(&["report", "old"]);
    dir.ok(&[
        "export", "old", "--policy", "shared", "--merge", "--out", "model",
    ]);
    dir.ok(&["run", "old", "--resume", "--set", "train.steps=4"]);
    assert!(dir.open("old").turns.starts_with(&before.turns));
    assert_eq!(dir.open("old").series("step"), [1.0, 2.0, 3.0, 4.0]);
    dir.ok(&["eval", "old"]);
    assert_eq!(dir.read("old/evals/0001.json"), evaluation);
    assert_eq!(
        dir.json("old/eval.json")["cross_play"]["constant_sum"],
        false
    );
}

#[test]
fn a_folder_of_format_1_resumes_evaluates_and_exports() {
    let dir = dir_with_old_run("format-1");
    let before = dir.open("old");
    dir.ok(&["report", "old"]);
    dir.ok(&["eval", "old", "--step", "2"]);
    dir.ok(&[
        "export", "old", "--policy", "red", "--merge", "--out", "model",
    ]);
    dir.ok(&["run", "old", "--resume", "--set", "train.steps=5"]);
    let after = dir.open("old");
    assert!(after.turns.starts_with(&before.turns) && after.metrics.starts_with(&before.metrics));
    assert_eq!(after.series("pools/said"), [5.0, 9.0, 13.0, 17.0, 21.0]);
    // The optimizers, the baselines and the league are restored too, so the run goes on as if unbroken.
    dir.ok(&["run", "old/scenario.toml", "--out", "again"]);
    let again = dir.open("again");
    for name in ["red/grad_norm", "blue/grad_norm"] {
        let resumed = after.series(name);
        let unbroken = again.series(name);
        assert!(
            resumed.len() >= 4
                && resumed
                    .iter()
                    .zip(&unbroken)
                    .all(|(a, b)| (a - b).abs() < 1e-3 * b),
            "{resumed:?} {unbroken:?}"
        );
    }
}
