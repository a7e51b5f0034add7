//! Run folders that released versions wrote still open. `tests/data/format-1` is never rewritten.

use crate::*;

#[test]
fn a_folder_of_format_1_resumes_evaluates_and_exports() {
    let desk = Desk::new("");
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(fixture)
            .arg(desk.path("old"))
            .status()
            .unwrap()
            .success()
    );
    let before = desk.open("old");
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
