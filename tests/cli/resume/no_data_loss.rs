//! Nothing that a run wrote is lost, whatever it is resumed from.

use super::*;

#[test]
fn a_run_without_checkpoints_is_left_as_it_is() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &[]);
    for step in checkpoints(&dir.path("run")) {
        std::fs::remove_dir_all(dir.path(&format!("run/checkpoints/step-{step:06}"))).unwrap();
    }
    let before = read_tree(&dir.path("run"));
    assert_contains(
        &dir.fails(2, &["run", "run", "--resume"]),
        &["no checkpoint"],
    );
    assert!(read_tree(&dir.path("run")) == before);
}

#[test]
fn what_follows_a_damaged_checkpoint_is_set_aside() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &["train.checkpoint_every=1"]);
    dir.write("run/checkpoints/step-000003/pools.json", "damaged");
    let saved = read_tree(&dir.path("run/checkpoints/step-000003"));
    let metrics = dir.read("run/metrics.jsonl");
    assert_contains(
        &dir.stderr_of(&["run", "run", "--resume"]),
        &["set-aside/1"],
    );
    assert!(read_tree(&dir.path("run/set-aside/1/checkpoints/step-000003")) == saved);
    let last_line = dir.read("run/set-aside/1/metrics.jsonl");
    assert!(last_line.starts_with(br#"{"step":3"#) && metrics.ends_with(&last_line));
    assert_eq!(dir.open("run").series("step"), [1.0, 2.0, 3.0]);
}

#[test]
fn a_damaged_line_is_named_and_the_rest_is_read() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (out, damage) in [
        ("shorter", "oops".to_owned()),
        ("longer", "\0".repeat(5000)),
    ] {
        dir.run(out, &[]);
        let log = format!("{out}/metrics.jsonl");
        let text = dir.text(&log);
        let damaged = text.replace(text.lines().nth(1).unwrap(), &damage);
        dir.write(&log, &damaged);
        assert_contains(&dir.ok(&["report", out]), &["metrics.jsonl:2"]);
        let resumed = dir.stderr_of(&["run", out, "--resume", "--set", "train.steps=4"]);
        assert_contains(&resumed, &["metrics.jsonl:2", "Resuming after step 3"]);
        let after = dir.text(&log);
        assert!(
            after
                .strip_prefix(&damaged)
                .unwrap()
                .starts_with(r#"{"step":4"#)
        );
    }
}

#[test]
fn every_evaluation_stays() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &["evals.e.episodes=2"]);
    dir.ok(&["eval", "run"]);
    let first = dir.read("run/eval.json");
    dir.ok(&["eval", "run", "--untrained", "writer"]);
    assert_eq!(dir.read("run/evals/0001.json"), first);
    assert_eq!(dir.read("run/evals/0002.json"), dir.read("run/eval.json"));
    assert_ne!(dir.read("run/eval.json"), first);
}
