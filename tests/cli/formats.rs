//! Run folders that released versions wrote still open. Those in `tests/data` are never rewritten.

use crate::*;

/// With a copy of the fixture as `old`.
fn desk_with(fixture: &str) -> Desk {
    let desk = Desk::new("");
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data")
        .join(fixture);
    let copy = Command::new("cp")
        .arg("-R")
        .arg(fixture)
        .arg(desk.path("old"))
        .status();
    assert!(copy.unwrap().success());
    desk
}

/// Its league kept one side's payoffs, and it has an `eval.json` and no `evals/`.
#[test]
fn a_game_of_format_1_reports_resumes_and_keeps_its_evaluation() {
    let desk = desk_with("format-1-game");
    let evaluation = desk.read("old/eval.json");
    let before = desk.open("old");
    desk.ok(&["report", "old"]);
    desk.ok(&[
        "export", "old", "--policy", "shared", "--merge", "--out", "model",
    ]);
    desk.ok(&["run", "old", "--resume", "--set", "train.steps=4"]);
    assert!(desk.open("old").turns.starts_with(&before.turns));
    assert_eq!(desk.open("old").series("step"), [1.0, 2.0, 3.0, 4.0]);
    desk.ok(&["eval", "old"]);
    assert_eq!(desk.read("old/evals/0001.json"), evaluation);
    assert_eq!(
        desk.json("old/eval.json")["cross_play"]["constant_sum"],
        false
    );
}

#[test]
fn a_folder_of_format_1_resumes_evaluates_and_exports() {
    let desk = desk_with("format-1");
    let before = desk.open("old");
    desk.ok(&["report", "old"]);
    desk.ok(&["eval", "old", "--step", "2"]);
    desk.ok(&[
        "export", "old", "--policy", "red", "--merge", "--out", "model",
    ]);
    desk.ok(&["run", "old", "--resume", "--set", "train.steps=5"]);
    let after = desk.open("old");
    assert!(after.turns.starts_with(&before.turns) && after.metrics.starts_with(&before.metrics));
    assert_eq!(after.series("pools/said"), [5.0, 9.0, 13.0, 17.0, 21.0]);
    // The optimizers, the baselines and the league are taken up too: it goes on as if it had never stopped.
    desk.ok(&["run", "old/scenario.toml", "--out", "again"]);
    let again = desk.open("again");
    for name in ["red/grad_norm", "blue/grad_norm"] {
        let (resumed, unbroken) = (after.series(name), again.series(name));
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
